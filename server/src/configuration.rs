//! The command line. Each setting comes from its flag, else `QUAYSIDE_<NAME>`, else the TOML file.

mod load;
mod sql;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::{Arg, ArgMatches, Command};
use quayside::{Error, Properties, Result, Settings};
use quayside_server::{Network, Ports};
use quayside_types::{bail, error, parse_flag};

/// Each setting's name, default and meaning.
type Table = &'static [(&'static str, &'static str, &'static str)];

const LOGGING: Table = &[
    ("log_level", "info", "error, warn, info or debug"),
    ("log_format", "text", "text, or json for one object on each line"),
];
const SERVING: Table = &[
    ("bind_address", "127.0.0.1", "The address to listen on; 0.0.0.0 is all of them"),
    ("pg_port", "5432", "The port for Postgres clients; 0 picks a free one"),
    ("mysql_port", "9030", "The port for MySQL clients"),
    ("http_port", "8030", "The port for Stream Load"),
    ("be_http_port", "", "A second HTTP port, or off; 8040 if http_port is 8030"),
    ("arrow_flight_sql_port", "", "The port for Arrow Flight SQL, which is off without one"),
    ("advertised_host", "", "The server's name in SHOW FRONTENDS and in error URLs"),
    ("tls_certificate", "", "A PEM file with the certificate chain; it turns TLS on for every port"),
    ("tls_key", "", "A PEM file with its private key"),
    ("require_secure_transport", "false", "Whether logins without TLS are refused"),
    ("initial_root_password", "", "A password for root and admin, if they have none"),
    ("grace_shutdown_wait_seconds", "8", "How long SIGTERM waits for running work before aborting it"),
    ("standby", "false", "Follow the leader at storage_uri, and take over when it stops or falls silent"),
];

const BACKEND: Table = &[
    ("bind_address", "127.0.0.1", "The address to listen on; any other needs TLS"),
    ("be_port", "9050", "The port for plans; 0 picks a free one"),
    ("tls_certificate", "", "A PEM file with the certificate chain"),
    ("tls_key", "", "A PEM file with its private key"),
];

/// Without `backup_`, each is a property of `BACKUP TO`.
const RESTORING: Table = &[
    ("backup_endpoint", "", "The address of the backup's store, if that is not AWS"),
    ("backup_region", "", "Its region"),
    ("backup_access_key", "", "The key to it"),
    ("backup_secret_key", "", "The key's secret"),
    ("backup_session_token", "", "The token of a temporary key"),
    ("backup_credentials_provider_type", "", "An AWS identity in place of a key, such as INSTANCE_PROFILE"),
    ("backup_use_path_style", "", "Whether the bucket goes in the path, and not in the host's name"),
];

/// The engine's settings that a backend has too. The rest come with each plan.
const BACKEND_SETTINGS: &str = "cluster_secret cluster_tls_ca backend_timeout_second mem_limit storage_cache_bytes enable_cloud_identity";

pub(crate) struct Configuration {
    pub(crate) data_dir: Option<PathBuf>,
    pub(crate) settings: Settings,
    pub(crate) log_level: tracing::Level,
    pub(crate) logs_json: bool,
    pub(crate) task: Task,
}

pub(crate) struct Serving {
    pub(crate) network: Network,
    pub(crate) initial_password: Option<String>,
    pub(crate) grace: Duration,
    pub(crate) is_standby: bool,
}

pub(crate) enum Task {
    Serve(Serving),
    Backend {
        address: std::net::SocketAddr,
        tls: Option<(PathBuf, PathBuf)>,
    },
    Check,
    Restore {
        uri: String,
        properties: Properties,
    },
    /// Into a server, or else the data directory.
    Load(crate::load::Request, Option<crate::load::Remote>),
    Sql(crate::shell::Request, Option<crate::shell::Login>),
}

fn setting(name: &'static str, about: &str, default: &str) -> Arg {
    let help = if default.is_empty() { about.to_owned() } else { format!("{about} [default: {default}]") };
    let (flag, variable) =
        (&*name.replace('_', "-").leak(), &*format!("QUAYSIDE_{}", name.to_uppercase()).leak());
    Arg::new(name).long(flag).env(variable).hide_env_values(true).value_name("VALUE").help(help)
}

