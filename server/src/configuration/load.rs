//! The arguments of `quayside load`.

use std::collections::BTreeMap;

use clap::{Arg, ArgAction, ArgMatches, Command};
use quayside::{Properties, Result};
use quayside_types::error;

use super::{Task, server_arguments, take_server};
use crate::load::{DEFAULT_LABEL_PREFIX, Remote, Request};

/// Stream Load's options that shape one load. A server ignores any other header, so a typing error would pass.
const OPTIONS: &str = "format compress_type encoding column_separator line_delimiter enclose escape trim_double_quotes skip_lines title_lines blank_rows \
    empty_field_as_null jsonpaths json_root strip_outer_array read_json_by_line columns where partitions temporary_partitions merge_type delete \
    hidden_columns function_column.sequence_col negative partial_columns unique_key_update_mode partial_update_new_key_behavior strict_mode \
    exact_values unknown_fields max_filter_ratio timezone timeout load_to_single_tablet compute_group";

fn table(text: &str) -> Result<(String, String)> {
    let (database, table) =
        text.split_once('.').ok_or_else(|| error!(Invalid, "it must look like database.table"))?;
    Ok((database.to_owned(), table.to_owned()))
}

fn is_storage(name: &str) -> bool {
    name.to_lowercase().starts_with("s3.") || name.eq_ignore_ascii_case("use_path_style")
}

/// Ends the process if it is wrong. A parser of clap's would quote the value, which may be a key.
fn option(text: &str) -> (&str, &str) {
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || "_.-".contains(letter);
    let (name, rest) = text.split_at(text.find(|letter| !is_in_name(letter)).unwrap_or(text.len()));
    let is_known = is_storage(name) || OPTIONS.split(' ').any(|known| known.eq_ignore_ascii_case(name));
    let Some(value) = rest.strip_prefix('=').filter(|_| is_known) else {
        let message = format!(
            "the option '{name}' is wrong: it must be NAME=VALUE, where the name starts with s3. or is one of: {OPTIONS}\n"
        );
        clap::Error::raw(clap::error::ErrorKind::InvalidValue, message).exit()
    };
    (name, value)
}

pub(super) fn command() -> Command {
    let flag = |name: &'static str, about: &'static str| {
        Arg::new(name).long(name).action(ArgAction::SetTrue).help(about)
    };
    Command::new("load")
        .about("Load files into a table, in a data directory or on a running server")
        .after_help("Exit codes: 0 every file is in; 1 a file failed; 2 wrong arguments; 3 every file is in, but rows were rejected")
        .args([
            Arg::new("files").value_name("FILE").required(true).num_args(1..).value_parser(clap::value_parser!(std::path::PathBuf)).help("Files, folders, s3:// URLs, or - for standard input: CSV with a header, JSON, Parquet, ORC, Arrow or Avro"),
            Arg::new("table").long("table").short('t').value_name("DB.TABLE").required(true).value_parser(table).help("The table to load"),
            flag("create", "Create the table from the files' columns if it is missing, or else widen the columns that need it"),
            flag("skip-known", "Skip content that the table has been given before, even under another name or with other options"),
            flag("dry-run", "Read and check everything, and load nothing"),
            Arg::new("option").long("option").short('o').value_name("NAME=VALUE").action(ArgAction::Append).help("A Stream Load option, such as max_filter_ratio=0.01, or one for S3, such as s3.endpoint=URL"),
            Arg::new("label_prefix").long("label-prefix").value_name("TEXT").default_value(DEFAULT_LABEL_PREFIX).help("Change it to load the same content again"),
        ])
        .args(server_arguments())
}

pub(super) fn task(matches: &ArgMatches, values: &mut BTreeMap<String, String>) -> Result<Task> {
    let (database, table) = matches.get_one::<(String, String)>("table").cloned().unwrap_or_default();
    values.remove("option");
    let given = matches.get_many::<String>("option").into_iter().flatten().map(|text| option(text));
    let (storage, options): (Vec<_>, Vec<_>) = given.partition(|(name, _)| is_storage(name));
    let request = Request {
        files: matches.get_many("files").into_iter().flatten().cloned().collect(),
        database,
        table,
        options: Properties::from_iter(options),
        storage: Properties::from_iter(storage),
        label_prefix: values.remove("label_prefix").unwrap_or_default(),
        create: matches.get_flag("create"),
        skip_known: matches.get_flag("skip-known"),
        dry_run: matches.get_flag("dry-run"),
    };
    Ok(Task::Load(request, take_server(matches, values, Remote::new)?))
}
