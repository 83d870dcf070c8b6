//! The options of `FROM POSTGRES (...)` and `FROM MYSQL (...)`.

mod jdbc;

use std::collections::BTreeMap;
use std::fmt;

use quayside_types::{Properties, Result, Zone, bail, error};
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;

use self::jdbc::JdbcUrl;
use crate::BinlogPlace;
use crate::position::parse_lsn;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Postgres,
    Mysql,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(PartialEq)]
pub(crate) enum Offset {
    Initial,
    Latest,
    Lsn(u64),
    Binlog(BinlogPlace),
}

/// It has no `Debug`, and its `Display` is the address alone, because it holds the password.
pub(crate) struct Options {
    pub kind: Kind,
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: String,
    pub database: String,
    pub schema: String,
    pub ssl_mode: SslMode,
    ssl_roots: Vec<CertificateDer<'static>>,
    pub offset: Offset,
    pub parallelism: usize,
    /// About how many rows a piece of the copy has.
    pub split_size: u64,
    /// The name of the slot and the publication that the job makes, unless the user names some.
    pub own_name: String,
    pub slot_name: Option<String>,
    pub publication_name: Option<String>,
    pub server_id: u32,
    pub tinyint_is_boolean: bool,
    pub zone: Zone,
    include_tables: Vec<String>,
    exclude_tables: Vec<String>,
    /// By the table's name in lower case, since the keys of options ignore case.
    per_table: BTreeMap<String, TableOptions>,
}

#[derive(Default)]
struct TableOptions {
    target: Option<String>,
    exclude_columns: Vec<String>,
}

