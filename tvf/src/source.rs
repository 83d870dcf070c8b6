//! Places that hold files, and the files that a path pattern finds there.

mod broker;
mod folder;
mod hdfs;
mod identity;
mod local;
mod object;
mod object_address;
mod object_config;
mod object_delete;
mod object_keys;
mod object_transport;
mod packed;
mod target;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use quayside_types::{Properties, Result, bail, error};

use crate::ByteStream;
use crate::pattern::Pattern;

pub use broker::needs_broker;
pub use folder::{ObjectFolder, Upload};
pub use packed::PackedShares;
pub(crate) use target::Draft;
pub use target::Target;

const MAX_FILES: usize = 1_000_000;
/// How many files a listing asks about at once, where the listing itself does not say enough.
const CONCURRENT_LOOKUPS: usize = 16;

#[async_trait]
trait Source: target::Writable {
    /// The text before a path in messages, such as `s3://bucket/`.
    fn prefix(&self) -> &str;
    /// `None` if there is no file at `path`.
    async fn find(&self, path: &str) -> Result<Option<Entry>>;
    /// The files below the pattern's folder that match it.
    async fn list(&self, pattern: &Arc<Pattern>) -> Result<Vec<Entry>>;
    /// Whether a writer has the file open, if the storage can tell.
    async fn is_being_written(&self, _: &Entry) -> Result<bool> {
        Ok(false)
    }
    /// Fails rather than read anything but the version that was listed.
    async fn read(&self, entry: &Entry, range: Range<u64>) -> Result<ByteStream>;
    /// For a caller that wants the range in one piece, which some storage can give without a copy.
    async fn read_whole(&self, entry: &Entry, range: Range<u64>) -> Result<ByteStream> {
        self.read(entry, range).await
    }
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
struct Entry {
    path: String,
    size: u64,
    /// Changes when the content does: an ETag, or a modification time.
    version: Option<String>,
    /// The file's own path, if `path` leads to it through a symbolic link.
    link_target: Option<String>,
}

impl Entry {
    fn new(path: String, size: u64, version: Option<String>) -> Self {
        Self { path, size, version, link_target: None }
    }
}

/// What all spellings of a root have in common. A bucket has many schemes and endpoints, and a NameNode has
/// many names and addresses.
fn storage_of(root: &str) -> &str {
    match root.split_once("://") {
        Some(("hdfs" | "viewfs", _)) => "hdfs://",
        Some((_, bucket)) => bucket,
        None => root,
    }
}

fn collect_entry(found: &mut Vec<Entry>, entry: Entry) -> Result<()> {
    if found.len() == MAX_FILES {
        bail!(Limit, "a pattern may match at most {MAX_FILES} files");
    }
    found.push(entry);
    Ok(())
}

fn changed() -> quayside_types::Error {
    error!(Conflict, "the file was changed or removed after it was listed")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum StorageKind {
    S3,
    Hdfs,
    Local,
    /// Whatever the path's scheme says, as under `WITH BROKER`.
    ByScheme,
}

/// What a statement may reach.
#[derive(Clone, Debug, Default)]
pub struct Access {
    /// The one folder that `LOCAL` reads. `None` turns it off.
    pub local_root: Option<PathBuf>,
    /// A private folder for short-lived files.
    pub scratch: PathBuf,
    /// Whether the server's settings let its own cloud identity be used.
    pub has_cloud_identity: bool,
    /// Whether the user may have the server read its own files, or act as itself.
    pub is_administrator: bool,
    /// Whether the user may reach object stores.
    pub s3: bool,
    pub hdfs: bool,
}

impl Access {
    fn require_administrator(&self, what: &str) -> Result<()> {
        if !self.is_administrator {
            bail!(AccessDenied, "Access denied: {what} needs ADMIN_PRIV");
        }
        Ok(())
    }
}

fn require_usage(is_allowed: bool, resource: &str) -> Result<()> {
    if !is_allowed {
        bail!(AccessDenied, "Access denied: this needs USAGE_PRIV on RESOURCE '{resource}'");
    }
    Ok(())
}

fn scheme(uri: &str) -> String {
    uri.split_once("://").map_or(String::new(), |(scheme, _)| scheme.to_lowercase())
}

/// A path's folder, with its last slash, and the rest.
fn split_folder(path: &str) -> (&str, &str) {
    path.split_at(path.rfind('/').map_or(0, |slash| slash + 1))
}

fn is_local(kind: StorageKind, uri: &str) -> bool {
    kind == StorageKind::Local || kind == StorageKind::ByScheme && scheme(uri) == "file"
}

/// The storage of `uri`, and the path in it.
fn open(
    kind: StorageKind,
    uri: &str,
    properties: &mut Properties,
    access: &Access,
) -> Result<(Arc<dyn Source>, String)> {
    Ok(match (kind, scheme(uri).as_str()) {
        (_, scheme) if needs_broker(uri) => bail!(
            Unsupported,
            "{scheme}:// paths are read only by LOAD LABEL WITH BROKER; otherwise use their S3 gateway, or a mount"
        ),
        _ if is_local(kind, uri) => local::open(uri, access)?,
        (StorageKind::Hdfs, _) | (StorageKind::ByScheme, "hdfs" | "viewfs" | "") => {
            require_usage(access.hdfs, "hdfs")?;
            hdfs::open(uri, properties, access)?
        }
        _ => {
            require_usage(access.s3, "s3")?;
            let (bucket, key) = object_config::open(uri, properties, access)?;
            (Arc::new(bucket), key)
        }
    })
}

/// A path pattern in some storage, with the keys to read it.
pub struct Location {
    source: Arc<dyn Source>,
    pattern: Arc<Pattern>,
    address: Option<Arc<packed::Address>>,
}
impl Location {
    /// Takes the storage's properties and checks them. Nothing is contacted yet.
    pub fn new(kind: StorageKind, uri: &str, properties: &mut Properties, access: &Access) -> Result<Self> {
        let address = (!is_local(kind, uri))
            .then(|| Arc::new(packed::Address { kind, uri: uri.to_owned(), properties: properties.clone() }));
        let (source, path) = open(kind, uri, properties, access)?;
        Ok(Self { source, pattern: Arc::new(Pattern::new(&path)?), address })
    }

    /// For a path that [`needs_broker`]. `brokers` has the host and port of one or more processes.
    pub fn through_broker(
        brokers: Vec<(String, u16)>,
        uri: &str,
        properties: Properties,
        access: &Access,
    ) -> Result<Self> {
        let (source, path) = broker::open(brokers, uri, properties, access)?;
        Ok(Self { source, pattern: Arc::new(Pattern::new(&path)?), address: None })
    }

    /// Every file below a folder of this process's own choosing. Paths count from the file system's root.
    pub fn local_folder(folder: &Path) -> Result<Self> {
        let folder = folder.canonicalize()?;
        let Some(folder) = folder.to_str() else { bail!(Invalid, "the folder's name is not UTF-8") };
        let pattern = Arc::new(Pattern::below(folder.trim_start_matches('/'))?);
        Ok(Self { source: Arc::new(local::Local::new(Path::new("/"))?), pattern, address: None })
    }

    /// Every file below the path, unless that has a wildcard.
    pub fn as_folder(&self) -> Result<Option<Self>> {
        let pattern = self.pattern.is_literal().then(|| Pattern::below(&self.pattern.text)).transpose()?;
        let (source, address) = (Arc::clone(&self.source), self.address.clone());
        Ok(pattern.map(|pattern| Self { source, pattern: Arc::new(pattern), address }))
    }

    /// The part of a listed file's path that wildcards have matched, from the folder in which they start.
    pub fn matched_part<'a>(&self, file: &'a File) -> Option<&'a str> {
        file.path().strip_prefix(&self.pattern.folder).filter(|_| !self.pattern.is_literal())
    }

