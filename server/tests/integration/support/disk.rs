//! A disk that fails on demand and loses power, under the real binary: see `tests/disk/preload.rs`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use rand::Rng;
use rand::rngs::StdRng;

static PRELOAD: LazyLock<PathBuf> = LazyLock::new(|| {
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join("disk.so");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/disk/preload.rs");
    super::output(
        Command::new("rustc")
            .args(["--edition=2024", "--crate-type=cdylib", "-O", source, "-o"])
            .arg(&library),
    );
    library
});

/// Beside the data directory.
pub(crate) struct Disk(pub(super) PathBuf);

impl Disk {
    pub(crate) fn environment(&self) -> [(String, String); 2] {
        fs::create_dir_all(self.0.join("synced")).unwrap();
        [("DISK", &self.0), ("LD_PRELOAD", &PRELOAD)]
            .map(|(name, path)| (name.to_owned(), path.display().to_string()))
    }

    /// `calls` is `write`, `sync` or `write,sync`, on paths that hold `part`.
    pub(crate) fn fail(&self, calls: &str, part: &str, after: u64, times: u64) {
        fs::write(self.0.join("fault"), format!("{calls} {part} {after} {times}")).unwrap();
    }

    /// Ends the fault, and says whether it had let all its calls through.
    pub(crate) fn mend(&self) -> bool {
        let fault = fs::read_to_string(self.0.join("fault")).unwrap();
        fs::remove_file(self.0.join("fault")).unwrap();
        fault.split(' ').nth(2) == Some("0")
    }

    pub(crate) fn ignore_syncs_of(&self, suffix: &str) {
        fs::write(self.0.join("deaf"), suffix).unwrap();
    }

    /// Each name and each block that was not synced survives with the chance `luck`. The server must be dead.
    pub(crate) fn lose_power(&self, luck: f64, random: &mut StdRng) {
        _ = fs::remove_file(self.0.with_file_name("data/catalog.db-shm"));
        for folder in ["data", "data/segments"] {
            let image = |path: &str| self.0.join("synced").join(path.replace('/', "%"));
            let synced: BTreeSet<String> =
                fs::read_to_string(image(folder)).unwrap_or_default().lines().map(str::to_owned).collect();
            let entries = self.0.with_file_name(folder).read_dir().unwrap();
            let present: BTreeSet<String> =
                entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
            let mut survivors = String::new();
            for name in synced.union(&present) {
                let relative = format!("{folder}/{name}");
                let (path, image) = (self.0.with_file_name(&relative), image(&relative));
                let survives = if random.random_bool(luck) { &present } else { &synced }.contains(name);
                if survives && !path.is_dir() {
                    let old = fs::read(&image).unwrap_or_default();
                    let content = fs::read(&path).map_or(old.clone(), |new| mixed(&old, &new, luck, random));
                    fs::write(path, &content).unwrap();
                    fs::write(image, &content).unwrap();
                } else if !survives {
                    _ = fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path));
                    _ = fs::remove_file(image);
                }
                survivors.extend(survives.then(|| format!("{name}\n")));
            }
            fs::write(image(folder), survivors).unwrap();
        }
    }
}

fn mixed(old: &[u8], new: &[u8], luck: f64, random: &mut StdRng) -> Vec<u8> {
    let mut content = old.to_vec();
    content.resize(if random.random_bool(luck) { new.len() } else { old.len() }, 0);
    for (block, written) in
        content.chunks_mut(4096).zip(new.chunks(4096)).filter(|_| random.random_bool(luck))
    {
        let length = block.len().min(written.len());
        block[..length].copy_from_slice(&written[..length]);
    }
    content
}