fn command() -> Command {
    let common = [
        setting("data_dir", "The folder that holds everything; it is created if missing", "")
            .value_name("DIR"),
        setting("config", "A TOML file of settings, named with underscores", "").value_name("FILE"),
    ];
    let of_table = |table: Table| table.iter().map(|(name, default, about)| setting(name, about, default));
    let engine = || {
        Settings::default()
            .describe()
            .into_iter()
            .map(|info| setting(info.name, info.about, &info.value).help_heading("Engine settings"))
    };
    let storage = || engine().filter(|setting| setting.get_id().as_str().starts_with("storage_"));
    let restore = Command::new("restore")
        .about("Restore a backup from an object store into an empty data directory, and verify it")
        .arg(Arg::new("uri").value_name("URI").required(true).help("Such as s3://bucket/backups/monday"));
    let serve =
        Command::new("serve").about("Serve loads over HTTP, and SQL over the Postgres and MySQL protocols");
    Command::new("quayside")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Apache Doris's data loading in one binary")
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommand(
            serve
                .args(common.clone())
                .args(of_table(SERVING))
                .args(of_table(LOGGING))
                .args(engine())
                .mut_arg("standby", |flag| flag.num_args(0..=1).default_missing_value("true")),
        )
        .subcommand(
            Command::new("check")
                .about("Verify the catalog and every segment of a data directory that is not in use")
                .args(common.clone())
                .args(storage()),
        )
        .subcommand(restore.args(common.clone()).args(of_table(RESTORING)).args(storage()))
        .subcommand(
            Command::new("backend")
                .about("Run loads and queries for a server that has added it with ALTER SYSTEM ADD BACKEND")
                .args([
                    setting(
                        "data_dir",
                        "A folder for its cache and spills [default: the temporary folder]",
                        "",
                    )
                    .value_name("DIR"),
                    common[1].clone(),
                ])
                .args(of_table(BACKEND))
                .args(of_table(LOGGING))
                .args(
                    engine()
                        .filter(|setting| BACKEND_SETTINGS.split(' ').any(|name| setting.get_id() == name)),
                ),
        )
        .subcommand(
            load::command()
                .args(common.clone())
                .args(of_table(LOGGING).chain(engine()).map(|setting| setting.hide(true))),
        )
        .subcommand(sql::command().args(common).args(of_table(LOGGING)).args(engine()))
}

/// For a command that works on a server in place of a data directory.
fn server_arguments() -> [Arg; 3] {
    [
        setting("url", "A server to use rather than a data directory, such as http://localhost:8030", "")
            .value_name("URL"),
        setting("user", "The user on that server", "root").value_name("NAME"),
        setting("password", "The user's password", ""),
    ]
}

/// Gives `server` the URL, the user and the password, unless the command is to use a data directory.
fn take_server<T>(
    matches: &ArgMatches,
    values: &mut BTreeMap<String, String>,
    server: fn(&str, String, String) -> Result<T>,
) -> Result<Option<T>> {
    let (user, password) =
        (values.remove("user").unwrap_or("root".to_owned()), values.remove("password").unwrap_or_default());
    let is_typed = |name| matches.value_source(name) == Some(clap::parser::ValueSource::CommandLine);
    if is_typed("url") && is_typed("data_dir") {
        bail!(Invalid, "give --url or --data-dir, not both");
    }
    let url = values.remove("url").filter(|_| !is_typed("data_dir"));
    url.map(|url| server(&url, user, password)).transpose()
}

