//! The arguments of `quayside sql`.

use std::collections::BTreeMap;

use clap::{Arg, ArgMatches, Command};
use quayside::Result;

use super::{Task, read_text, server_arguments, take_server};
use crate::shell::{Format, Login, Request};

pub(super) fn command() -> Command {
    Command::new("sql")
        .about("Run SQL on a data directory, or on a running server")
        .args([
            Arg::new("command")
                .short('c')
                .long("command")
                .value_name("SQL")
                .allow_hyphen_values(true)
                .help("The statements to run"),
            Arg::new("file")
                .short('f')
                .long("file")
                .value_name("FILE")
                .conflicts_with("command")
                .help("A file of statements; with neither, a prompt"),
            Arg::new("database")
                .short('d')
                .long("database")
                .value_name("NAME")
                .help("The database to start in"),
            Arg::new("format")
                .long("format")
                .value_name("NAME")
                .value_parser(str::parse::<Format>)
                .help("table, vertical, csv, tsv or json [default: table on a terminal, else tsv]"),
        ])
        .args(server_arguments())
}

pub(super) fn task(matches: &ArgMatches, values: &mut BTreeMap<String, String>) -> Result<Task> {
    let script = values.remove("command").map(Ok).or(values.remove("file").map(|path| read_text(&path)));
    let request = Request {
        script: script.transpose()?,
        database: values.remove("database"),
        format: matches.get_one("format").copied(),
    };
    Ok(Task::Sql(request, take_server(matches, values, Login::new)?))
}
