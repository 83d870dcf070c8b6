//! One file to load: its fields, and the columns that they feed.

use std::collections::HashSet;

use futures::{Stream, TryStreamExt};
use indicatif::ProgressBar;
use quayside::{ColumnType, LoadOnce, Properties, Result};
use quayside_sql::{quote_name, quote_text};
use quayside_tvf::{Format, ReadOptions, Survey, infer_fields};
use quayside_types::bail;
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;

use super::header::Header;
use super::layout::{options_for, survey_options};
use super::sources::Source;

/// The options under which nothing in a file is changed or dropped, whatever the server's settings.
const EXACT: [(&str, &str); 3] =
    [("strict_mode", "true"), ("exact_values", "true"), ("unknown_fields", "fail")];

pub(super) struct Input {
    pub(super) source: Source,
    pub(super) options: Properties,
    read: ReadOptions,
    /// `None` unless it is a CSV file that has one.
    pub(super) header: Option<Header>,
    digest: OnceCell<String>,
}

fn is_same(a: &str, b: &str) -> bool {
    a.to_lowercase() == b.to_lowercase()
}

fn type_in<'a>(columns: &'a [(String, ColumnType)], field: &str) -> Option<&'a ColumnType> {
    columns.iter().find(|(name, _)| is_same(name, field)).map(|(_, of)| of)
}

impl Input {
    pub(super) async fn open(mut source: Source, given: &Properties) -> Result<Self> {
        let mut options = options_for(&source, given).await?;
        let read = survey_options(&options)?;
        let header = match read.format("") {
            Format::Csv { headers: 1.. } => Some(Header::read(&source.file, &read, given).await?),
            _ => None,
        };
        // Fields that go by position or by a list may feed any column.
        if read.format("") == (Format::Csv { headers: 0 })
            || read.has_json_paths()
            || given.get("columns").is_some()
        {
            source.path_values.retain(|(name, _)| !source.typed_names.contains(name));
        }
        if !source.path_values.is_empty() {
            // A value in the file, or one that the user has mapped, wins over the folder's.
            let own: Vec<String> = match (given.get("columns"), &header) {
                (Some(list), _) => {
                    quayside_sql::parse_mappings(list)?.into_iter().map(|entry| entry.name).collect()
                }
                (None, Some(header)) => header.names.clone(),
                (None, None) => {
                    let fields = infer_fields(std::slice::from_ref(&source.file), &read).await?;
                    fields.into_iter().map(|(name, _)| name).collect()
                }
            };
            source.path_values.retain(|(name, _)| !own.iter().any(|field| is_same(field, name)));
        }
        for (name, value) in EXACT {
            if options.get(name).is_none() {
                options.insert(name, value);
            }
        }
        Ok(Self { source, read, options, header, digest: OnceCell::new() })
    }

    /// Each reading fails if the file has changed, so the digest is that of what is sent.
    pub(super) fn bytes(&self, bar: &ProgressBar) -> impl Stream<Item = Result<bytes::Bytes>> + use<> {
        let (bar, file) = (bar.clone(), &self.source.file);
        file.stream(0..file.size()).inspect_ok(move |bytes| bar.inc(bytes.len() as u64))
    }

    pub(super) async fn digest(&self, bar: &ProgressBar) -> Result<&str> {
        let hash = async || {
            let add = async |digest: Sha256, bytes| Ok(digest.chain_update(bytes));
            self.bytes(bar).try_fold(Sha256::new(), add).await.map(LoadOnce::digest)
        };
        self.digest.get_or_try_init(hash).await.map(String::as_str)
    }

    fn fields(&self) -> &[String] {
        self.header.as_ref().map_or(&[], |header| &header.names)
    }

    pub(super) fn is_unnamed(&self, field: &str) -> bool {
        self.header.as_ref().is_some_and(|header| header.is_unnamed(field))
    }

    /// Reads a first line that is plainly a row as one, if the table is new or was made from such a file. In any other,
    /// the fields' order would be a guess. Returns whether it does.
    pub(super) fn adopt_first_row(&mut self, columns: Option<&[String]>) -> Result<bool> {
        let Some(header) = self.header.as_ref().filter(|header| header.is_row) else { return Ok(false) };
        let names = Vec::from_iter((1..=header.cells.len()).map(|position| format!("c{position}")));
        if columns.is_some_and(|columns| !columns.starts_with(&names)) {
            return Ok(false);
        }
        let titles = self.options.take("title_lines").unwrap_or("0".to_owned());
        self.options.extend(Properties::from_iter([("format", "csv"), ("skip_lines", &titles)]));
        (self.read, self.header) = (survey_options(&self.options)?, None);
        Ok(true)
    }

    /// Fails if what was taken for the header may be something else.
    pub(super) fn require_sure_header(&self) -> Result<()> {
        match self.header.as_ref().and_then(|header| header.doubt.as_ref()) {
            Some(doubt) => bail!(Invalid, "{doubt}"),
            None => Ok(()),
        }
    }

