//! mimalloc, counted for the [backstop](quayside_watch::backstop).

#[cfg(target_os = "linux")]
mod resident;

use std::alloc::{GlobalAlloc, Layout};

use mimalloc::MiMalloc;
use quayside_watch::{backstop, count};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

pub(crate) fn limit_to(mem_limit: u64) {
    backstop::arm(mem_limit);
    #[cfg(target_os = "linux")]
    resident::start();
}

#[inline]
fn note(change: isize) {
    let _growth = count(change);
    #[cfg(target_os = "linux")]
    _growth.into_iter().for_each(resident::trim);
}

/// A caller that can do without the memory goes on after a failure, which must then leave no count.
#[inline]
fn counted(change: usize, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
    let block = allocate();
    if !block.is_null() {
        note(change as isize);
    }
    block
}

// SAFETY: every call goes to mimalloc as it came, and the counting neither allocates nor unwinds.
unsafe impl GlobalAlloc for Counting {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        counted(layout.size(), || unsafe { MiMalloc.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        counted(layout.size(), || unsafe { MiMalloc.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        note(-(layout.size() as isize));
        unsafe { MiMalloc.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        counted(size.wrapping_sub(layout.size()), || unsafe { MiMalloc.realloc(block, layout, size) })
    }
}
