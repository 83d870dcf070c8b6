//! The command line. Each setting comes from its flag, else `QUAYSIDE_<NAME>`, else the TOML file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::{Arg, ArgMatches, Command};
use quayside::{Error, Result, Settings};
use quayside_server::Ports;
use quayside_types::error;

const PORTS: [(&str, &str, &str); 3] = [
    ("pg_port", "5432", "The port for Postgres clients; 0 picks a free one"),
    ("mysql_port", "9030", "The port for MySQL clients"),
    ("http_port", "8030", "The port for Stream Load"),
];

pub(crate) struct Configuration {
    pub(crate) data_dir: PathBuf,
    pub(crate) settings: Settings,
    pub(crate) task: Task,
}

pub(crate) enum Task {
    Serve(Ports),
    /// With no script, statements come from standard input.
    Sql {
        database: Option<String>,
        script: Option<String>,
    },
}

fn setting(name: &'static str, about: &str, default: &str) -> Arg {
    let help = if default.is_empty() { about.to_owned() } else { format!("{about} [default: {default}]") };
    let (flag, variable) =
        (&*name.replace('_', "-").leak(), &*format!("QUAYSIDE_{}", name.to_uppercase()).leak());
    Arg::new(name).long(flag).env(variable).value_name("VALUE").help(help)
}

fn command() -> Command {
    let common = [
        setting("data_dir", "The folder that holds everything; it is created if missing", "")
            .value_name("DIR"),
        setting("config", "A TOML file of settings, named with underscores", "").value_name("FILE"),
    ];
    let engine = || {
        Settings::default()
            .describe()
            .into_iter()
            .map(|info| setting(info.name, info.about, &info.value).help_heading("Engine settings"))
    };
    let serve = Command::new("serve")
        .about("Serve loads over HTTP, and SQL over the Postgres and MySQL protocols, on 127.0.0.1");
    let sql = Command::new("sql").about("Run SQL on a data directory, without a server").args([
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
        Arg::new("database").short('d').long("database").value_name("NAME").help("The database to start in"),
    ]);
    Command::new("quayside")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Apache Doris's data loading in one binary")
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommand(
            serve
                .args(common.clone())
                .args(PORTS.map(|(name, default, about)| setting(name, about, default)))
                .args(engine()),
        )
        .subcommand(sql.args(common).args(engine()))
}

fn read_text(path: &str) -> Result<String> {
    let text = std::fs::read_to_string(path).map_err(|error| Error::from(error).about(path))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn given(matches: &ArgMatches) -> Result<BTreeMap<String, String>> {
    let mut values = BTreeMap::new();
    if let Some(path) = matches.get_one::<String>("config") {
        let table: toml::Table =
            read_text(path)?.parse().map_err(|cause| error!(Invalid, "{path}: {cause}"))?;
        values.extend(
            table
                .into_iter()
                .map(|(name, value)| (name, value.as_str().map_or_else(|| value.to_string(), str::to_owned))),
        );
    }
    values.extend(
        matches
            .ids()
            .filter_map(|id| Some((id.to_string(), matches.get_one::<String>(id.as_str())?.clone()))),
    );
    values.remove("config");
    Ok(values)
}

impl Configuration {
    pub(crate) fn read() -> Result<Self> {
        let matches = command().get_matches();
        let (name, matches) =
            matches.subcommand().ok_or_else(|| error!(Invalid, "give a command: serve or sql"))?;
        let mut values = given(matches)?;
        let data_dir = values
            .remove("data_dir")
            .ok_or_else(|| error!(Invalid, "give --data-dir DIR, the folder to keep the data in"))?
            .into();
        let [postgres, mysql, http] = PORTS.map(|(name, default, _)| {
            let text = values.remove(name).unwrap_or_else(|| default.to_owned());
            text.parse().map_err(|_| error!(Invalid, "{name} must be a port number, not '{text}'"))
        });
        let task = if name == "serve" {
            Task::Serve(Ports { postgres: postgres?, mysql: mysql?, http: http? })
        } else {
            let script = values
                .remove("command")
                .map(Ok)
                .or(values.remove("file").map(|path| read_text(&path)))
                .transpose()?;
            Task::Sql { database: values.remove("database"), script }
        };
        let mut settings = Settings::default();
        values.iter().try_for_each(|(name, value)| settings.set(name, value))?;
        Ok(Self { data_dir, settings, task })
    }
}
