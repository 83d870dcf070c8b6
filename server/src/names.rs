//! Tells apart columns that have the same name.

use std::collections::{HashMap, HashSet};

/// The second `a` becomes `a_2`, or the next such name that is free. Case does not count.
pub(crate) fn distinct(mut names: Vec<String>) -> Vec<String> {
    let mut taken: HashSet<String> = names.iter().map(|name| name.to_lowercase()).collect();
    let mut counts = HashMap::<String, usize>::new();
    for name in &mut names {
        let count = counts.entry(name.to_lowercase()).or_default();
        *count += 1;
        if *count > 1 {
            while !taken.insert(format!("{name}_{count}").to_lowercase()) {
                *count += 1;
            }
            *name = format!("{name}_{count}");
        }
    }
    names
}
