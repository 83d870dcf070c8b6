//! A client of Confluent's schema registry.
//!
//! Only the registry's own word that it has no such schema is an `Invalid` error. Every other failure is `Io`,
//! so that an outage or a wrong address rejects no message.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use quayside_types::properties::HIDDEN;
use quayside_types::{Error, Result, bail, error, root_cause};
use reqwest::{Client, StatusCode, Url, redirect};
use serde_json::Value;
use tokio::runtime::Handle;

use crate::avro::{SchemaParser, Type};
use crate::matching::shown;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 16 << 20;
const MAX_REFERENCES: usize = 100;
const MAX_KEPT_SCHEMAS: usize = 256;
/// The registry's codes for a subject, a version and a schema that it does not have.
const NOT_FOUND: [u64; 3] = [40401, 40402, 40403];

/// It has no `Debug`, because of the login.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct RegistryAddress {
    /// Without the login, and so safe to show.
    #[serde(with = "url_as_text")]
    url: Url,
    login: Option<(String, String)>,
}

mod url_as_text {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use super::Url;

    pub(super) fn serialize<S: Serializer>(url: &Url, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(url.as_str())
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Url, D::Error> {
        Url::parse(&String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

impl RegistryAddress {
    /// From `http[s]://[user:password@]host[:port][/path]`. An error does not quote it.
    pub fn parse(text: &str) -> Result<Self> {
        let is_plain = |url: &Url| {
            // A job that has ended keeps its address with the login hidden.
            let has_half_a_login =
                url.username() != HIDDEN && url.username().is_empty() != url.password().is_none();
            let has_more = url.query().is_some() || url.fragment().is_some() || url.path().contains('@');
            matches!(url.scheme(), "http" | "https") && text.contains("://") && !has_half_a_login && !has_more
        };
        let mut url = Url::parse(text.trim()).ok().filter(is_plain).ok_or_else(|| {
            error!(Invalid, "it must look like https://host:8081 or https://user:password@host:8081, with any / ? # or @ in the login percent-encoded")
        })?;
        let plain = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let login = url.password().map(|password| (plain(url.username()), plain(password)));
        _ = url.set_username("");
        _ = url.set_password(None);
        Ok(Self { url, login })
    }
}

pub struct Registry {
    address: RegistryAddress,
    client: Client,
    is_debezium: bool,
    /// An id never changes its schema.
    schemas: Mutex<HashMap<u32, Arc<Type>>>,
}

impl Registry {
    pub fn new(address: &RegistryAddress, is_debezium: bool) -> Result<Self> {
        // A redirect could lead to a host that the job's creator did not name.
        let client = Client::builder().redirect(redirect::Policy::none()).timeout(TIMEOUT).build();
        let client = client.map_err(|cause| error!(Io, "cannot set up the registry's client: {cause}"))?;
        Ok(Self { address: address.clone(), client, is_debezium, schemas: Mutex::default() })
    }

    /// It blocks, and must be called on one of the runtime's blocking threads.
    pub(super) fn schema(&self, id: u32) -> Result<Arc<Type>> {
        if let Some(known) = self.schemas.lock().get(&id) {
            return Ok(Arc::clone(known));
        }
        let mut parser = SchemaParser::new(self.is_debezium);
        let schema = self
            .fetch(&["schemas", "ids", &id.to_string()], &mut parser, &mut HashSet::new())
            .map_err(|error| error.about(format_args!("schema {id}")))?;
        let mut schemas = self.schemas.lock();
        if schemas.len() == MAX_KEPT_SCHEMAS {
            schemas.clear();
        }
        schemas.insert(id, Arc::clone(&schema));
        Ok(schema)
    }

    /// Parses the schemas that this one refers to before it. `seen` has their subjects and versions.
    fn fetch(
        &self,
        path: &[&str],
        parser: &mut SchemaParser,
        seen: &mut HashSet<(String, String)>,
    ) -> Result<Arc<Type>> {
        let reply = Handle::current().block_on(self.get(path))?;
        if let Some(other) = reply["schemaType"].as_str().filter(|kind| *kind != "AVRO") {
            bail!(Unsupported, "it is {}, not Avro", shown(other));
        }
        for reference in reply["references"].as_array().into_iter().flatten() {
            let subject = reference["subject"].as_str().unwrap_or_default();
            let version = reference["version"].to_string();
            if !seen.insert((subject.to_owned(), version.clone())) {
                continue;
            }
            if seen.len() > MAX_REFERENCES {
                bail!(Unsupported, "it refers to more than {MAX_REFERENCES} others");
            }
            self.fetch(&["subjects", subject, "versions", &version], parser, seen)?;
        }
        let text = reply["schema"].as_str().ok_or_else(|| self.failure("its reply has no schema"))?;
        parser.parse(text.as_bytes())
    }

    fn failure(&self, cause: impl std::fmt::Display) -> Error {
        error!(Io, "cannot use the schema registry at {}: {cause}", self.address.url)
    }

    /// No error quotes the reply, which might repeat the login.
    async fn get(&self, path: &[&str]) -> Result<Value> {
        let mut url = self.address.url.clone();
        _ = url.path_segments_mut().map(|mut segments| _ = segments.pop_if_empty().extend(path));
        let mut request = self.client.get(url);
        if let Some((user, password)) = &self.address.login {
            request = request.basic_auth(user, Some(password));
        }
        let unreachable = |cause: reqwest::Error| self.failure(root_cause(&cause));
        let mut response = request.send().await.map_err(unreachable)?;
        let mut body = Vec::new();
        while let Some(bytes) = response.chunk().await.map_err(unreachable)? {
            body.extend_from_slice(&bytes);
            if body.len() > MAX_REPLY_BYTES {
                return Err(self.failure(format_args!("its reply is over {} MiB", MAX_REPLY_BYTES >> 20)));
            }
        }
        let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
        let is_unknown = reply["error_code"].as_u64().is_some_and(|code| NOT_FOUND.contains(&code));
        match response.status() {
            StatusCode::OK => Ok(reply),
            StatusCode::NOT_FOUND if is_unknown => bail!(Invalid, "the registry does not have it"),
            status => Err(self.failure(format_args!("it answered {status}"))),
        }
    }
}