impl Options {
    pub(crate) fn new(kind_name: &str, mut given: Properties, job: &str, zone: Zone) -> Result<Self> {
        let kind = match kind_name.to_ascii_uppercase().as_str() {
            "POSTGRES" => Kind::Postgres,
            "MYSQL" => Kind::Mysql,
            _ => bail!(Unsupported, "A job reads FROM POSTGRES or FROM MYSQL, not from {kind_name}"),
        };
        let may_be_empty = ["password", "driver_url", "driver_class"];
        if let Some((key, _)) = given.iter().find(|(key, value)| {
            value.contains('\0') || value.trim().is_empty() && !may_be_empty.contains(key)
        }) {
            bail!(Invalid, "Property '{key}' must not be empty or have a zero byte");
        }
        given.take_any(&["driver_url", "driver_class"]);
        let required = |key: &str, value: Option<String>| {
            value.ok_or_else(|| error!(Invalid, "Property '{key}' is required"))
        };
        let url = JdbcUrl::parse(kind, &required("jdbc_url", given.take("jdbc_url"))?)?;
        let ssl_roots = given.take("ssl_rootcert").map_or(Ok(Vec::new()), |pem| certificates(&pem))?;
        let ssl_mode = given.take("ssl_mode").map(|mode| SslMode::parse(&mode)).transpose()?.or(url.ssl_mode);
        let ssl_mode = match ssl_mode {
            mode if ssl_roots.is_empty() => mode.unwrap_or(SslMode::Prefer),
            Some(SslMode::Disable) => bail!(Invalid, "ssl_rootcert has no use when ssl_mode is disable"),
            Some(SslMode::VerifyFull) => SslMode::VerifyFull,
            _ => SslMode::VerifyCa,
        };
        let mut options = Self {
            kind,
            host: url.host,
            port: url.port,
            user: required("user", given.take("user").or(url.user))?,
            password: given.take("password").unwrap_or_default(),
            database: required("database", given.take("database").or(url.database))?,
            schema: url.schema.unwrap_or_else(|| "public".into()),
            ssl_mode,
            ssl_roots,
            offset: given.take("offset").map_or(Ok(Offset::Initial), |text| Offset::parse(kind, &text))?,
            parallelism: given.take_number("snapshot_parallelism")?.unwrap_or(2),
            split_size: given.take_number("snapshot_split_size")?.unwrap_or(250_000),
            own_name: format!("quayside_{job}"),
            slot_name: None,
            publication_name: None,
            // Two readers with one id would disconnect each other, so each job derives its own.
            server_id: job
                .bytes()
                .fold(0_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
                | 1 << 31,
            tinyint_is_boolean: url.tinyint_is_boolean,
            zone,
            include_tables: list(given.take("include_tables")),
            exclude_tables: list(given.take("exclude_tables")),
            per_table: take_per_table(&mut given),
        };
        if !(1..=64).contains(&options.parallelism) || options.split_size == 0 {
            bail!(Invalid, "snapshot_parallelism must be from 1 to 64, and snapshot_split_size at least 1");
        }
        match kind {
            Kind::Postgres => options.take_postgres(&mut given)?,
            Kind::Mysql => options.take_mysql(&mut given)?,
        }
        given.refuse_rest(&format!("a {kind_name} source"))?;
        Ok(options)
    }

    fn take_postgres(&mut self, given: &mut Properties) -> Result<()> {
        if let Some(schema) = given.take("schema") {
            self.schema = schema;
        }
        self.slot_name = given.take("slot_name");
        self.publication_name = given.take("publication_name");
        let is_plain = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
        if self.slot().len() > 63 || !self.slot().bytes().all(is_plain) {
            bail!(
                Invalid,
                "The slot name '{}' must be at most 63 lower-case letters, digits and _",
                self.slot()
            );
        }
        if matches!(self.offset, Offset::Lsn(_))
            && (self.slot_name.is_none() || self.publication_name.is_none())
        {
            bail!(Invalid, "An offset in the log needs the slot_name and publication_name that have kept it");
        }
        Ok(())
    }

    fn take_mysql(&mut self, given: &mut Properties) -> Result<()> {
        if let Some(text) = given.take("server_id") {
            // One connection reads the log, so a range's first id is enough.
            let (first, last) = text.split_once('-').unwrap_or((&text, &text));
            self.server_id = match (first.trim().parse(), last.trim().parse::<u32>()) {
                (Ok(first @ 1..), Ok(last)) if first <= last => first,
                _ => bail!(
                    Invalid,
                    "server_id must be a positive number or a range such as 5400-5408, not '{text}'"
                ),
            };
        }
        Ok(())
    }

    pub(crate) fn slot(&self) -> &str {
        self.slot_name.as_ref().unwrap_or(&self.own_name)
    }

    pub(crate) fn publication(&self) -> &str {
        self.publication_name.as_ref().unwrap_or(&self.own_name)
    }

    /// The authorities that may have signed the server's certificate.
    pub(crate) fn trusted_roots(&self) -> Vec<CertificateDer<'static>> {
        if self.ssl_roots.is_empty() {
            rustls_native_certs::load_native_certs().certs
        } else {
            self.ssl_roots.clone()
        }
    }

    /// The chosen ones among the names of all tables.
    pub(crate) fn choose(&self, mut names: Vec<String>) -> Result<Vec<String>> {
        for (option, listed) in
            [("include_tables", &self.include_tables), ("exclude_tables", &self.exclude_tables)]
        {
            if let Some(missing) = listed.iter().find(|name| !names.contains(name)) {
                bail!(
                    UnknownTable,
                    "{option} names '{missing}', which is no table that the user sees in {self}"
                );
            }
        }
        names.retain(|name| self.include_tables.is_empty() || self.include_tables.contains(name));
        names.retain(|name| !self.exclude_tables.contains(name));
        if names.is_empty() {
            bail!(Invalid, "No table of {self} is chosen");
        }
        if let Some(stray) =
            self.per_table.keys().find(|key| names.iter().all(|name| name.to_lowercase() != **key))
        {
            bail!(UnknownTable, "The properties 'table.{stray}.*' are for a table that is not chosen");
        }
        let mut targets = BTreeMap::new();
        for name in &names {
            if let Some(other) = targets.insert(self.target(name), name) {
                bail!(Invalid, "Tables '{other}' and '{name}' have the same target_table");
            }
        }
        Ok(names)
    }

    pub(crate) fn target(&self, table: &str) -> String {
        let target = self.per_table.get(&table.to_lowercase()).and_then(|options| options.target.as_deref());
        target.unwrap_or(table).to_owned()
    }

