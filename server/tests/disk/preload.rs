//! Stands between the server and the C library, so that tests can fail its writes and see what it synced.
//! `integration/support/disk.rs` compiles it, and owns the folder `DISK`:
//!
//! - `synced/<path>` is a file as it was last synced, or for a folder the names that were in it.
//! - `fault` holds `<call> <path part> <calls to let through> <calls to fail>`.
//! - `deaf` holds a path part. Syncing such a file does nothing, as if the server had left the call out.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fs;
use std::path::PathBuf;
use std::sync::Mutex;

const EIO: c_int = 5;
const ENOSPC: c_int = 28;
const RTLD_NEXT: isize = -1;

unsafe extern "C" {
    fn dlsym(handle: isize, name: *const c_char) -> *mut c_void;
    fn __errno_location() -> *mut c_int;
}

static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

fn disk() -> PathBuf {
    std::env::var_os("DISK").unwrap().into()
}

/// The path below the folder that holds `DISK`, if it is in the data directory.
fn watched(file: c_int) -> Option<String> {
    let path = fs::read_link(format!("/proc/self/fd/{file}")).ok()?;
    let name = path.strip_prefix(disk().parent()?).ok()?.to_str()?;
    (name.starts_with("data") && !name.ends_with("-shm") && !name.ends_with("(deleted)"))
        .then(|| name.to_owned())
}

fn replace(path: PathBuf, content: impl AsRef<[u8]>) {
    fs::write(disk().join("next"), content).unwrap();
    fs::rename(disk().join("next"), path).unwrap();
}

fn fails(call: &str, name: &str, errno: c_int) -> bool {
    let Ok(fault) = fs::read_to_string(disk().join("fault")) else { return false };
    let [calls, part, passes, failures] = fault.split(' ').collect::<Vec<_>>()[..] else { return false };
    let (passes, failures): (u64, u64) = (passes.parse().unwrap(), failures.parse().unwrap());
    if !calls.contains(call) || !name.contains(part) || failures == 0 {
        return false;
    }
    let is_due = passes == 0;
    replace(
        disk().join("fault"),
        format!("{calls} {part} {} {}", passes.saturating_sub(1), failures - u64::from(is_due)),
    );
    // SAFETY: this is the thread's own errno.
    unsafe { *__errno_location() = errno };
    is_due
}

fn write_fails(file: c_int) -> bool {
    watched(file).is_some_and(|name| {
        let _guard = ONE_AT_A_TIME.lock();
        fails("write", &name, ENOSPC)
    })
}

/// `F` must be the type of the C function `name`.
unsafe fn next<F>(name: &CStr) -> F {
    unsafe { std::mem::transmute_copy(&dlsym(RTLD_NEXT, name.as_ptr())) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn write(file: c_int, bytes: *const c_void, count: usize) -> isize {
    type Write = unsafe extern "C" fn(c_int, *const c_void, usize) -> isize;
    if write_fails(file) { -1 } else { unsafe { next::<Write>(c"write")(file, bytes, count) } }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pwrite64(file: c_int, bytes: *const c_void, count: usize, at: i64) -> isize {
    type Write = unsafe extern "C" fn(c_int, *const c_void, usize, i64) -> isize;
    if write_fails(file) { -1 } else { unsafe { next::<Write>(c"pwrite64")(file, bytes, count, at) } }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pwrite(file: c_int, bytes: *const c_void, count: usize, at: i64) -> isize {
    unsafe { pwrite64(file, bytes, count, at) }
}

#[unsafe(no_mangle)]
extern "C" fn fsync(file: c_int) -> c_int {
    let Some(name) = watched(file) else { return 0 };
    let _guard = ONE_AT_A_TIME.lock();
    if fails("sync", &name, EIO) {
        return -1;
    }
    if fs::read_to_string(disk().join("deaf")).is_ok_and(|part| name.ends_with(&part)) {
        return 0;
    }
    let path = disk().with_file_name(&name);
    let content = match fs::read_dir(&path) {
        Ok(entries) => entries
            .flat_map(|entry| format!("{}\n", entry.unwrap().file_name().display()).into_bytes())
            .collect(),
        Err(_) => content(file),
    };
    replace(disk().join("synced").join(name.replace('/', "%")), content);
    0
}

/// Closing a second handle on the catalog would release SQLite's locks, so it is read through its own.
fn content(file: c_int) -> Vec<u8> {
    use std::os::fd::FromRawFd;
    use std::os::unix::fs::FileExt;
    // SAFETY: the caller has it open, and it is not closed here.
    let open = std::mem::ManuallyDrop::new(unsafe { fs::File::from_raw_fd(file) });
    let mut bytes = vec![0; open.metadata().unwrap().len() as usize];
    match open.read_exact_at(&mut bytes, 0) {
        Ok(()) => bytes,
        Err(_) => fs::read(format!("/proc/self/fd/{file}")).unwrap(),
    }
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(file: c_int) -> c_int {
    fsync(file)
}
