//! The format properties that headers, table functions and LOAD LABEL share.

use encoding_rs::Encoding;
use quayside_types::json::Path;
use quayside_types::{Properties, Result, bail, error};

use crate::{ByteStream, Codec};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Format {
    /// With this many header lines: names, then types.
    Csv {
        headers: usize,
    },
    Json,
    Parquet,
    Orc,
    Arrow,
    Avro,
}

impl Format {
    pub fn parse(name: &str) -> Result<Self> {
        Ok(match name.trim().to_lowercase().as_str() {
            "csv" | "hive_text" | "pg_text" | "pg_csv" => Self::Csv { headers: 0 },
            "csv_with_names" => Self::Csv { headers: 1 },
            "csv_with_names_and_types" => Self::Csv { headers: 2 },
            "json" => Self::Json,
            "parquet" => Self::Parquet,
            "orc" => Self::Orc,
            "arrow" => Self::Arrow,
            "avro" => Self::Avro,
            _ => bail!(
                Invalid,
                "unknown data format, format={name}: use csv, csv_with_names, csv_with_names_and_types, hive_text, json, parquet, orc, arrow or avro"
            ),
        })
    }

    /// Whether its values carry their types.
    pub fn is_typed(self) -> bool {
        !matches!(self, Self::Csv { .. } | Self::Json)
    }

    /// Whether reading starts at the end of the file.
    pub fn needs_seeking(self) -> bool {
        matches!(self, Self::Parquet | Self::Orc)
    }
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct ReadOptions {
    /// `None` lets each file's name decide.
    format: Option<Format>,
    codec: Option<Codec>,
    /// `None` is UTF-8.
    #[serde(with = "crate::encoding")]
    encoding: Option<&'static Encoding>,
    pub(crate) csv: CsvOptions,
    pub(crate) json: JsonOptions,
    /// `None` drops them, unless that looks like a mistake.
    pub unknown_fields: Option<UnknownFields>,
}

/// What becomes of a named field of the input that feeds no column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum UnknownFields {
    Ignore,
    Fail,
    /// The load has made columns for those that have values, and drops the rest.
    Add,
}

