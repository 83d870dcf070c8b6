//! Parquet, ORC, Arrow and Avro. A library's panic fails one load and is let pass. What would end the process is not.
#![no_main]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::{Arc, LazyLock};

use futures::StreamExt;
use quayside_tvf::{Field, File, ReadOptions, Reader, infer_fields};
use quayside_types::{Zone, parse};
use tokio::runtime::Runtime;

/// The limit on values, at the widest type's size.
const MAX_ALLOCATION: usize = 8 << 30;

struct Capped;

// SAFETY: the system's allocator does the work, and a null pointer is a lawful refusal.
unsafe impl GlobalAlloc for Capped {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > MAX_ALLOCATION { std::ptr::null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if layout.size() > MAX_ALLOCATION {
            std::ptr::null_mut()
        } else {
            unsafe { System.alloc_zeroed(layout) }
        }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Capped = Capped;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    std::panic::set_hook(Box::new(|panic| {
        if panic.location().is_some_and(|at| at.file().contains("tvf/src")) {
            eprintln!("{panic}");
            std::process::abort();
        }
    }));
    tokio::runtime::Builder::new_current_thread().build().unwrap()
});

async fn read(format: &str, file: File) -> Option<()> {
    let options = ReadOptions::take(&mut [("format", format)].into_iter().collect()).unwrap();
    let fields = infer_fields(std::slice::from_ref(&file), &options).await.ok()?;
    let fields = fields.into_iter().map(|(name, of)| Field { name, column_type: Some(of), default: None });
    let reader = Arc::new(Reader::new(options, fields.collect(), parse::Options::cast(Zone::UTC)));
    let mut pieces = reader.read_spooled(file).take(3);
    while let Some(piece) = pieces.next().await {
        let decoded = piece.ok()?.decode().ok()?;
        assert!(decoded.columns.iter().flatten().all(|column| column.len() == decoded.rows));
    }
    Some(())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let format = match input {
        [b'P', ..] => "parquet",
        [b'O', b'b', ..] => "avro",
        [b'O', ..] => "orc",
        _ => "arrow",
    };
    let spool = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&spool, input).unwrap();
    RUNTIME.block_on(async { read(format, File::spooled(spool.path()).await.unwrap()).await });
});
