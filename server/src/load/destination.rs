//! Where `quayside load` sends files: an engine in this process, or a server over HTTP.

use bytes::Bytes;
use futures::Stream;
use quayside::{ColumnType, Counts, Engine, Error, ErrorKind, Properties, Result, StreamLoad, User};
use quayside_sql::{parse_type, quote_name, quote_text};
use quayside_types::{bail, error};
use reqwest::header::{HeaderName, HeaderValue};
use reqwest::{Client, Method, RequestBuilder, Url};
use serde_json::{Value, json};

use super::Request;
use crate::terminal::ask_password;

const SYSTEM: &str = "information_schema";

pub(crate) enum Destination {
    Directory(Engine),
    Server(Remote),
}

pub(crate) struct Remote {
    client: Client,
    url: Url,
    user: String,
    password: String,
}

pub(super) struct Reply {
    pub(super) status: Status,
    pub(super) label: String,
    pub(super) counts: Counts,
    pub(super) preview: Vec<Value>,
    pub(super) schema_changes: Vec<String>,
}

pub(super) enum Status {
    Loaded,
    /// The table has the file already.
    Known,
    Failed(String),
}

/// By its words, because HTTP does not carry an error's kind.
pub(super) fn is_missing(error: &Error) -> bool {
    lacks_database(error) || error.to_string().contains("does not exist in database")
}

fn lacks_database(error: &Error) -> bool {
    error.to_string().starts_with("Unknown database")
}

fn unreachable(error: reqwest::Error) -> Error {
    let cause = quayside_types::root_cause(&error).to_string();
    let advice = match () {
        () if cause.contains("certificate") => {
            ". To trust another authority, name its certificate's file in SSL_CERT_FILE"
        }
        () if error.is_request() && !error.is_connect() && cause.contains("HTTP") => {
            ". Is that the server's HTTP port?"
        }
        () => "",
    };
    error!(Io, "{error}: {cause}{advice}")
}

impl Remote {
    pub(crate) fn new(url: &str, user: String, password: String) -> Result<Self> {
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none()
        };
        let url = Url::parse(url).ok().filter(is_plain).ok_or_else(|| {
            error!(Invalid, "--url must look like http://host:8030, with no password in it")
        })?;
        let client = Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(std::time::Duration::from_secs(30));
        Ok(Self { client: client.build().map_err(unreachable)?, url, user, password })
    }

    /// Any other failure shows at the first real request.
    pub(crate) async fn log_in(mut self) -> Result<Self> {
        if self.password.is_empty()
            && let Err(refusal) = self.data(self.request(Method::GET, &["backends"])).await
        {
            self.password = ask_password(&self.user, &self.password, &refusal)?.unwrap_or_default();
        }
        Ok(self)
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.url.clone();
        _ = url.path_segments_mut().map(|mut segments| _ = segments.pop_if_empty().push("api").extend(path));
        self.client.request(method, url).basic_auth(&self.user, Some(&self.password))
    }

    async fn reply(&self, request: RequestBuilder) -> Result<Value> {
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        let body = response.bytes().await.map_err(unreachable)?;
        serde_json::from_slice(&body)
            .map_err(|_| error!(Io, "{} answered {status}, and not as Quayside's HTTP port does", self.url))
    }

    async fn data(&self, request: RequestBuilder) -> Result<Value> {
        let mut reply = self.reply(request).await?;
        if reply["code"] != 0 {
            bail!(Invalid, "{}", text(&reply["msg"]));
        }
        Ok(reply["data"].take())
    }
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

impl Destination {
    /// Runs in `information_schema`.
    pub(crate) async fn sql(&self, statement: &str) -> Result<Vec<Vec<String>>> {
        match self {
            Self::Directory(engine) => {
                let mut session = engine.session(&User::root());
                session.use_database(SYSTEM)?;
                let rows = session.sql(statement).await?.text().await?;
                Ok(rows
                    .into_iter()
                    .map(|row| row.into_iter().map(Option::unwrap_or_default).collect())
                    .collect())
            }
            Self::Server(remote) => {
                let data = remote
                    .data(
                        remote
                            .request(Method::POST, &["query", "internal", SYSTEM])
                            .json(&json!({"stmt": statement})),
                    )
                    .await?;
                Ok(items(&data["data"]).map(|row| items(row).map(text).collect()).collect())
            }
        }
    }