    /// The matching files, in the order of their paths. Fails if one of them is still being written, because
    /// its listed length may end in the middle of a row.
    pub async fn list(&self) -> Result<Vec<File>> {
        let files = self.list_including_open().await?;
        let require_closed = |file: File| async move {
            if file.is_being_written().await? {
                bail!(
                    Conflict,
                    "{file} is still being written: wait until it is closed, or narrow the pattern"
                );
            }
            Ok(file)
        };
        stream::iter(files).map(require_closed).buffered(CONCURRENT_LOOKUPS).try_collect().await
    }

    /// For a caller that asks [`File::is_being_written`] only of the files that it is about to read.
    pub async fn list_including_open(&self) -> Result<Vec<File>> {
        let entries = if self.pattern.is_literal() {
            self.source.find(&self.pattern.text).await.map(Vec::from_iter)
        } else {
            self.source.list(&self.pattern).await
        };
        let mut entries = entries.map_err(|error| error.about(self))?;
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(entries
            .into_iter()
            .map(|entry| File {
                source: Arc::clone(&self.source),
                entry: Arc::new(entry),
                address: self.address.clone(),
            })
            .collect())
    }

    /// Whether a listed file has a name such as `x.csv.tmp`, and the pattern does not ask for such names.
    pub fn has_temporary_name(&self, file: &File) -> bool {
        self.pattern.is_temporary(file.path())
    }

    /// The scheme and the bucket or NameNode, as spelt here: `s3a://lake/` or `hdfs://nn:8020/`.
    pub fn root(&self) -> String {
        format!("{}/", self.source.prefix().trim_end_matches('/'))
    }
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", self.source.prefix(), self.pattern.text)
    }
}

