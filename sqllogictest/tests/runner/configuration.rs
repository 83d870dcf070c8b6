//! The ways in which each script is run.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use quayside::{Secret, Settings, Zone};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Configuration {
    Embedded,
    Postgres,
    S3,
    Cluster,
}

/// What `scripts/services` exports.
static MINIO: LazyLock<HashMap<String, String>> = LazyLock::new(|| {
    let started = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/services"))
        .args(["up", "s3"])
        .output()
        .unwrap();
    assert!(started.status.success(), "{}", String::from_utf8_lossy(&started.stderr));
    let exports = String::from_utf8(started.stdout).unwrap().replace('\\', "");
    exports
        .lines()
        .filter_map(|line| line.strip_prefix("export QS_S3_")?.split_once('='))
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
});

impl Configuration {
    pub(crate) const ALL: [(&str, Self); 4] = [
        ("embedded", Self::Embedded),
        ("postgres", Self::Postgres),
        ("s3", Self::S3),
        ("cluster", Self::Cluster),
    ];

    pub(crate) fn needs_minio(self) -> bool {
        matches!(self, Self::S3 | Self::Cluster)
    }

    pub(crate) fn settings(self, folder: &Path) -> Settings {
        let mut settings = Settings::default();
        (settings.time_zone, settings.user_files_secure_path, settings.backends) =
            (Zone::UTC, Some(folder.join("files")), 2);
        // Scripts count rowsets.
        settings.disable_auto_compaction = true;
        if self.needs_minio() {
            settings.storage_uri =
                format!("s3://{}/suites/{}", MINIO["BUCKET"], folder.file_name().unwrap().display());
            settings.storage_endpoint.clone_from(&MINIO["ENDPOINT"]);
            (settings.storage_access_key, settings.storage_secret_key) =
                (Secret(MINIO["ACCESS_KEY"].clone()), Secret(MINIO["SECRET_KEY"].clone()));
        }
        match self {
            Self::Embedded => {}
            Self::Postgres => (settings.backends, settings.write_buffer_size) = (3, 1),
            Self::S3 => settings.storage_cache_bytes = 200_000,
            Self::Cluster => {
                (settings.cluster_secret, settings.min_rows_per_scanner) =
                    (Secret("a secret for tests only".into()), 1)
            }
        }
        settings
    }
}