    fn excluded_columns(&self, table: &str) -> &[String] {
        self.per_table.get(&table.to_lowercase()).map_or(&[], |options| &options.exclude_columns)
    }

    pub(crate) fn is_excluded(&self, table: &str, column: &str) -> bool {
        self.excluded_columns(table).contains(&column.to_lowercase())
    }

    /// A misspelt name would let through the column that was meant to stay behind.
    pub(crate) fn check_exclusions(&self, table: &str, columns: &[&str], key: &[String]) -> Result<()> {
        if let Some(column) = key.iter().find(|column| self.is_excluded(table, column)) {
            bail!(
                Invalid,
                "Column '{column}' of table '{table}' is in the primary key, so it cannot be left out"
            );
        }
        let is_unknown = |name: &&String| columns.iter().all(|column| column.to_lowercase() != **name);
        match self.excluded_columns(table).iter().find(is_unknown) {
            Some(name) => {
                bail!(UnknownColumn, "exclude_columns names '{name}', which table '{table}' does not have")
            }
            None => Ok(()),
        }
    }
}

impl fmt::Display for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, database, .. } = self;
        let scheme = if self.kind == Kind::Postgres { "postgresql" } else { "mysql" };
        if host.contains(':') {
            write!(f, "{scheme}://[{host}]:{port}/{database}")
        } else {
            write!(f, "{scheme}://{host}:{port}/{database}")
        }
    }
}

impl SslMode {
    fn parse(text: &str) -> Result<Self> {
        Ok(match text.to_ascii_lowercase().replace('_', "-").as_str() {
            "disable" | "disabled" => Self::Disable,
            "prefer" | "preferred" => Self::Prefer,
            "require" | "required" => Self::Require,
            "verify-ca" => Self::VerifyCa,
            "verify-full" | "verify-identity" => Self::VerifyFull,
            _ => bail!(
                Invalid,
                "ssl_mode must be disable, prefer, require, verify-ca or verify-full, not '{text}'"
            ),
        })
    }
}

impl Offset {
    fn parse(kind: Kind, text: &str) -> Result<Self> {
        let json: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
        let field = |name| {
            json.get(name).map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
        };
        let in_file = || {
            let offset = field("pos")?.parse::<u32>().ok()?.into();
            Some(BinlogPlace::File { name: field("file")?, offset })
        };
        let offset = match (text.to_ascii_lowercase().as_str(), kind) {
            ("initial", _) => Some(Self::Initial),
            ("latest", _) => Some(Self::Latest),
            (_, Kind::Postgres) => field("lsn").as_deref().and_then(parse_lsn).map(Self::Lsn),
            (_, Kind::Mysql) => field("gtids").map(BinlogPlace::Gtids).or_else(in_file).map(Self::Binlog),
        };
        let example = match kind {
            Kind::Postgres => r#"{"lsn":"0/16B3748"}"#,
            Kind::Mysql => r#"{"file":"binlog.000001","pos":"4"} or {"gtids":"..."}"#,
        };
        offset.ok_or_else(|| {
            error!(Invalid, "offset must be initial, latest or a position such as {example}, not '{text}'")
        })
    }
}

fn list(text: Option<String>) -> Vec<String> {
    let text = text.unwrap_or_default();
    text.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect()
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => {
            bail!(Invalid, "ssl_rootcert must be the certificate's text, from -----BEGIN CERTIFICATE----- on")
        }
    }
}

fn take_per_table(given: &mut Properties) -> BTreeMap<String, TableOptions> {
    let mut tables = BTreeMap::<_, TableOptions>::new();
    let keys: Vec<_> = given.iter().map(|(key, _)| key.to_owned()).collect();
    for key in keys {
        match key.strip_prefix("table.").and_then(|rest| rest.rsplit_once('.')) {
            Some((table, "target_table")) => {
                tables.entry(table.to_owned()).or_default().target = given.take(&key)
            }
            Some((table, "exclude_columns")) => {
                let names = given.take(&key).map(|names| names.to_lowercase());
                tables.entry(table.to_owned()).or_default().exclude_columns = list(names);
            }
            _ => {}
        }
    }
    tables
}
