//! The files that the command's arguments stand for: files, folders, pipes and objects on S3.

use std::path::Path;

use percent_encoding::percent_decode_str;
use quayside::{Error, Properties, Result};
use quayside_tvf::{Access, File, Location, StorageKind, path_values};
use quayside_types::properties::redact_uri;
use quayside_types::{bail, error};
use tempfile::TempPath;
use tokio::io::{AsyncRead, AsyncWriteExt, BufReader};

use super::say;

/// Each property of S3, and the variables from which AWS's own tools take it. The keys come first.
const ENVIRONMENT: [(&str, &[&str]); 5] = [
    ("s3.access_key", &["AWS_ACCESS_KEY_ID"]),
    ("s3.secret_key", &["AWS_SECRET_ACCESS_KEY"]),
    ("s3.session_token", &["AWS_SESSION_TOKEN"]),
    ("s3.region", &["AWS_REGION", "AWS_DEFAULT_REGION"]),
    ("s3.endpoint", &["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]),
];

pub(super) struct Source {
    /// For messages. Its suffix tells the format, unless this is a pipe.
    pub(super) name: String,
    /// What the table remembers it by, which is the same however the file was named.
    pub(super) identity: String,
    pub(super) file: File,
    /// From the `name=value` folders in `name`.
    pub(super) path_values: Vec<(String, Option<String>)>,
    /// The names of those that the user typed, which a table need not have.
    pub(super) typed_names: Vec<String>,
    /// The copy of a pipe, which has to be read more than once.
    spool: Option<TempPath>,
}

impl Source {
    /// `found` is the end of `name` that a listing has given.
    fn new(name: String, found: &str, identity: String, file: File) -> Self {
        // Hive and Spark escape what a path cannot hold, as in a URL.
        let decoded = |text| {
            percent_decode_str(text).decode_utf8().map_or(text.to_owned(), |decoded| decoded.into_owned())
        };
        let mut values = Vec::<(String, Option<String>)>::new();
        for (key, value) in path_values(&name).filter(|(key, _)| !key.is_empty()) {
            values.retain(|(outer, _)| !outer.eq_ignore_ascii_case(&decoded(key)));
            values.push((decoded(key), value.map(decoded)));
        }
        let is_typed = |key: &String| !path_values(found).any(|(inner, _)| decoded(inner) == *key);
        let typed_names = values.iter().map(|(key, _)| key.clone()).filter(is_typed).collect();
        Self { name, identity, file, path_values: values, typed_names, spool: None }
    }

    /// Says which file an error is about, unless its reader has.
    pub(super) fn blame(&self) -> impl Fn(Error) -> Error + use<> {
        let (name, own) = (self.name.clone(), format!("{}: ", self.file));
        move |error| match error.to_string().strip_prefix(&own) {
            Some(cause) => Error::new(error.kind(), cause).about(&name),
            None => error.about(&name),
        }
    }

    pub(super) fn is_pipe(&self) -> bool {
        self.spool.is_some()
    }
}

/// `storage` has the properties of S3 that were given.
pub(super) async fn find(argument: &Path, storage: &Properties) -> Result<Vec<Source>> {
    let name = argument.display().to_string();
    let found = match name.split_once("://") {
        Some(("s3" | "s3a", _)) => objects(&name, storage).await,
        Some(_) => Err(error!(Unsupported, "only s3:// URLs are read: download it, or use LOAD LABEL")),
        None if name == "-" => from_pipe("standard input", tokio::io::stdin()).await,
        None => on_disk(argument, &name).await,
    };
    found.map_err(|error| error.about(redact_uri(&name)))
}

async fn on_disk(path: &Path, name: &str) -> Result<Vec<Source>> {
    let kind = path.metadata()?.file_type();
    if kind.is_dir() {
        let location = Location::local_folder(path)?;
        return listed(&location, |file, below| {
            (path.join(below).display().to_string(), format!("/{}", file.real_name()))
        })
        .await;
    }
    if !kind.is_file() {
        return from_pipe(name, tokio::fs::File::open(path).await?).await;
    }
    let path = path.canonicalize()?;
    Ok(vec![Source::new(name.to_owned(), "", path.display().to_string(), File::spooled(&path).await?)])
}

async fn from_pipe(name: &str, pipe: impl AsyncRead + Unpin) -> Result<Vec<Source>> {
    let copy = async {
        let (copy, path) = tempfile::NamedTempFile::with_prefix("quayside-load-")?.into_parts();
        let mut copy = tokio::fs::File::from_std(copy);
        tokio::io::copy_buf(&mut BufReader::with_capacity(1 << 20, pipe), &mut copy).await?;
        copy.flush().await.map(|()| path)
    };
    let path = copy.await.map_err(|cause| {
        error!(Io, "cannot copy it into {}, which TMPDIR chooses: {cause}", std::env::temp_dir().display())
    })?;
    let source = Source::new(name.to_owned(), "", "-".to_owned(), File::spooled(&path).await?);
    Ok(vec![Source { spool: Some(path), ..source }])
}

async fn objects(url: &str, storage: &Properties) -> Result<Vec<Source>> {
    let mut properties = Properties::default();
    // Keys from two places would not belong together.
    let has_keys = ENVIRONMENT[..2].iter().any(|(property, _)| storage.get(property).is_some());
    for (property, variables) in &ENVIRONMENT[if has_keys { 3 } else { 0 }..] {
        if let Some(value) = variables.iter().find_map(|name| std::env::var(name).ok()) {
            properties.insert(property, value);
        }
    }
    properties.extend(storage.clone());
    let access = Access { s3: true, ..Access::default() };
    let mut location = Location::new(StorageKind::S3, url, &mut properties, &access)?;
    properties.refuse_rest("S3")?;
    if let Some(folder) = location.as_folder()? {
        if let Some(file) = location.list().await?.pop() {
            return Ok(vec![Source::new(file.to_string(), "", file.to_string(), file)]);
        }
        location = folder;
    }
    listed(&location, |file, _| (file.to_string(), file.to_string())).await
}

/// `describe` gives a file's name and identity, from its path below the folder.
async fn listed(
    location: &Location,
    describe: impl Fn(&File, &str) -> (String, String),
) -> Result<Vec<Source>> {
    let mut sources = Vec::new();
    for file in location.list().await? {
        let below = location.matched_part(&file).unwrap_or_default();
        let (name, identity) = describe(&file, below);
        let stem = below.rsplit('/').next().and_then(|last| last.split('.').next()).unwrap_or_default();
        if location.has_temporary_name(&file) {
            say(format!("Note: {name} is left out, because its name says that it is unfinished"))?;
        } else if ["readme", "license"].iter().any(|word| stem.eq_ignore_ascii_case(word)) {
            say(format!("Note: {name} is left out, because its name says that it is not data"))?;
        } else {
            sources.push(Source::new(name, below, identity, file.clone()));
        }
    }
    if sources.is_empty() {
        bail!(Invalid, "there are no files to load there");
    }
    Ok(sources)
}
