//! A path pattern, and on the next line a path.
#![no_main]

#[allow(dead_code)]
#[path = "../../tvf/src/pattern.rs"]
mod pattern;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (text, path) = text.split_once('\n').unwrap_or((text, "a/b"));
    if let Ok(pattern) = pattern::Pattern::new(text) {
        assert!(!pattern.matches(path) || path.starts_with(&pattern.folder) && pattern.depth() > 0);
    }
});