impl UnknownFields {
    fn parse(rule: &str) -> Result<Self> {
        match rule.trim().to_lowercase().as_str() {
            "ignore" => Ok(Self::Ignore),
            "fail" => Ok(Self::Fail),
            "add" => Ok(Self::Add),
            _ => bail!(Invalid, "unknown_fields must be ignore, fail or add, not '{rule}'"),
        }
    }
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct CsvOptions {
    pub(crate) separator: Vec<u8>,
    pub(crate) delimiter: Vec<u8>,
    pub(crate) enclose: Option<u8>,
    pub(crate) escape: Option<u8>,
    pub(crate) trim_double_quotes: bool,
    pub(crate) empty_is_null: bool,
    pub(crate) skip_lines: usize,
    /// The lines above a header, on which Doris's `skip_lines` has no effect.
    #[serde(default)]
    pub(crate) title_lines: usize,
    /// `None` rejects them, unless the load is lenient.
    pub(crate) blank_rows: Option<BlankRows>,
    /// Set for the formats of Postgres's COPY: the unquoted text that means NULL.
    pub(crate) postgres_null: Option<Vec<u8>>,
}

/// What becomes of a line of nothing but separators, which is how a spreadsheet saves an empty row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum BlankRows {
    Skip,
    Load,
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct JsonOptions {
    pub(crate) paths: Option<Vec<Path>>,
    pub(crate) root: Option<Path>,
    pub(crate) strip_outer_array: bool,
    pub(crate) by_line: bool,
}

impl ReadOptions {
    pub fn take(properties: &mut Properties) -> Result<Self> {
        let format_name = properties.get("format").map(|name| name.trim().to_lowercase());
        let default_separator = if format_name.as_deref() == Some("hive_text") { b'\x01' } else { b'\t' };
        let postgres_defaults: &[_] = match format_name.as_deref() {
            Some("pg_text") => &[("escape", "\\"), ("null_format", "\\N")],
            Some("pg_csv") => &[("enclose", "\""), ("column_separator", ","), ("null_format", "")],
            _ => &[],
        };
        for (key, default) in postgres_defaults {
            if properties.get(key).is_none() {
                properties.insert(key, *default);
            }
        }
        let csv = CsvOptions {
            postgres_null: postgres_defaults
                .first()
                .and_then(|_| properties.take("null_format"))
                .map(String::into_bytes),
            separator: take_bytes(properties, "column_separator")?.unwrap_or_else(|| vec![default_separator]),
            delimiter: take_bytes(properties, "line_delimiter")?.unwrap_or_else(|| b"\n".to_vec()),
            enclose: take_byte(properties, "enclose")?,
            escape: take_byte(properties, "escape")?,
            trim_double_quotes: properties.take_flag("trim_double_quotes")?.unwrap_or(false),
            empty_is_null: properties.take_flag("empty_field_as_null")?.unwrap_or(false),
            skip_lines: properties.take_number("skip_lines")?.unwrap_or(0),
            title_lines: properties.take_number("title_lines")?.unwrap_or(0),
            blank_rows: match properties.take("blank_rows").map(|rule| rule.to_lowercase()).as_deref() {
                None => postgres_defaults.first().map(|_| BlankRows::Load),
                Some("skip") => Some(BlankRows::Skip),
                Some("load") => Some(BlankRows::Load),
                Some(other) => bail!(Invalid, "blank_rows must be skip or load, not '{other}'"),
            },
        };
        if memchr::memmem::find(&csv.separator, &csv.delimiter).is_some() {
            bail!(Invalid, "column_separator must not contain line_delimiter");
        }
        if csv
            .enclose
            .iter()
            .chain(&csv.escape)
            .any(|byte| [csv.separator[0], csv.delimiter[0]].contains(byte))
        {
            bail!(Invalid, "enclose and escape must differ from column_separator and line_delimiter");
        }
        let strip_outer_array = properties.take_flag("strip_outer_array")?.unwrap_or(false);
        let given = |text: &String| !text.trim().is_empty();
        let json = JsonOptions {
            paths: properties
                .take_any(&["jsonpaths", "json_paths"])
                .filter(given)
                .map(|text| json_paths(&text))
                .transpose()?,
            root: properties.take("json_root").filter(given).map(|text| Path::parse(&text)).transpose()?,
            by_line: properties.take_flag("read_json_by_line")?.unwrap_or(!strip_outer_array),
            strip_outer_array,
        };
        // Numbers always keep their digits, and keys are always matched by name.
        properties.take_flag("num_as_string")?;
        properties.take_flag("fuzzy_parse")?;
        let format = properties.take("format").map(|name| Format::parse(&name)).transpose()?;
        let codec = properties.take("compress_type").filter(|name| !name.eq_ignore_ascii_case("unknown"));
        let encoding = properties.take("encoding").map(|name| {
            Encoding::for_label_no_replacement(name.as_bytes()).ok_or_else(|| {
                error!(
                    Invalid,
                    "unknown encoding '{name}': use a name such as utf-8, windows-1252, utf-16 or gbk"
                )
            })
        });
        let encoding = encoding.transpose()?.filter(|&encoding| encoding != encoding_rs::UTF_8);
        if encoding.is_some() && format.is_some_and(Format::is_typed) {
            bail!(Invalid, "encoding applies only to CSV and JSON");
        }
        if csv.title_lines > 0 && !matches!(format, Some(Format::Csv { headers: 1.. })) {
            bail!(
                Invalid,
                "title_lines is for a format with a header, such as csv_with_names: use skip_lines"
            );
        }
        let codec = codec.map(|name| Codec::parse(&name)).transpose()?;
        let unknown_fields =
            properties.take("unknown_fields").map(|rule| UnknownFields::parse(&rule)).transpose()?;
        Ok(Self { format, codec, encoding, csv, json, unknown_fields })
    }

    /// Takes what is ambiguous as Doris does, where the options do not say.
    pub fn be_lenient(&mut self) {
        self.csv.blank_rows.get_or_insert(BlankRows::Load);
    }

    pub(crate) fn as_utf8(&self, input: ByteStream) -> ByteStream {
        match self.encoding {
            Some(encoding) => crate::encoding::to_utf8(encoding, input),
            None => input,
        }
    }

