//! A folder of an object store that holds backups, which share their segments.
//!
//! | Object | Holds |
//! | --- | --- |
//! | `backup-data/manifests/<name>.<id>` | A [`Manifest`]. It is written before anything that it names |
//! | `backup-data/files/<id>_<file>` | A catalog or a segment, under the id of the backup that sent it |
//! | `<name>.backup` | The id. It is written last, and only if absent |
//!
//! A backup exists while it has both its manifest and that last object, its *marker*. Any number of servers may add
//! and drop backups at once, and may die or freeze at any step. That takes no lock and no clock, because of two rules:
//!
//! 1. A file is deleted only if no manifest names it, finished or not.
//! 2. A backup relies on another's file only if that one's manifest is still there once its own has been written.
//!
//! So a file that no manifest names is never needed again. A later backup sends the segment anew, under its own id.

use std::collections::{BTreeSet, HashSet};

use quayside_storage::{BucketFolder, SegmentStore, checked_line};
use quayside_tvf::ObjectFolder;
use quayside_types::{Result, bail, error, pause_point};
use serde::{Deserialize, Serialize};

const DATA: &str = "backup-data";
const MARKER_SUFFIX: &str = ".backup";
pub(super) const FORMAT: u32 = 1;
/// How often a step starts again because other backups came or went meanwhile.
pub(super) const MAX_TRIES: usize = 5;

/// One try at making the backup `name`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BackupId {
    pub(super) name: String,
    pub(super) id: String,
}

impl BackupId {
    pub(super) fn new(name: &str) -> Self {
        Self { name: name.to_owned(), id: uuid::Uuid::new_v4().simple().to_string() }
    }

    fn manifest_name(&self) -> String {
        format!("{}.{}", self.name, self.id)
    }
}

fn is_id(text: &str) -> bool {
    text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn marker_name(name: &str) -> String {
    format!("{name}{MARKER_SUFFIX}")
}

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub(super) format: u32,
    pub(super) taken_at: i64,
    pub(super) store_id: String,
    pub(super) catalog: StoredFile,
    /// A CRC-32. Those of the segments are in the catalog.
    pub(super) catalog_checksum: u32,
    pub(super) segments: Vec<StoredFile>,
}

