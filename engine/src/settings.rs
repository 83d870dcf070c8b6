use std::path::PathBuf;
use std::sync::LazyLock;

use quayside_types::{Result, Zone, bail, error, parse_flag};
use sysinfo::{MemoryRefreshKind, Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

/// The compute group that everyone may use.
pub(crate) const DEFAULT_GROUP: &str = "default";

/// Settings of Doris's frontend that steer nothing here. Scripts may set and list them.
pub(crate) const DORIS_CONFIG: &str = include_str!("settings/doris.txt");

/// A setting's text form.
trait Value: Sized {
    fn read(name: &str, text: &str) -> Result<Self>;
    fn show(&self) -> String;
}

impl Value for u64 {
    /// Every count and size is at least 1, and small enough to multiply without overflow.
    fn read(name: &str, text: &str) -> Result<Self> {
        (text.trim().parse().ok().filter(|number| (1..1 << 50).contains(number)))
            .ok_or_else(|| error!(Invalid, "{name} must be a whole number from 1 up, not '{text}'"))
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl Value for bool {
    fn read(name: &str, text: &str) -> Result<Self> {
        parse_flag(name, text)
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl Value for Zone {
    fn read(_: &str, text: &str) -> Result<Self> {
        Self::parse(text)
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl Value for Option<PathBuf> {
    fn read(_: &str, text: &str) -> Result<Self> {
        Ok((!text.is_empty()).then(|| text.into()))
    }

    fn show(&self) -> String {
        self.as_ref().map_or(String::new(), |path| path.display().to_string())
    }
}

impl Value for String {
    fn read(_: &str, text: &str) -> Result<Self> {
        Ok(text.trim().to_owned())
    }

    fn show(&self) -> String {
        self.clone()
    }
}

/// A setting that is never shown.
#[derive(Clone, Default)]
pub struct Secret(pub String);

impl Value for Secret {
    fn read(name: &str, text: &str) -> Result<Self> {
        String::read(name, text).map(Self)
    }

    fn show(&self) -> String {
        if self.0.is_empty() { "" } else { quayside_sql::HIDDEN }.to_owned()
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.show())
    }
}

/// Such as `etl=2,adhoc=1`.
impl Value for Vec<(String, u64)> {
    fn read(name: &str, text: &str) -> Result<Self> {
        let mut groups = Self::new();
        for entry in text.split(',').filter(|entry| !entry.trim().is_empty()) {
            let is_new = |group: &str| {
                !group.is_empty() && group != DEFAULT_GROUP && groups.iter().all(|(known, _)| known != group)
            };
            match entry.split_once('=').map(|(group, count)| (group.trim(), count.trim().parse())) {
                Some((group, Ok(count @ 1..=1024))) if is_new(group) => {
                    groups.push((group.to_owned(), count))
                }
                _ => {
                    bail!(Invalid, "{name} must look like etl=2,adhoc=1, with each name once and not default")
                }
            }
        }
        Ok(groups)
    }

    fn show(&self) -> String {
        self.iter().map(|(name, count)| format!("{name}={count}")).collect::<Vec<_>>().join(",")
    }
}

pub struct SettingInfo {
    pub name: &'static str,
    pub about: &'static str,
    pub value: String,
    /// Whether `ADMIN SET FRONTEND CONFIG` may change it.
    pub mutable: bool,
}

macro_rules! settings {
    ($(#[doc = $about:literal] $when:ident $name:ident: $type:ty = $default:expr,)+) => {
        /// The engine's settings, under Doris's names where Doris has them.
        #[derive(Clone, Debug)]
        #[non_exhaustive]
        pub struct Settings {
            $(#[doc = $about] pub $name: $type,)+
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($name: $default,)+ }
            }
        }

        impl Settings {
            pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
                match name {
                    $(stringify!($name) => self.$name = Value::read(name, value)?,)+
                    _ => bail!(Invalid, "Unknown setting '{name}'"),
                }
                Ok(())
            }

            pub fn describe(&self) -> Vec<SettingInfo> {
                vec![$(SettingInfo {
                    name: stringify!($name),
                    about: $about.trim(),
                    value: self.$name.show(),
                    mutable: stringify!($when) == "mutable",
                },)+]
            }
        }
    };
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Three quarters of what the process may have, less what it takes beyond its limit.
fn default_mem_limit() -> u64 {
    static AVAILABLE: LazyLock<Option<u64>> = LazyLock::new(|| {
        let mut system = System::new().ok()?;
        system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        let own = [Pid::from_u32(std::process::id())];
        system.refresh_processes_specifics(
            ProcessesToUpdate::Some(&own),
            false,
            ProcessRefreshKind::nothing(),
        );
        let cgroup = system.process(own[0]).and_then(Process::cgroup_limits);
        Some(cgroup.map_or(system.total_memory(), |limits| limits.total_memory)).filter(|bytes| *bytes > 0)
    });
    AVAILABLE.map_or(4 << 30, |bytes| (bytes / 4 * 3).saturating_sub(128 << 20).max(64 << 20))
}

settings! {
    /// How many backends share the work of loads and file scans
    fixed backends: u64 = cores().clamp(2, 64) as u64,
    /// Further backends in groups of their own, such as etl=2,adhoc=1
    fixed compute_groups: Vec<(String, u64)> = Vec::new(),
    /// An S3 folder to keep the segments in, such as s3://bucket/quayside; the data directory if empty
    fixed storage_uri: String = String::new(),
    /// Its endpoint, unless it is on AWS
    fixed storage_endpoint: String = String::new(),
    /// Its region
    fixed storage_region: String = String::new(),
    /// Its access key
    fixed storage_access_key: Secret = Secret::default(),
    /// Its secret key
    fixed storage_secret_key: Secret = Secret::default(),
    /// In place of keys, the server's AWS identity: ENV, WEB_IDENTITY, CONTAINER or INSTANCE_PROFILE
    fixed storage_credentials_provider_type: String = String::new(),
    /// Bytes of local disk for what has been read from it
    fixed storage_cache_bytes: u64 = 10 << 30,
    /// What backend processes accept plans for; it turns them on
    fixed cluster_secret: Secret = Secret::default(),
    /// A PEM file with the certificates to trust for backends; it turns TLS to them on
    fixed cluster_tls_ca: Option<PathBuf> = None,
    /// Seconds of silence after which a backend counts as down
    fixed backend_timeout_second: u64 = 10,
    /// The folder that BACKUP writes to; none if empty
    fixed backup_dir: Option<PathBuf> = None,
    /// Whether administrators may read S3 with the server's own AWS identity
    fixed enable_cloud_identity: bool = false,
    /// Bytes for all loads, queries and caches; by default, most of the machine's memory or its cgroup's
    fixed mem_limit: u64 = default_mem_limit(),
    /// How many queries read tables at once, as far as mem_limit has 32 MiB a core for each
    fixed max_running_queries: u64 = 64,
    /// The one folder that LOCAL may read and exports may write; none if empty
    fixed user_files_secure_path: Option<PathBuf> = None,
    /// Seconds for which a committed label refuses a second load
    fixed label_keep_max_second: u64 = 3 * 86_400,
    /// How many loads the history keeps; the oldest go first
    fixed max_load_history: u64 = 100_000,
    /// Bytes of rejected rows kept for all loads; the oldest go first
    fixed load_error_log_total_bytes: u64 = 4 << 30,
    /// Bytes of rows that may wait in Group Commit before requests are slowed
    fixed group_commit_queue_mem_limit: u64 = 256 << 20,
    /// How many SQL sessions may be open
    mutable qe_max_connection: u64 = 1024,
    /// Milliseconds from which a statement is logged as slow
    mutable qe_slow_log_ms: u64 = 5000,
    /// How many queries may wait for their turn
    mutable max_queued_queries: u64 = 1000,
    /// Seconds for which an idle transaction that has deleted rows keeps compaction from moving them
    mutable idle_transaction_pin_second: u64 = 300,
    /// Whether an export may empty its folder, if it asks to
    fixed enable_delete_existing_files: bool = false,
    /// How many request bodies may be loading at once
    mutable max_concurrent_loads: u64 = 1024,
    /// The time zone of new sessions, and of loads that name none
    mutable time_zone: Zone = Zone::system(),
    /// Whether a load that does not say rejects bad values; false is Doris's default
    mutable strict_mode: bool = true,
    /// Bytes of rows that a load gathers before it writes a segment
    mutable write_buffer_size: u64 = 64 << 20,
    /// Seconds that a Stream Load may take if it does not say
    mutable stream_load_default_timeout_second: u64 = 259_200,
    /// Seconds after which a prepared two-phase load is aborted
    mutable stream_load_default_precommit_timeout_second: u64 = 3600,
    /// The largest Stream Load body, in MiB
    mutable streaming_load_max_mb: u64 = 10_240,
    /// Whether a Stream Load that sends Expect: 100-continue is redirected to a backend process, rather than relayed
    mutable stream_load_redirect: bool = false,
    /// Bytes of rejected rows kept for one load
    mutable load_error_log_limit_bytes: u64 = 200 << 20,
    /// Hours for which rejected rows are kept
    mutable load_error_log_reserve_hours: u64 = 48,
    /// Seconds for which RECOVER can undo a DROP or TRUNCATE
    mutable catalog_trash_expire_second: u64 = 86_400,
    /// Whether compaction runs only when ADMIN COMPACT TABLE asks
    mutable disable_auto_compaction: bool = false,
    /// Seconds that a LOAD LABEL job may take if it does not say
    mutable broker_load_default_timeout_second: u64 = 14_400,
    /// The fewest bytes worth a scanner of their own
    mutable min_bytes_per_broker_scanner: u64 = 64 << 20,
    /// The fewest rows of a table worth a scanner of their own
    mutable min_rows_per_scanner: u64 = 32 << 10,
    /// The most bytes that one scanner may be given
    mutable max_bytes_per_broker_scanner: u64 = 500 << 30,
    /// The most scanners for one data description
    mutable max_broker_concurrency: u64 = 100,
    /// The most scanners on each backend, for a job that does not say
    mutable default_load_parallelism: u64 = 8,
    /// How many LOAD LABEL jobs run at once
    mutable async_loading_load_task_pool_size: u64 = 10,
    /// How many LOAD LABEL jobs may wait
    mutable desired_max_waiting_jobs: u64 = 100,
    /// How many Routine Load jobs may be running or paused
    mutable max_routine_load_job_num: u64 = 100,
}

impl Settings {
    pub(crate) fn allows_backend_processes(&self) -> bool {
        !self.cluster_secret.0.is_empty()
    }
}
