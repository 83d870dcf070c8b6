//! Keeps the resident size close to what is allocated, once that is near the limit. Nothing here may allocate.
//!
//! mimalloc keeps freed memory for some seconds, and asks for huge pages, which are resident in full from their first use.
//! Both make it faster, so they are given up only when memory is short.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use mimalloc::sys::{mi_option_get, mi_option_purge_delay, mi_option_set};
use quayside_watch::backstop;

/// The resident size is looked at each time that this much has been allocated.
const STEP: usize = 4 << 20;
/// About what huge pages add. They are used only while the resident size is below half of what this leaves.
const HUGE_PAGE_WASTE: usize = 256 << 20;

static GROWTH: AtomicUsize = AtomicUsize::new(0);
static AVOIDS_HUGE_PAGES: AtomicBool = AtomicBool::new(false);
static PURGES_AT_ONCE: AtomicBool = AtomicBool::new(false);
/// The milliseconds for which mimalloc keeps freed memory otherwise.
static PURGE_DELAY: OnceLock<libc::c_long> = OnceLock::new();
/// Linux's count of the process's pages.
static PAGES: OnceLock<Option<File>> = OnceLock::new();

pub(super) fn start() {
    _ = PAGES.set(File::open("/proc/self/statm").ok());
    trim(STEP);
}

/// Follows an allocation of `growth` bytes, which have not been touched yet.
#[cold]
pub(super) fn trim(growth: usize) {
    if GROWTH.fetch_add(growth, Relaxed) + growth < STEP {
        return;
    }
    GROWTH.store(0, Relaxed);
    let (Some(resident), Some(ceiling)) = (resident_heap(), backstop::ceiling()) else { return };
    let is_tight = resident + growth > ceiling.saturating_sub(HUGE_PAGE_WASTE) / 2;
    if AVOIDS_HUGE_PAGES.swap(is_tight, Relaxed) != is_tight {
        // SAFETY: it takes and returns plain numbers.
        unsafe {
            libc::prctl(libc::PR_SET_THP_DISABLE, libc::c_ulong::from(is_tight), 0_usize, 0_usize, 0_usize)
        };
    }
    let is_full = resident + growth > ceiling - backstop::MARGIN;
    if PURGES_AT_ONCE.swap(is_full, Relaxed) != is_full {
        // SAFETY: they take and return plain numbers.
        unsafe {
            let usual = *PURGE_DELAY.get_or_init(|| mi_option_get(mi_option_purge_delay));
            mi_option_set(mi_option_purge_delay, if is_full { 0 } else { usual });
        }
        if is_full {
            mimalloc::collect(true);
        }
    }
}

fn resident_heap() -> Option<usize> {
    let mut text = [0; 128];
    let length = PAGES.get()?.as_ref()?.read_at(&mut text, 0).ok()?;
    let mut pages =
        std::str::from_utf8(&text[..length]).ok()?.split(' ').map(|count| count.parse::<usize>().ok());
    let (resident, in_files) = (pages.nth(1)??, pages.next()??);
    // SAFETY: it takes and returns plain numbers.
    Some(resident.saturating_sub(in_files) * unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize)
}