pub(crate) fn read_text(path: &str) -> Result<String> {
    let text = std::fs::read_to_string(path).map_err(|error| Error::from(error).about(path))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The library's own message would quote the line, which may hold a password.
fn parse_toml(text: &str) -> Result<toml::Table> {
    text.parse().map_err(|cause: toml::de::Error| {
        let before = cause.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        error!(Invalid, "line {}: {}", before.matches('\n').count() + 1, cause.message())
    })
}

fn given(matches: &ArgMatches) -> Result<BTreeMap<String, String>> {
    let mut values = BTreeMap::new();
    if let Some(path) = matches.get_one::<String>("config") {
        let table: toml::Table = parse_toml(&read_text(path)?).map_err(|error| error.about(path))?;
        values.extend(
            table
                .into_iter()
                .map(|(name, value)| (name, value.as_str().map_or_else(|| value.to_string(), str::to_owned))),
        );
    }
    values.extend(
        matches.ids().filter_map(|id| {
            Some((id.to_string(), matches.try_get_one::<String>(id.as_str()).ok()??.clone()))
        }),
    );
    values.remove("config");
    Ok(values)
}

/// The values of one table's settings, with the defaults filled in.
struct Section(BTreeMap<&'static str, String>);

impl Section {
    fn take(values: &mut BTreeMap<String, String>, table: Table) -> Self {
        Self(
            table
                .iter()
                .map(|(name, default, _)| {
                    (*name, values.remove(*name).unwrap_or_else(|| (*default).to_owned()))
                })
                .collect(),
        )
    }

    fn optional(&self, name: &str) -> Option<String> {
        Some(self.0[name].clone()).filter(|value| !value.is_empty())
    }

    fn parse<T: FromStr<Err: std::fmt::Display>>(&self, name: &str) -> Result<T> {
        self.0[name].parse().map_err(|cause| error!(Invalid, "{name} cannot be '{}': {cause}", self.0[name]))
    }

    fn tls(&self) -> Result<Option<(PathBuf, PathBuf)>> {
        Ok(match (self.optional("tls_certificate"), self.optional("tls_key")) {
            (Some(chain), Some(key)) => Some((chain.into(), key.into())),
            (None, None) => None,
            _ => bail!(Invalid, "give both tls_certificate and tls_key"),
        })
    }

    fn serving(&self) -> Result<Serving> {
        let http = self.parse("http_port")?;
        let backend_http = match self.0["be_http_port"].as_str() {
            "" => (http == 8030).then_some(8040),
            "off" => None,
            _ => Some(self.parse("be_http_port")?),
        };
        let network = Network {
            address: self.parse("bind_address")?,
            ports: Ports {
                postgres: self.parse("pg_port")?,
                mysql: self.parse("mysql_port")?,
                http,
                backend_http,
                // Doris turns it off with -1.
                flight_sql: (!matches!(self.0["arrow_flight_sql_port"].as_str(), "" | "-1"))
                    .then(|| self.parse("arrow_flight_sql_port"))
                    .transpose()?,
            },
            advertised_host: self.optional("advertised_host"),
            tls: self.tls()?,
            requires_tls: parse_flag("require_secure_transport", &self.0["require_secure_transport"])?,
        };
        let grace = Duration::from_secs(self.parse::<u32>("grace_shutdown_wait_seconds")?.into());
        let is_standby = parse_flag("standby", &self.0["standby"])?;
        Ok(Serving { network, initial_password: self.optional("initial_root_password"), grace, is_standby })
    }
}

impl Configuration {
    pub(crate) fn read() -> Result<Self> {
        let matches = command().get_matches();
        let (name, matches) = matches
            .subcommand()
            .ok_or_else(|| error!(Invalid, "give a command: serve, load, sql, check, restore or backend"))?;
        let mut values = given(matches)?;
        let data_dir = values.remove("data_dir").map(PathBuf::from);
        let backend = Section::take(&mut values.clone(), BACKEND);
        values.remove("be_port");
        let restoring = Section::take(&mut values, RESTORING);
        if matches!(name, "sql" | "load") {
            // These print their own failures.
            values.entry("log_level".to_owned()).or_insert("warn".to_owned());
        }
        let (logging, serving) = (Section::take(&mut values, LOGGING), Section::take(&mut values, SERVING));
        let logs_json = match logging.0["log_format"].as_str() {
            "text" => false,
            "json" => true,
            other => bail!(Invalid, "log_format must be text or json, not '{other}'"),
        };
        let task = if name == "serve" {
            Task::Serve(serving.serving()?)
        } else if name == "load" {
            load::task(matches, &mut values)?
        } else if name == "backend" {
            Task::Backend {
                address: (backend.parse::<std::net::IpAddr>("bind_address")?, backend.parse("be_port")?)
                    .into(),
                tls: backend.tls()?,
            }
        } else if name == "check" {
            Task::Check
        } else if name == "restore" {
            let given = restoring.0.into_iter().filter(|(_, value)| !value.is_empty());
            let properties = given.map(|(name, value)| (name.replace("backup_", "s3."), value)).collect();
            Task::Restore { uri: values.remove("uri").unwrap_or_default(), properties }
        } else {
            sql::task(matches, &mut values)?
        };
        let mut settings = Settings::default();
        values.iter().try_for_each(|(name, value)| settings.set(name, value))?;
        Ok(Self { data_dir, settings, log_level: logging.parse("log_level")?, logs_json, task })
    }
}
