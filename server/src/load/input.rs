//! A file, and the options that its name and its first line call for.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use futures::{Stream, TryStreamExt};
use indicatif::ProgressBar;
use quayside::{ColumnType, LoadOnce, Properties, Result};
use quayside_sql::quote_name;
use quayside_tvf::{Codec, File, Format, ReadOptions, Survey};
use quayside_types::bail;
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;

/// The options under which nothing in a file is changed or dropped, whatever the server's settings.
const EXACT: [(&str, &str); 3] =
    [("strict_mode", "true"), ("exact_values", "true"), ("unknown_fields", "fail")];

pub(super) struct Input {
    pub(super) name: String,
    /// Absolute and without links, so that it is the same however the file was named.
    pub(super) path: PathBuf,
    pub(super) file: File,
    pub(super) options: Properties,
    read: ReadOptions,
    /// A CSV file's header, in which a name may be empty. `None` for any other file.
    header: Option<Vec<String>>,
    digest: OnceCell<String>,
}

fn by_name(name: &str, given: &Properties) -> Result<Properties> {
    let (name, mut options) = (name.to_lowercase(), Properties::default());
    let mut suffixes = name.rsplit('.').peekable();
    if let Some(codec) = suffixes.next_if_map(|suffix| Codec::name_for_suffix(suffix).ok_or(suffix)) {
        options.insert("compress_type", codec);
    }
    let suffix = suffixes.next().unwrap_or_default();
    let format = match (given.get("format"), suffix) {
        (Some(format), _) => format,
        (None, "csv" | "tsv" | "tab" | "txt") => "csv_with_names",
        (None, "json" | "jsonl" | "ndjson") => "json",
        (None, "parquet" | "orc" | "avro") => suffix,
        (None, "arrow" | "arrows") => "arrow",
        (None, "xls" | "xlsx" | "ods") => bail!(Unsupported, "this is a workbook: save it as CSV"),
        _ => bail!(
            Invalid,
            "its name does not tell its format: add -o format=csv_with_names, csv, json, parquet, orc, arrow or avro"
        ),
    };
    options.insert("format", format);
    if matches!(Format::parse(format)?, Format::Csv { .. }) {
        let separator = if matches!(suffix, "tsv" | "tab") { "\\t" } else { "," };
        options.extend(
            [("column_separator", separator), ("enclose", "\""), ("blank_rows", "skip")]
                .into_iter()
                .collect(),
        );
    }
    options.extend(given.clone());
    // HTTP would trim these from a header.
    for key in ["column_separator", "line_delimiter"] {
        if let Some(text) = options.get(key).filter(|text| text.trim() != *text) {
            options.insert(key, format!("\\x{}", hex::encode(text)));
        }
    }
    Ok(options)
}

/// How to read a file in order to learn its fields, of which none is unknown yet.
fn survey_options(options: &Properties) -> Result<ReadOptions> {
    let mut options = options.clone();
    options.take("unknown_fields");
    ReadOptions::take(&mut options)
}

impl Input {
    /// Each reading fails if the file has changed, so the digest is that of what is sent.
    pub(super) fn bytes(&self, bar: &ProgressBar) -> impl Stream<Item = Result<bytes::Bytes>> + use<> {
        let bar = bar.clone();
        self.file.stream(0..self.file.size()).inspect_ok(move |bytes| bar.inc(bytes.len() as u64))
    }

    pub(super) async fn digest(&self, bar: &ProgressBar) -> Result<&str> {
        let hash = async || {
            let add = async |digest: Sha256, bytes| Ok(digest.chain_update(bytes));
            self.bytes(bar).try_fold(Sha256::new(), add).await.map(LoadOnce::digest)
        };
        self.digest.get_or_try_init(hash).await.map(String::as_str)
    }