    pub(super) async fn add_to(&self, survey: &mut Survey) -> Result<()> {
        let names = match self.read.format("") {
            Format::Csv { headers: 0 } => Survey::header(&self.source.file, &self.read).await?,
            _ => self.fields().to_vec(),
        };
        survey.add(&self.source.file, &self.read, &names).await?;
        self.source
            .path_values
            .iter()
            .try_for_each(|(name, value)| survey.add_constant(name, value.as_deref()))
    }

    /// The values in its path that these columns would not keep, each with its name.
    pub(super) fn path_misfits(&self, columns: &[(String, ColumnType)]) -> Result<Vec<(&str, &str)>> {
        let mut misfits = Vec::new();
        for (name, value) in &self.source.path_values {
            if let Some((of, value)) = type_in(columns, name).zip(value.as_deref())
                && !Survey::keeps(of, value)?
            {
                misfits.push((name.as_str(), value));
            }
        }
        Ok(misfits)
    }

    /// Adds the values that these columns would not keep.
    pub(super) async fn add_misfits_to(
        &self,
        survey: &mut Survey,
        columns: &[(String, ColumnType)],
    ) -> Result<()> {
        for (name, value) in self.path_misfits(columns)? {
            survey.add_constant(name, Some(value))?;
        }
        let is_in_file = |name: &String| !self.source.path_values.iter().any(|(key, _)| is_same(key, name));
        let names = match &self.header {
            Some(header) => header.names.clone(),
            None => columns.iter().map(|(name, _)| name.clone()).filter(is_in_file).collect(),
        };
        let fields = names.iter().map(|name| (name.clone(), type_in(columns, name).cloned())).collect();
        // With all its options, a file that has an unknown field fails here, before the table is changed.
        survey.add_misfits(&self.source.file, &ReadOptions::take(&mut self.options.clone())?, fields).await
    }

    fn has_rule(&self, rule: &str) -> bool {
        self.options.get("unknown_fields").is_some_and(|given| given.eq_ignore_ascii_case(rule))
    }

    /// Sends each field of a CSV file, and each value in the path, to the column of its name.
    pub(super) async fn fit(&mut self, columns: &[String]) -> Result<()> {
        let known = HashSet::<_>::from_iter(columns.iter().map(|name| name.to_lowercase()));
        let is_known = |name: &str| known.contains(&name.to_lowercase());
        let mut list = match self.options.get("columns") {
            Some(list) => check_order(self.fields(), list).map(|()| vec![list.to_owned()])?,
            None => self.listed_fields(columns, is_known).await?,
        };
        for (name, value) in &self.source.path_values {
            if is_known(name) {
                list.push(format!(
                    "{}={}",
                    quote_name(name),
                    value.as_deref().map_or("NULL".to_owned(), quote_text)
                ));
            } else if !self.has_rule("ignore") && !self.source.typed_names.contains(name) {
                bail!(
                    Invalid,
                    "a folder in its path is named {name}=..., but the table has no such column: add it, or add -o unknown_fields=ignore"
                );
            }
        }
        if !list.is_empty() {
            self.options.insert("columns", list.join(","));
        }
        Ok(())
    }

    /// The names of a CSV file's fields, unless the server is to read them. One that has no column must be empty.
    async fn listed_fields(
        &mut self,
        columns: &[String],
        is_known: impl Fn(&str) -> bool,
    ) -> Result<Vec<String>> {
        let Some(header) = &self.header else { return Ok(Vec::new()) };
        let mut strangers = Vec::from_iter(header.names.iter().filter(|name| !is_known(name)));
        if strangers.iter().any(|name| !header.is_unnamed(name)) {
            self.require_sure_header()?;
        }
        // The server pairs the header with the columns, once it has added those that are missing.
        if self.has_rule("add") && header.chosen_names().next().is_none() {
            return Ok(Vec::new());
        }
        if self.has_rule("ignore") {
            strangers.clear();
        } else if strangers.iter().any(|name| header.is_unnamed(name)) {
            let mut survey = Survey::default();
            self.add_to(&mut survey).await?;
            let has_values =
                |name: &str| survey.columns().any(|(field, of)| field == name && of != ColumnType::Null);
            strangers.retain(|name| !header.is_unnamed(name) || has_values(name));
        }
        match strangers.first() {
            Some(name) if self.has_rule("add") => bail!(
                Invalid,
                "unknown_fields=add needs a header whose cells are all distinct names: mend it, or add the column '{name}' yourself"
            ),
            Some(name) => bail!(
                Invalid,
                "the header has '{name}', but the table's columns are {}. If the first line is a title, add -o title_lines=1; if it is data, add -o format=csv; to \
                 rename or drop fields, list them with -o columns=...",
                columns.join(", ")
            ),
            None => {}
        }
        let list = header.names.iter().map(|name| quote_name(name)).collect();
        if self.has_rule("add") {
            self.options.insert("unknown_fields", "fail");
        }
        Ok(list)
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
