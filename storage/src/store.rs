//! The one interface through which segment files are written, read and deleted.

mod bucket;
mod cache;
mod folder;
mod log;

use std::fmt::Debug;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use quayside_types::{Error, Result, bail};

pub use self::bucket::{BucketLocation, BucketStore};
pub use self::cache::ReadCache;
pub use self::folder::BucketFolder;
pub use self::log::BucketLog;

pub trait SegmentStore: Debug + Send + Sync {
    fn create(&self, name: &str) -> Result<Box<dyn SegmentSink>>;
    fn read(&self, name: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>>;
    /// Succeeds if there is no such file.
    fn delete(&self, name: &str) -> Result<()>;
    fn list(&self) -> Result<Vec<String>>;
    /// The folder of `storage_uri`, which holds more than segments. `None` for any other store.
    fn folder(&self) -> Option<BucketFolder> {
        None
    }
}

pub trait SegmentSink: Send {
    fn append(&mut self, bytes: &[u8]) -> Result<()>;
    /// Returns once the file and its name would survive a power cut.
    fn finish(self: Box<Self>) -> Result<()>;
}

/// Writes all that `from` gives as the sink's file.
pub fn fill(mut sink: Box<dyn SegmentSink>, mut from: impl Read) -> Result<()> {
    let mut piece = Vec::new();
    while (&mut from).take(8 << 20).read_to_end(&mut piece)? > 0 {
        sink.append(&piece)?;
        piece.clear();
    }
    sink.finish()
}

/// Copies the file `name`, which has that many `bytes`, into `sink`.
pub fn copy_file(
    source: &dyn SegmentStore,
    name: &str,
    bytes: u64,
    mut sink: Box<dyn SegmentSink>,
    is_stopped: &dyn Fn() -> bool,
) -> Result<()> {
    const STEP: u64 = 8 << 20;
    for start in (0..bytes).step_by(STEP as usize) {
        if is_stopped() {
            bail!(Cancelled, "the backup was cancelled");
        }
        let range = start..(start + STEP).min(bytes);
        match &source.read(name, std::slice::from_ref(&range))?[..] {
            [part] if part.len() as u64 == range.end - start => sink.append(part)?,
            _ => bail!(Corrupt, "segment {name} is shorter than the catalog says"),
        }
    }
    sink.finish()
}

/// Segments in one folder of the local disk.
pub struct LocalStore {
    folder: PathBuf,
}

fn at(path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |error| Error::from(error).about(path.display())
}

impl LocalStore {
    pub fn open(folder: PathBuf) -> Result<Self> {
        fs::create_dir_all(&folder).map_err(at(&folder))?;
        Ok(Self { folder })
    }
}

impl Debug for LocalStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.folder.fmt(f)
    }
}

impl SegmentStore for LocalStore {
    fn create(&self, name: &str) -> Result<Box<dyn SegmentSink>> {
        let path = self.folder.join(name);
        Ok(Box::new(LocalSink {
            file: File::create_new(&path).map_err(at(&path))?,
            folder: self.folder.clone(),
            path,
        }))
    }

    fn read(&self, name: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let path = self.folder.join(name);
        let mut file = File::open(&path).map_err(at(&path))?;
        let read = |range: &Range<u64>| {
            let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
            file.seek(SeekFrom::Start(range.start))?;
            (&mut file).take(range.end - range.start).read_to_end(&mut bytes)?;
            Ok(bytes.into())
        };
        ranges.iter().map(read).collect::<Result<_, _>>().map_err(at(&path))
    }

    fn delete(&self, name: &str) -> Result<()> {
        let path = self.folder.join(name);
        match fs::remove_file(&path) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(at(&path)(error)),
            _ => Ok(()),
        }
    }

    fn list(&self) -> Result<Vec<String>> {
        fs::read_dir(&self.folder)
            .and_then(|entries| {
                entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
            })
            .map_err(at(&self.folder))
    }
}

struct LocalSink {
    file: File,
    path: PathBuf,
    folder: PathBuf,
}

impl SegmentSink for LocalSink {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(at(&self.path))
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.file.sync_all().and_then(|()| File::open(&self.folder)?.sync_all()).map_err(at(&self.path))
    }
}