impl Manifest {
    pub(super) fn files(&self) -> impl Iterator<Item = &StoredFile> {
        self.segments.iter().chain([&self.catalog])
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StoredFile {
    pub(super) name: String,
    pub(super) bytes: u64,
    /// The id of a backup.
    pub(super) sent_by: String,
}

impl StoredFile {
    pub(super) fn object_name(&self) -> String {
        format!("{}_{}", self.sent_by, self.name)
    }
}

pub(super) struct Repository {
    root: BucketFolder,
    manifests: BucketFolder,
    pub(super) files: BucketFolder,
}

impl Repository {
    pub(super) fn new(folder: ObjectFolder) -> Self {
        let root = BucketFolder(folder.into());
        let data = root.subfolder(DATA);
        Self { manifests: data.subfolder("manifests"), files: data.subfolder("files"), root }
    }

    /// The repository that the backup at `folder` belongs to, and its name there.
    pub(super) fn of_backup(folder: &ObjectFolder) -> Result<(Self, String)> {
        let (parent, name) =
            folder.split_name().ok_or_else(|| error!(Invalid, "the URI must end in the backup's name"))?;
        super::check_name(&name)?;
        Ok((Self::new(parent), name))
    }

    /// Whether the backup `name` would be in `other`, or would put files there.
    pub(super) fn overlaps(&self, name: &str, other: &ObjectFolder) -> bool {
        other.contains(&self.root.0.subfolder(name)) || self.root.0.subfolder(DATA).contains(other)
    }

    /// Every backup that has a manifest, finished or not.
    pub(super) fn ids(&self) -> Result<BTreeSet<BackupId>> {
        let parse = |object: &String| {
            let (name, id) = object.split_once('.').filter(|(_, id)| is_id(id))?;
            Some(BackupId { name: name.to_owned(), id: id.to_owned() })
        };
        Ok(self.manifests.list()?.iter().filter_map(parse).collect())
    }

    /// The names that have a marker.
    pub(super) fn marked_names(&self) -> Result<Vec<String>> {
        let objects = self.root.list()?;
        let names = objects.iter().filter_map(|object| object.strip_suffix(MARKER_SUFFIX));
        Ok(names.filter(|name| super::check_name(name).is_ok()).map(str::to_owned).collect())
    }

    /// The try that finished under this name.
    pub(super) fn marked(&self, name: &str) -> Result<Option<BackupId>> {
        let marker = self.root.get(&marker_name(name), None)?;
        Ok(marker.map(|id| BackupId { name: name.to_owned(), id: String::from_utf8_lossy(&id).into_owned() }))
    }

    pub(super) fn is_finished(&self, backup: &BackupId) -> Result<bool> {
        Ok(self.marked(&backup.name)?.as_ref() == Some(backup))
    }

    /// `None` if the backup has been dropped.
    pub(super) fn manifest(&self, backup: &BackupId) -> Result<Option<Manifest>> {
        let damaged = || error!(Corrupt, "the manifest of backup {} is damaged", backup.name);
        if !is_id(&backup.id) {
            return Err(damaged());
        }
        let Some(line) = self.manifests.get(&backup.manifest_name(), None)? else { return Ok(None) };
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let Versioned { format } = checked_line::decode(&line).ok_or_else(damaged)?;
        if format > FORMAT {
            bail!(Unsupported, "backup {} was made by a later Quayside: upgrade this one", backup.name);
        }
        checked_line::decode(&line).map(Some).ok_or_else(damaged)
    }

    pub(super) fn begin(&self, backup: &BackupId, manifest: &Manifest) -> Result<()> {
        self.manifests.put(&backup.manifest_name(), checked_line::encode(manifest)?)
    }

    /// False if another backup has the name.
    pub(super) fn finish(&self, backup: &BackupId) -> Result<bool> {
        let is_new = self.root.put_if_absent(&marker_name(&backup.name), backup.id.clone().into_bytes())?;
        // A request that was sent twice meets its own object.
        Ok(is_new || self.is_finished(backup)?)
    }

    pub(super) fn delete_manifests<'a>(&self, backups: impl IntoIterator<Item = &'a BackupId>) -> Result<()> {
        self.manifests.delete_all(backups.into_iter().map(BackupId::manifest_name).collect())
    }

    pub(super) fn delete_marker(&self, name: &str) -> Result<()> {
        self.root.delete(&marker_name(name))
    }

    /// Drops the backup and every unfinished try at it. Gives the number and the bytes of the files that are freed.
    pub(super) fn drop_backup(&self, name: &str) -> Result<(usize, u64)> {
        let is_marked = self.marked(name)?.is_some();
        let tries = Vec::from_iter(self.ids()?.into_iter().filter(|backup| backup.name == name));
        if !is_marked && tries.is_empty() {
            return Err(self.no_backup(name));
        }
        self.delete_manifests(&tries)?;
        if is_marked {
            self.delete_marker(name)?;
        }
        self.sweep().map_err(|error| {
            error.about("the backup is dropped, but its files stay until the next DROP BACKUP")
        })
    }

    pub(super) fn no_backup(&self, name: &str) -> quayside_types::Error {
        error!(Invalid, "there is no backup {name} in {:?}", self.root)
    }

    /// Deletes the files that no manifest names, and gives their number and their bytes.
    pub(super) fn sweep(&self) -> Result<(usize, u64)> {
        // Files come first, since each was sent after its manifest.
        let mut files = self.files.sizes()?;
        let named = self.named_files()?;
        files.retain(|(name, _)| {
            name.split_once('_').is_some_and(|(id, _)| is_id(id)) && !named.contains(name)
        });
        let freed = (files.len(), files.iter().map(|(_, bytes)| bytes).sum());
        pause_point("backup-sweep");
        self.files.delete_all(files.into_iter().map(|(name, _)| name).collect())?;
        Ok(freed)
    }

    fn named_files(&self) -> Result<HashSet<String>> {
        let mut ids = self.ids()?;
        for _ in 0..MAX_TRIES {
            let mut named = HashSet::new();
            for backup in &ids {
                named.extend(
                    self.manifest(backup)?.iter().flat_map(Manifest::files).map(StoredFile::object_name),
                );
            }
            // A backup that went meanwhile may have passed its files on to a new one.
            let before = std::mem::replace(&mut ids, self.ids()?);
            if before == ids {
                return Ok(named);
            }
        }
        bail!(Conflict, "other backups in {:?} keep coming and going", self.root)
    }
}