    /// The names of the table's columns.
    pub(super) async fn columns(&self, Request { database, table, .. }: &Request) -> Result<Vec<String>> {
        match self {
            Self::Directory(engine) => {
                let table = engine.session(&User::root()).table(database, table)?;
                Ok(table.columns.into_iter().map(|column| column.name).collect())
            }
            Self::Server(remote) => {
                let schema = remote.data(remote.request(Method::GET, &[database, table, "_schema"])).await?;
                // Any other server would ignore the options that make a load exact, and load a file twice.
                if schema["keepsReceipts"] != true {
                    bail!(
                        Unsupported,
                        "{} is not a Quayside server, or is older than this command",
                        remote.url
                    );
                }
                Ok(items(&schema["properties"]).map(|column| text(&column["name"])).collect())
            }
        }
    }

    /// The table's columns in order, with their types.
    pub(super) async fn column_types(&self, request: &Request) -> Result<Vec<(String, ColumnType)>> {
        let query = format!(
            "SELECT column_name, column_type FROM information_schema.columns \
             WHERE table_schema = {} AND table_name = {} ORDER BY ordinal_position",
            quote_text(&request.database),
            quote_text(&request.table)
        );
        let column = |row: Vec<String>| {
            // This is how MySQL's catalog spells BOOLEAN.
            let of = if row[1] == "tinyint(1)" { ColumnType::Boolean } else { parse_type(&row[1])? };
            Ok((row[0].clone(), of))
        };
        self.sql(&query).await?.into_iter().map(column).collect()
    }

    /// `absence` is what [`Self::columns`] said.
    pub(super) async fn create(&self, request: &Request, absence: &Error, statement: &str) -> Result<()> {
        if lacks_database(absence) {
            self.sql(&format!("CREATE DATABASE IF NOT EXISTS {}", quote_name(&request.database))).await?;
        }
        self.sql(statement).await.map(drop)
    }

    pub(super) async fn load(
        &self,
        Request { database, table, .. }: &Request,
        options: &Properties,
        body: impl Stream<Item = Result<Bytes>> + Send + 'static,
    ) -> Result<Reply> {
        let remote = match self {
            Self::Server(remote) => remote,
            Self::Directory(engine) => {
                let report = engine
                    .stream_load(
                        StreamLoad { options: options.clone(), ..StreamLoad::new(database, table) },
                        body,
                    )
                    .await;
                let status = report.error.map_or(Status::Loaded, |error| match error.kind() {
                    ErrorKind::LabelInUse { finished: true, .. } => Status::Known,
                    _ => Status::Failed(error.to_string()),
                });
                let preview = report.preview.into_iter().flatten().map(Value::from_iter).collect();
                return Ok(Reply {
                    status,
                    label: report.label,
                    counts: report.counts,
                    preview,
                    schema_changes: report.schema_changes,
                });
            }
        };
        let mut request = remote.request(Method::PUT, &[database, table, "_stream_load"]);
        for (name, value) in options.iter() {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::from_bytes(value.as_bytes()).ok());
            let (name, value) = header.ok_or_else(|| {
                error!(
                    Invalid,
                    "the option {name} holds a line break, or something else that HTTP cannot carry"
                )
            })?;
            request = request.header(name, value);
        }
        let reply = remote.reply(request.body(reqwest::Body::wrap_stream(body))).await?;
        let status = match (reply["Status"].as_str(), reply["ExistingJobStatus"].as_str()) {
            (Some("Success"), _) => Status::Loaded,
            (_, Some("FINISHED")) => Status::Known,
            _ => Status::Failed(text(&reply["Message"])),
        };
        let [loaded, filtered, unselected] =
            ["NumberLoadedRows", "NumberFilteredRows", "NumberUnselectedRows"]
                .map(|name| reply[name].as_u64().unwrap_or(0));
        Ok(Reply {
            status,
            label: text(&reply["Label"]),
            counts: Counts { loaded, filtered, unselected },
            preview: items(&reply["Preview"]).cloned().collect(),
            schema_changes: items(&reply["SchemaChanges"]).map(text).collect(),
        })
    }
}