    /// For a record that was rejected. If it is UTF-8, it has been through `encoding` already or had no need to.
    pub(crate) fn mend_encoding<'a>(&self, record: &'a [u8]) -> std::borrow::Cow<'a, [u8]> {
        let encoding = self.encoding.filter(|_| std::str::from_utf8(record).is_err());
        let text = encoding
            .and_then(|encoding| encoding.decode_without_bom_handling_and_without_replacement(record));
        text.map_or(record.into(), |text| text.into_owned().into_bytes().into())
    }

    /// The format of a file with this name. A request body has the empty name.
    pub fn format(&self, name: &str) -> Format {
        let name = name.to_lowercase();
        self.format.unwrap_or_else(|| {
            match name.rsplit('.').find(|suffix| Codec::of_suffix(suffix).is_none()) {
                Some("parquet") => Format::Parquet,
                Some("orc") => Format::Orc,
                Some("avro") => Format::Avro,
                Some("json" | "jsonl" | "ndjson") => Format::Json,
                _ => Format::Csv { headers: 0 },
            }
        })
    }

    /// A body may be compressed on the wire whatever its format.
    pub fn body_codec(&self) -> Codec {
        self.codec.unwrap_or(Codec::Plain)
    }

    pub(crate) fn codec(&self, name: &str) -> Codec {
        if self.format(name).needs_seeking() {
            return Codec::Plain;
        }
        let by_suffix = || Codec::of_suffix(&name.rsplit_once('.')?.1.to_lowercase());
        self.codec.or_else(by_suffix).unwrap_or(Codec::Plain)
    }

    /// Whether a reader can start in the middle of the file.
    pub(crate) fn can_split(&self, name: &str) -> bool {
        let delimiter = &self.csv.delimiter;
        // From the middle of `aaa`, nobody can tell which `aa` a reader from the start would match.
        let overlaps_itself = (1..delimiter.len()).any(|length| delimiter.ends_with(&delimiter[..length]));
        let has_lines = self.codec(name) == Codec::Plain && self.encoding.is_none() && !overlaps_itself;
        match self.format(name) {
            Format::Parquet | Format::Orc => true,
            Format::Csv { .. } => has_lines && self.csv.enclose.is_none() && self.csv.escape.is_none(),
            Format::Json => has_lines && self.json.by_line,
            Format::Arrow | Format::Avro => false,
        }
    }

    pub fn adds_columns(&self) -> bool {
        self.unknown_fields == Some(UnknownFields::Add)
    }

    pub fn has_json_paths(&self) -> bool {
        self.json.paths.is_some()
    }

    pub fn column_separator(&self) -> &[u8] {
        &self.csv.separator
    }

    pub fn has_enclose(&self) -> bool {
        self.csv.enclose.is_some()
    }
}

fn json_paths(text: &str) -> Result<Vec<Path>> {
    if text.trim_start().starts_with('$') {
        return Ok(vec![Path::parse(text)?]);
    }
    let paths: Vec<String> = serde_json::from_str(text).map_err(|cause| {
        error!(Invalid, "jsonpaths must be a JSON array of paths such as [\"$.a\", \"$.b\"]: {cause}")
    })?;
    paths.iter().map(|path| Path::parse(path)).collect()
}

/// A separator, in which `\x0102` is hexadecimal and `\n`, `\r` and `\t` are what they are in C.
pub(crate) fn take_bytes(properties: &mut Properties, key: &str) -> Result<Option<Vec<u8>>> {
    let Some(text) = properties.take(key) else { return Ok(None) };
    let bytes = if text.starts_with("\\x") || text.starts_with("\\X") {
        let digits = text.replace("\\x", "").replace("\\X", "");
        (digits.as_bytes().chunks(2))
            .map(|pair| {
                u8::from_str_radix(std::str::from_utf8(pair).ok().filter(|pair| pair.len() == 2)?, 16).ok()
            })
            .collect::<Option<_>>()
            .ok_or_else(|| error!(Invalid, "{key} '{text}' is not valid hexadecimal"))?
    } else {
        text.replace("\\n", "\n").replace("\\r", "\r").replace("\\t", "\t").into_bytes()
    };
    if !(1..=64).contains(&bytes.len()) {
        bail!(Invalid, "{key} must be 1 to 64 bytes long");
    }
    Ok(Some(bytes))
}

pub(crate) fn take_byte(properties: &mut Properties, key: &str) -> Result<Option<u8>> {
    if properties.get(key) == Some("") {
        properties.take(key);
    }
    match take_bytes(properties, key)?.as_deref() {
        None => Ok(None),
        Some(&[byte]) if byte.is_ascii() => Ok(Some(byte)),
        Some(_) => bail!(Invalid, "{key} must be one ASCII character"),
    }
}
