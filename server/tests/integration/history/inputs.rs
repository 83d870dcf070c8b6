//! What the server fetches by itself: files, and the messages and files that its standing jobs wait for.

use std::path::PathBuf;

use super::connection::Connection;
use crate::support::kafka::Kafka;
use crate::support::services::Service;
use crate::support::{Server, wait_until};

/// A folder that the server can read.
pub(super) enum Inputs {
    Local(PathBuf),
    S3 {
        s3: Service,
        /// It starts with the bucket.
        folder: String,
        /// How the server reaches the store.
        properties: String,
    },
}

impl Inputs {
    pub(super) fn of(server: &Server) -> Self {
        Self::Local(server.data().with_file_name("files"))
    }

    pub(super) fn put(&self, name: &str, content: &str) {
        match self {
            Self::Local(folder) => std::fs::write(folder.join(name), content).unwrap(),
            Self::S3 { s3, folder, .. } => s3.put(&format!("{folder}/{name}"), content),
        }
    }

    /// What follows the name of a load or a file job. Each target is a table, and perhaps its columns.
    pub(super) fn description(&self, pattern: &str, targets: &[String]) -> String {
        let (path, source) = match self {
            Self::Local(_) => (pattern.to_owned(), "LOCAL".to_owned()),
            Self::S3 { folder, properties, .. } => {
                (format!("s3://{folder}/{pattern}"), format!("S3 ({properties})"))
            }
        };
        let data = targets.iter().map(|target| format!("DATA INFILE ('{path}') INTO TABLE {target}"));
        format!("({}) WITH {source}", Vec::from_iter(data).join(", "))
    }

    pub(super) fn table_function(&self, pattern: &str) -> String {
        match self {
            Self::Local(_) => format!("LOCAL('file_path' = '{pattern}', 'format' = 'csv')"),
            Self::S3 { folder, properties, .. } => {
                format!("S3('uri' = 's3://{folder}/{pattern}', 'format' = 'csv', {properties})")
            }
        }
    }
}

/// A Routine Load, a file job and a streaming `CREATE JOB`. Each message and file holds a number of its own.
pub(super) struct Feeds<'a> {
    kafka: &'a Kafka,
    inputs: &'a Inputs,
    pub(super) messages: u64,
    pub(super) files: u64,
}

impl<'a> Feeds<'a> {
    /// The topic must have two partitions.
    pub(super) fn set_up(server: &Connection, kafka: &'a Kafka, inputs: &'a Inputs) -> Self {
        let mut feeds = Self { kafka, inputs, messages: 0, files: 0 };
        // A table function needs a file to learn its columns from.
        feeds.deliver_files(1);
        for (table, _) in feeds.expected() {
            server.sql(&format!("CREATE TABLE {table} (id BIGINT)"));
        }
        server.sql(&format!("CREATE ROUTINE LOAD job ON streamed {}", kafka.whole_topic()));
        server.sql(&format!(
            "CREATE FILE LOAD inbox {} PROPERTIES ('poll_interval' = '1')",
            inputs.description("inbox-*", &["filed".to_owned()])
        ));
        server.sql(&format!(
            "CREATE JOB each_file PROPERTIES ('max_interval' = '1') ON STREAMING DO INSERT INTO inserted \
             SELECT c1 FROM {}",
            inputs.table_function("inbox-*")
        ));
        feeds
    }

    fn expected(&self) -> [(&'static str, u64); 3] {
        [("streamed", self.messages), ("filed", self.files), ("inserted", self.files)]
    }

    pub(super) fn send_message(&mut self) {
        self.kafka.send((self.messages % 2) as i32, [self.messages.to_string()]);
        self.messages += 1;
    }

    pub(super) fn deliver_files(&mut self, count: u64) {
        for file in self.files..self.files + count {
            self.inputs.put(&format!("inbox-{file}"), &file.to_string());
        }
        self.files += count;
    }

    /// Waits until the jobs have loaded everything, which must be there once.
    pub(super) fn verify(&self, server: &Connection) {
        for (table, count) in self.expected() {
            let count = count.to_string();
            wait_until(&format!("{table} has all its {count} rows"), || {
                server.sql(&format!("SELECT count(DISTINCT id) FROM {table}")) == count
            });
            assert_eq!(server.sql(&format!("SELECT count(*) FROM {table}")), count, "doubled in {table}");
        }
    }
}
