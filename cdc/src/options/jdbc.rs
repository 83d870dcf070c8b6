//! `jdbc_url`. No error quotes it, because someone may have put a password in it.

use percent_encoding::percent_decode_str;
use quayside_types::{Result, bail, error, parse_flag};
use url::Url;

use super::{Kind, SslMode};

/// Parameters that tune a JDBC driver, and have no effect on the rows that are read here.
const WITHOUT_EFFECT: &[&str] = &[
    "allowmultiqueries",
    "allowpublickeyretrieval",
    "applicationname",
    "autoreconnect",
    "cacheprepstmts",
    "characterencoding",
    "connectiontimezone",
    "connecttimeout",
    "defaultfetchsize",
    "defaultrowfetchsize",
    "logintimeout",
    "preparethreshold",
    "rewritebatchedinserts",
    "rewritebatchedstatements",
    "servertimezone",
    "sockettimeout",
    "stringtype",
    "tcpkeepalive",
    "usecursorfetch",
    "useserverprepstmts",
    "useunicode",
    "yearisdatetype",
];

pub(super) struct JdbcUrl {
    pub host: String,
    pub port: u16,
    pub database: Option<String>,
    pub schema: Option<String>,
    pub user: Option<String>,
    pub ssl_mode: Option<SslMode>,
    pub tinyint_is_boolean: bool,
}

impl JdbcUrl {
    pub(super) fn parse(kind: Kind, text: &str) -> Result<Self> {
        let (scheme, default_port) =
            if kind == Kind::Postgres { ("postgresql", 5432) } else { ("mysql", 3306) };
        let wrong = || {
            error!(
                Invalid,
                "jdbc_url must be like jdbc:{scheme}://host:{default_port}/database, with one host"
            )
        };
        let url = text.trim().strip_prefix("jdbc:").and_then(|rest| Url::parse(rest).ok());
        let url = url.filter(|url| url.scheme() == scheme && url.fragment().is_none()).ok_or_else(wrong)?;
        let host = url.host_str().filter(|host| !host.contains([',', '(', ';'])).ok_or_else(wrong)?;
        if !url.username().is_empty() || url.password().is_some() {
            bail!(Invalid, "jdbc_url must not have a login: use the properties 'user' and 'password'");
        }
        if url.path().contains([';', '&', '=', '@']) || text.contains("%00") {
            return Err(wrong());
        }
        let database = percent_decode_str(url.path().trim_start_matches('/')).decode_utf8_lossy();
        let mut parsed = Self {
            host: host.trim_matches(['[', ']']).to_owned(),
            port: url.port().unwrap_or(default_port),
            database: (!database.is_empty()).then(|| database.into_owned()),
            schema: None,
            user: None,
            ssl_mode: None,
            tinyint_is_boolean: true,
        };
        // The drivers' older flags count only if no mode is named.
        let mut flagged = Vec::new();
        for (key, value) in url.query_pairs() {
            let flag = |on, off| parse_flag(&key, &value).map(|is_on| if is_on { on } else { off });
            match (key.to_ascii_lowercase().as_str(), kind) {
                ("user", _) => parsed.user = Some(value.to_string()),
                ("password", _) => {
                    bail!(Invalid, "jdbc_url must not have a password: use the property 'password'")
                }
                ("sslmode", _) => parsed.ssl_mode = Some(SslMode::parse(&value)?),
                ("currentschema", Kind::Postgres) => parsed.schema = Some(value.to_string()),
                ("ssl", Kind::Postgres) if value.is_empty() => flagged.push(Some(SslMode::VerifyFull)),
                ("ssl", Kind::Postgres) => flagged.push(flag(Some(SslMode::VerifyFull), None)?),
                ("usessl", Kind::Mysql) if !parse_flag(&key, &value)? => {
                    _ = parsed.ssl_mode.get_or_insert(SslMode::Disable)
                }
                ("usessl", Kind::Mysql) => {}
                ("requiressl", Kind::Mysql) => flagged.push(flag(Some(SslMode::Require), None)?),
                ("verifyservercertificate", Kind::Mysql) => {
                    flagged.push(flag(Some(SslMode::VerifyCa), None)?)
                }
                ("tinyint1isbit", Kind::Mysql) => parsed.tinyint_is_boolean = parse_flag(&key, &value)?,
                ("zerodatetimebehavior", Kind::Mysql) if value.eq_ignore_ascii_case("exception") => {}
                (name, _) if WITHOUT_EFFECT.contains(&name) => {}
                _ => bail!(Unsupported, "The parameter '{key}' of jdbc_url is not supported"),
            }
        }
        parsed.ssl_mode = parsed.ssl_mode.or(flagged.into_iter().flatten().max());
        Ok(parsed)
    }
}