    pub(super) async fn open(path: &Path, given: &Properties) -> Result<Self> {
        if !path.metadata()?.is_file() {
            bail!(Invalid, "this is not a file");
        }
        let name = path.display().to_string();
        let path = path.canonicalize()?;
        let file = File::spooled(&path).await?;
        let mut options = by_name(&name, given)?;
        let read = survey_options(&options)?;
        let mut header = None;
        match read.format("") {
            Format::Json
                if ["strip_outer_array", "read_json_by_line"].iter().all(|key| given.get(key).is_none()) =>
            {
                let opening = Survey::opening(&file, &read).await?;
                let opening =
                    opening.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&opening).trim_ascii_start();
                let first_line = opening.split(|byte| *byte == b'\n').next().unwrap_or_default();
                options.insert("strip_outer_array", opening.starts_with(b"[").to_string());
                options.insert(
                    "read_json_by_line",
                    (opening.starts_with(b"{") && first_line.trim_ascii_end().ends_with(b"}")).to_string(),
                );
            }
            Format::Csv { headers: 1.. } => {
                let names: Vec<String> =
                    Survey::header(&file, &read).await?.iter().map(|name| name.trim().to_owned()).collect();
                check_header(&names, given)?;
                header = Some(names);
            }
            _ => {}
        }
        let read = survey_options(&options)?;
        for (name, value) in EXACT {
            if options.get(name).is_none() {
                options.insert(name, value);
            }
        }
        Ok(Self { name, path, file, read, options, header, digest: OnceCell::new() })
    }

    /// A field without a name is called `c` and its position.
    fn fields(&self) -> Vec<String> {
        let named = |(name, position): (&String, usize)| {
            if name.is_empty() { format!("c{position}") } else { name.clone() }
        };
        self.header.iter().flatten().zip(1..).map(named).collect()
    }

    pub(super) fn is_unnamed(&self, field: &str) -> bool {
        self.header
            .iter()
            .flatten()
            .zip(1..)
            .any(|(name, position)| name.is_empty() && field == format!("c{position}"))
    }

    pub(super) async fn add_to(&self, survey: &mut Survey) -> Result<()> {
        let names = match self.read.format("") {
            Format::Csv { headers: 0 } => Survey::header(&self.file, &self.read).await?,
            _ => self.fields(),
        };
        survey.add(&self.file, &self.read, &names).await
    }

    /// Adds the values that these columns would not keep.
    pub(super) async fn add_misfits_to(
        &self,
        survey: &mut Survey,
        columns: &[(String, ColumnType)],
    ) -> Result<()> {
        let type_of = |field: &str| {
            let column = columns.iter().find(|(name, _)| name.to_lowercase() == field.to_lowercase());
            column.map(|(_, of)| of.clone())
        };
        let names = match self.header {
            Some(_) => self.fields(),
            None => columns.iter().map(|(name, _)| name.clone()).collect(),
        };
        let fields = names.iter().map(|name| (name.clone(), type_of(name))).collect();
        // With all its options, a file that has an unknown field fails here, before the table is changed.
        survey.add_misfits(&self.file, &ReadOptions::take(&mut self.options.clone())?, fields).await
    }

    /// Sends each field of a CSV file to the column of its name. One that has no column must be empty.
    pub(super) async fn fit(&mut self, columns: &[String]) -> Result<()> {
        let (fields, known) =
            (self.fields(), columns.iter().map(|name| name.to_lowercase()).collect::<HashSet<_>>());
        if let Some(list) = self.options.get("columns") {
            return check_order(&fields, list);
        }
        // The server pairs the header with the columns, once it has added those that are missing.
        let adds_columns =
            self.options.get("unknown_fields").is_some_and(|rule| rule.eq_ignore_ascii_case("add"));
        if fields.is_empty() || adds_columns {
            return Ok(());
        }
        let ignores_unknown =
            self.options.get("unknown_fields").is_some_and(|rule| rule.eq_ignore_ascii_case("ignore"));
        let mut strangers: Vec<&String> =
            fields.iter().filter(|name| !ignores_unknown && !known.contains(&name.to_lowercase())).collect();
        if !strangers.is_empty() && strangers.iter().all(|name| self.is_unnamed(name)) {
            let mut survey = Survey::default();
            self.add_to(&mut survey).await?;
            strangers
                .retain(|name| survey.columns().any(|(field, of)| field == *name && of != ColumnType::Null));
        }
        if let Some(name) = strangers.first() {
            bail!(
                Invalid,
                "the header has '{name}', but the table's columns are {}. If the first line is a title, remove it; if it is data, add -o format=csv; to \
                 rename or drop fields, list them with -o columns=...",
                columns.join(", ")
            );
        }
        self.options
            .insert("columns", fields.iter().map(|name| quote_name(name)).collect::<Vec<_>>().join(","));
        Ok(())
    }
}

/// A list of columns names the fields by position, so it must not give a heading's name to another field.
fn check_order(headings: &[String], list: &str) -> Result<()> {
    let mappings = quayside_sql::parse_mappings(list)?;
    let listed: Vec<String> = mappings
        .iter()
        .filter(|mapping| mapping.value.is_none())
        .map(|mapping| mapping.name.to_lowercase())
        .collect();
    for (heading, name) in headings.iter().zip(&listed) {
        if heading.to_lowercase() != *name && listed.contains(&heading.to_lowercase()) {
            bail!(
                Invalid,
                "columns would put the field '{heading}' into {name}: list the fields in the header's order, {}",
                headings.join(", ")
            );
        }
    }
    Ok(())
}

/// Names what would otherwise become a table of the wrong shape.
fn check_header(names: &[String], given: &Properties) -> Result<()> {
    if names.iter().any(|name| name.contains(char::REPLACEMENT_CHARACTER)) {
        bail!(Invalid, "the header is not UTF-8: name the file's encoding, as in -o encoding=windows-1252");
    }
    if let ([only], None) = (names, given.get("column_separator"))
        && let Some((_, spelling)) =
            [(';', ";"), ('\t', "\\t"), ('|', "|"), (',', ",")].iter().find(|(mark, _)| only.contains(*mark))
    {
        bail!(Invalid, "the fields look separated by '{spelling}': add -o 'column_separator={spelling}'");
    }
    if given.get("columns").is_some() {
        return Ok(());
    }
    if let (Some(value), None) = (names.iter().find(|name| Survey::is_value(name)), given.get("format")) {
        bail!(
            Invalid,
            "the first line has '{value}', so it may be data: add -o format=csv if it is, or -o format=csv_with_names if it is the header"
        );
    }
    let mut seen = HashSet::new();
    match names.iter().find(|name| !name.is_empty() && !seen.insert(name.to_lowercase())) {
        Some(name) => bail!(Invalid, "the header has '{name}' twice"),
        None => Ok(()),
    }
}