/// The names and values of a path's `name=value` folders, as written. `None` is Hive's spelling of NULL.
pub fn path_values(path: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    let pairs = split_folder(path).0.split('/').filter_map(|folder| folder.split_once('='));
    pairs.map(|(name, value)| (name, (value != "__HIVE_DEFAULT_PARTITION__").then_some(value)))
}

pub(crate) fn path_value<'a>(path: &'a str, key: &str) -> Result<Option<&'a str>> {
    let last = path_values(path).filter(|(name, _)| name.eq_ignore_ascii_case(key)).last();
    last.map(|(_, value)| value).ok_or_else(|| error!(Invalid, "the path has no folder named {key}=<value>"))
}

/// One version of one file.
#[derive(Clone)]
pub struct File {
    source: Arc<dyn Source>,
    entry: Arc<Entry>,
    /// `None` if only this machine has it.
    address: Option<Arc<packed::Address>>,
}
impl File {
    /// A file of this process's own choosing, such as a spooled request body.
    pub async fn spooled(path: &Path) -> Result<Self> {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
            bail!(Internal, "{path:?} is not a file")
        };
        let source = Arc::new(local::Local::new(folder)?);
        let entry = source.find(&name.to_string_lossy()).await?.ok_or_else(changed)?;
        Ok(Self { source, entry: Arc::new(entry), address: None })
    }

    pub fn path(&self) -> &str {
        &self.entry.path
    }

    pub fn size(&self) -> u64 {
        self.entry.size
    }

    /// Changes when the content does.
    pub fn version(&self) -> Option<&str> {
        self.entry.version.as_deref()
    }

    /// Equal for two listings of one file, however their patterns spell its storage.
    pub fn identity(&self) -> (String, Option<String>) {
        (format!("{}{}", storage_of(self.source.prefix()), self.entry.path), self.entry.version.clone())
    }

    /// The file's name, with symbolic links followed.
    pub fn real_name(&self) -> String {
        self.entry.link_target.clone().unwrap_or_else(|| self.to_string())
    }

    /// The file's name under another [`Location::root`], if that may be a spelling of its own.
    pub fn name_under(&self, root: &str) -> Option<String> {
        let is_same_storage = storage_of(root) == storage_of(self.source.prefix());
        is_same_storage.then(|| format!("{root}{}", self.entry.path.trim_start_matches('/')))
    }

    /// Whether a writer has the file open. Only HDFS tells.
    pub async fn is_being_written(&self) -> Result<bool> {
        self.source.is_being_written(&self.entry).await.map_err(|error| error.about(self))
    }

    /// The value in the path's last `key=value` folder, as written. `None` is Hive's spelling of NULL.
    pub fn path_value(&self, key: &str) -> Result<Option<&str>> {
        path_value(self.path(), key)
    }

    /// Exactly the bytes in `range`, or an error.
    pub fn stream(&self, range: Range<u64>) -> ByteStream {
        self.pieces(range, false)
    }

    fn pieces(&self, range: Range<u64>, is_wanted_whole: bool) -> ByteStream {
        if range.is_empty() {
            return stream::empty().boxed();
        }
        let (file, length) = (self.clone(), range.end - range.start);
        let open = async move {
            let Self { source, entry, .. } = &file;
            if is_wanted_whole { source.read_whole(entry, range) } else { source.read(entry, range) }.await
        };
        let bytes = stream::once(open).try_flatten().boxed();
        let checked = stream::try_unfold((bytes, 0), move |(mut bytes, seen)| async move {
            match bytes.try_next().await? {
                Some(piece) => Ok(Some((piece.clone(), (bytes, seen + piece.len() as u64)))),
                None if seen == length => Ok(None),
                None => bail!(Io, "got {seen} of {length} bytes"),
            }
        });
        checked.boxed()
    }

    pub async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        if range.start > range.end || range.end > self.size() {
            bail!(Invalid, "the file refers to bytes beyond its end, so it is damaged or cut short");
        }
        let length = (range.end - range.start) as usize;
        let mut pieces = self.pieces(range, true);
        let first = pieces.try_next().await?.unwrap_or_default();
        let Some(second) = pieces.try_next().await? else { return Ok(first) };
        let mut whole = Vec::new();
        whole.try_reserve_exact(length).map_err(|_| error!(Limit, "{length} bytes do not fit in memory"))?;
        let mut pieces = stream::iter([first, second].map(Ok)).chain(pieces);
        while let Some(piece) = pieces.try_next().await? {
            whole.extend_from_slice(&piece);
        }
        Ok(whole.into())
    }
}

impl std::fmt::Display for File {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", self.source.prefix(), self.entry.path)
    }
}

impl std::fmt::Debug for File {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}
