//! Path patterns: `*`, `**`, `?`, `[a-z]`, `{x,y}` and `{1..9}`.

use globset::{GlobBuilder, GlobSet};
use quayside_types::{Result, bail, error};

const MAX_NUMBERS: u64 = 10_000;
/// `hdfs dfs -put` adds this to a file's name until all of it is there.
const COPYING: &str = "._COPYING_";
/// Flume, rclone, WinSCP, browsers and others add one of these to a file's name until all of it is there.
const TEMPORARY_ENDINGS: [&str; 6] = [".tmp", ".part", ".partial", ".filepart", ".crdownload", ".inprogress"];

#[derive(Debug)]
pub(crate) struct Pattern {
    pub(crate) text: String,
    /// `None` if the text has no wildcard.
    glob: Option<GlobSet>,
    /// The leading folders that have no wildcard, with a final slash unless there are none.
    pub(crate) folder: String,
    /// The parts of the pattern that name something starting with `_` or `.`.
    hidden: GlobSet,
    /// What the first levels of folders below [`Self::folder`] must match.
    levels: Vec<GlobSet>,
}

impl Pattern {
    pub(crate) fn new(text: &str) -> Result<Self> {
        let invalid =
            |cause: globset::Error| error!(Invalid, "invalid path pattern '{text}': {}", cause.kind());
        let compile = |patterns: &[&str]| {
            let globs = patterns.iter().map(|pattern| {
                GlobBuilder::new(pattern).literal_separator(true).empty_alternates(true).build()
            });
            GlobSet::new(globs.collect::<Result<Vec<_>, _>>()?)
        };
        let Some(wildcard) = text.find(['*', '?', '[', '{']) else {
            return Ok(Self {
                text: text.to_owned(),
                glob: None,
                folder: String::new(),
                hidden: GlobSet::empty(),
                levels: Vec::new(),
            });
        };
        let (folder, rest) = text.split_at(text[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
        let expanded = expand_ranges(rest)
            .map_err(|error| error.about(format_args!("invalid path pattern '{text}'")))?;
        let names_hidden = |part: &&str| {
            part.starts_with(['_', '.'])
                || part.starts_with('{') && ["{_", "{.", ",_", ",."].iter().any(|start| part.contains(start))
        };
        let hidden: Vec<&str> = expanded.split('/').filter(names_hidden).collect();
        // From a `**`, or from braces that hold a slash and so do not compile in parts, any folder may match.
        let levels = expanded.split('/').take_while(|part| !part.contains("**"));
        Ok(Self {
            levels: levels.map_while(|part| compile(&[part]).ok()).collect(),
            text: text.to_owned(),
            glob: Some(compile(&[&expanded]).map_err(invalid)?),
            folder: folder.to_owned(),
            hidden: compile(&hidden).map_err(invalid)?,
        })
    }

    /// Every file below a folder, whose name may hold any character.
    pub(crate) fn below(folder: &str) -> Result<Self> {
        let folder = Some(folder.trim_end_matches('/')).filter(|name| !name.is_empty());
        let folder = folder.map_or(String::new(), |name| format!("{name}/"));
        // As in Spark, a partition is no hidden folder, whatever its column's name starts with.
        Ok(Self {
            text: format!("{folder}**"),
            folder,
            hidden: Self::new("_*=*")?.hidden,
            ..Self::new("**")?
        })
    }

    pub(crate) fn is_literal(&self) -> bool {
        self.glob.is_none()
    }

    /// How many levels below [`Self::folder`] a match can lie.
    pub(crate) fn depth(&self) -> usize {
        let rest = &self.text[self.folder.len()..];
        if rest.contains("**") { usize::MAX } else { rest.matches('/').count() + 1 }
    }

    fn is_hidden(&self, name: &str) -> bool {
        name.starts_with(['_', '.']) && !self.hidden.is_match(name)
    }

    /// Like Hadoop's, wildcards pass over `_SUCCESS`, `.crc` files, `_temporary` folders and unfinished copies.
    pub(crate) fn matches(&self, path: &str) -> bool {
        let (Some(glob), Some(rest)) = (&self.glob, path.strip_prefix(&self.folder)) else { return false };
        glob.is_match(rest)
            && !rest.split('/').any(|name| self.is_hidden(name))
            && (!path.ends_with(COPYING) || self.text.ends_with(COPYING))
    }

    /// Whether a match can lie in a folder. One that cannot is never opened, so it need not be readable.
    pub(crate) fn may_match_in(&self, folder: &str) -> bool {
        let Some(rest) = folder.strip_prefix(&self.folder) else { return false };
        let names = rest.split('/');
        names.clone().count() < self.depth()
            && !names.clone().any(|name| self.is_hidden(name))
            && names.zip(&self.levels).all(|(name, level)| level.is_match(name))
    }

    /// Whether a file's name says that it will be renamed, and the pattern does not ask for such names.
    pub(crate) fn is_temporary(&self, path: &str) -> bool {
        let name = self.text.rsplit('/').next().unwrap_or_default();
        TEMPORARY_ENDINGS.iter().any(|ending| path.ends_with(ending) && !name.contains(ending))
    }
}

/// Rewrites `{08..10}` as `{8,08,9,09,10}`, which globset understands.
fn expand_ranges(pattern: &str) -> Result<String> {
    let (mut expanded, mut rest, mut budget) = (String::new(), pattern, MAX_NUMBERS);
    while let Some((before, after)) = rest.split_once('{') {
        let Some((inside, after)) = after.split_once('}').filter(|(inside, _)| !inside.contains('{')) else {
            bail!(Invalid, "braces must be closed, and cannot be nested");
        };
        let mut choices = Vec::new();
        for part in inside.split(',') {
            let Some((from, to)) = part.split_once("..") else {
                choices.push(part.to_owned());
                continue;
            };
            let (Ok(first), Ok(last)) = (from.parse::<u64>(), to.parse::<u64>()) else {
                bail!(Invalid, "'{part}' is not a range of whole numbers");
            };
            let Some(left) = budget.checked_sub(first.abs_diff(last).saturating_add(1)) else {
                bail!(Limit, "ranges may hold {MAX_NUMBERS} numbers in all");
            };
            budget = left;
            let width = [from, to]
                .iter()
                .filter(|end| end.starts_with('0'))
                .map(|end| end.len().min(20))
                .max()
                .unwrap_or(0);
            for number in first.min(last)..=first.max(last) {
                let (plain, padded) = (number.to_string(), format!("{number:0width$}"));
                choices.extend((padded != plain).then_some(padded).into_iter().chain([plain]));
            }
        }
        expanded.push_str(&format!("{before}{{{}}}", choices.join(",")));
        rest = after;
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_choose_the_right_paths() {
        for (pattern, path, expected) in [
            ("a/*.csv", "a/x.csv", true),
            ("a/*.csv", "a/b/x.csv", false),
            ("a/**/*.csv", "a/b/c/x.csv", true),
            ("a/**/*.csv", "a/_temporary/x.csv", false),
            ("_a/*", "_a/x", true),
            ("a/*", "a/.x.crc", false),
            ("a/*", "a/x.csv._COPYING_", false),
            ("a/*._COPYING_", "a/x.csv._COPYING_", true),
            ("a/_*", "a/_SUCCESS", true),
            ("d={08..10}/x", "d=08/x", true),
            ("d={08..10}/x", "d=9/x", true),
            ("d={08..10}/x", "d=11/x", false),
            ("p-{00000..09999}", "p-00042", true),
        ] {
            assert_eq!(Pattern::new(pattern).unwrap().matches(path), expected, "{pattern} against {path}");
        }
    }

    #[test]
    fn only_folders_that_can_hold_a_match_are_entered() {
        for (pattern, folder, expected) in [
            ("a/*.csv", "a/b", false),
            ("a/d=*/*", "a/d=1", true),
            ("a/d=*/*", "a/lost+found", false),
            ("a/d=*/*", "a/d=1/deeper", false),
            ("a/d=*/**/x", "a/d=1/b/c", true),
            ("a/**/x", "a/b/_temporary", false),
            ("a/*/_meta/x", "a/b/_meta", true),
            ("a/{b/c,d}/x", "a/b/c", true),
            ("a/{b/c,d}/x", "a/d", true),
        ] {
            assert_eq!(
                Pattern::new(pattern).unwrap().may_match_in(folder),
                expected,
                "{pattern} in {folder}"
            );
        }
    }

    #[test]
    fn bad_braces_are_refused() {
        for (pattern, cause) in
            [("{a..c}", "'a..c'"), ("{1,{2}}", "nested"), ("{1", "closed"), ("{0..99999999}", "10000")]
        {
            assert!(Pattern::new(pattern).unwrap_err().to_string().contains(cause), "{pattern}");
        }
    }
}
