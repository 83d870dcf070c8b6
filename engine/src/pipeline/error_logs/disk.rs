//! Logs of rejected rows as files in the data directory.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use quayside_types::Result;

use super::store::{LogSink, LogStore, Part, is_log};

pub(super) struct DiskLogs(pub(super) PathBuf);

impl DiskLogs {
    fn part(&self, log: &str) -> Option<Part> {
        let file = fs::metadata(self.0.join(log)).ok().filter(fs::Metadata::is_file)?;
        Some(Part {
            log: log.to_owned(),
            name: log.to_owned(),
            bytes: file.len(),
            written_at: file.modified().ok()?,
        })
    }
}

impl LogStore for DiskLogs {
    fn create(&self, log: &str) -> Result<Arc<dyn LogSink>> {
        Ok(Arc::new(FileSink { file: File::create_new(self.0.join(log))?, folder: self.0.clone() }))
    }

    fn parts_of(&self, log: &str) -> Result<Vec<Part>> {
        Ok(Vec::from_iter(self.part(log)))
    }

    fn all_parts(&self) -> Result<Vec<Part>> {
        let names = fs::read_dir(&self.0)?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        Ok(names.filter(|name| is_log(name)).filter_map(|name| self.part(&name)).collect())
    }

    fn open(&self, part: &str, range: Option<Range<u64>>) -> Result<Option<Box<dyn BufRead + Send>>> {
        let mut file = match File::open(self.0.join(part)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let Range { start, end } = range.unwrap_or(0..u64::MAX);
        file.seek(SeekFrom::Start(start))?;
        Ok(Some(Box::new(BufReader::new(file.take(end - start)))))
    }

    fn delete(&self, parts: Vec<Part>) -> Result<()> {
        // Another load may be making room too.
        parts.iter().for_each(|part| _ = fs::remove_file(self.0.join(&part.name)));
        Ok(())
    }
}

struct FileSink {
    file: File,
    folder: PathBuf,
}

impl LogSink for FileSink {
    fn append(self: Arc<Self>, line: &[u8]) -> Result<()> {
        Ok((&self.file).write_all(line)?)
    }

    fn unsent(&self) -> usize {
        0
    }

    fn sync(&self) -> Result<()> {
        self.file.sync_all()?;
        Ok(File::open(&self.folder)?.sync_all()?)
    }
}
