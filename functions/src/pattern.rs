//! Regular expressions and LIKE patterns whose searches can be stopped.
//!
//! A search may take the pattern's width times the text's length in steps, and the library's cannot be interrupted.
//! So where that product is large, the library's automaton is fed from here, a byte at a time.

use std::cell::OnceCell;
use std::ops::Range;

use quayside_types::{Error, Result, bail, error};
use regex_automata::hybrid::dfa::DFA;
use regex_automata::util::captures::Captures;
use regex_automata::{Anchored, Input, hybrid, meta};
use regex_syntax::hir::{Hir, HirKind};

use crate::limits;

/// The most steps that are left to the library.
const MAX_STEPS: usize = 1 << 25;
const STEPS_BETWEEN_CHECKS: usize = 1 << 16;

pub(crate) struct Pattern {
    source: String,
    regex: meta::Regex,
    width: usize,
    automata: OnceCell<Result<hybrid::regex::Regex>>,
}

/// In how many of its places a search may be at once.
fn width_of(pattern: &Hir) -> usize {
    match pattern.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Repetition(repeated) => {
            width_of(&repeated.sub).saturating_mul(repeated.max.unwrap_or(repeated.min).max(1) as usize)
        }
        other => other.subs().iter().map(width_of).fold(1, usize::saturating_add),
    }
}

/// The width of a pattern that another library will compile, and refuse if it is malformed.
pub(crate) fn width(pattern: &str) -> usize {
    regex_syntax::parse(pattern).map_or(0, |parsed| width_of(&parsed))
}

fn too_long(cause: impl std::fmt::Display) -> Error {
    error!(Limit, "the text is too long for this pattern: {cause}")
}

impl Pattern {
    pub(crate) fn new(source: &str) -> Result<Self> {
        // Its tree has a node for each character.
        limits::spend(source.len(), source.len().saturating_mul(256))?;
        let parsed = regex_syntax::parse(source).map_err(|cause| error!(Invalid, "{cause}"))?;
        let regex = meta::Builder::new().build_from_hir(&parsed);
        Ok(Self {
            source: source.to_owned(),
            regex: regex.map_err(|_| error!(Limit, "the pattern is too large"))?,
            width: width_of(&parsed),
            automata: OnceCell::new(),
        })
    }

    fn is_quick(&self, bytes: usize) -> bool {
        self.width.saturating_mul(bytes) <= MAX_STEPS
    }

    pub(crate) fn is_match(&self, text: &str) -> Result<bool> {
        if self.is_quick(text.len()) {
            Ok(self.regex.is_match(text))
        } else {
            Ok(self.walk(text, 0)?.is_some())
        }
    }

    /// The matches, which do not overlap.
    pub(crate) fn find_all<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Result<Range<usize>>> {
        self.each(text, move |from| {
            let found = match self.is_quick(text.len() - from) {
                true => self.regex.search(&Input::new(text).range(from..)).map(|found| found.range()),
                false => self.walk(text, from)?,
            };
            Ok(found.map(|range| (range.clone(), range)))
        })
    }

    /// The same, each with its groups.
    pub(crate) fn capture_all<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Result<Captures>> {
        self.each(text, move |from| {
            let mut input = Input::new(text).range(from..);
            if !self.is_quick(text.len() - from) {
                let Some(range) = self.walk(text, from)? else { return Ok(None) };
                if !self.is_quick(range.len()) {
                    return Err(too_long(format_args!("a match has {} bytes", range.len())));
                }
                input = input.range(range).anchored(Anchored::Yes);
            }
            let mut groups = self.regex.create_captures();
            self.regex.search_captures(&input, &mut groups);
            Ok(groups.get_match().map(|found| (found.range(), groups)))
        })
    }

    /// `search` gives the first match from a place on. An empty one right after another does not count.
    fn each<T>(
        &self,
        text: &str,
        search: impl Fn(usize) -> Result<Option<(Range<usize>, T)>>,
    ) -> impl Iterator<Item = Result<T>> {
        let (mut from, mut last_end, steps) = (0, None, self.width.saturating_mul(text.len()));
        let mut next = move || {
            while from <= text.len() {
                if steps > STEPS_BETWEEN_CHECKS {
                    limits::spend(text.len(), 0)?;
                }
                let Some((range, found)) = search(from)? else { break };
                let following = text[range.end..].chars().next().map_or(1, char::len_utf8);
                from = range.end + if range.is_empty() { following } else { 0 };
                if last_end.replace(range.end) != Some(range.end) {
                    return Ok(Some(found));
                }
            }
            Ok(None)
        };
        std::iter::from_fn(move || next().transpose())
    }

    /// Walks forward to the end of the first match, and back to its start.
    fn walk(&self, text: &str, from: usize) -> Result<Option<Range<usize>>> {
        let build = || {
            let config = DFA::config().skip_cache_capacity_check(true).unicode_word_boundary(true);
            hybrid::regex::Builder::new().dfa(config).build(&self.source).map_err(too_long)
        };
        let automata = self.automata.get_or_init(build).as_ref().map_err(Error::clone)?;
        let bytes = text.as_bytes();
        let (before, after) =
            (|at: usize| at.checked_sub(1).map(|at| bytes[at]), |at| bytes.get(at).copied());
        let forward = (from..=bytes.len()).map(|at| (at, after(at)));
        let Some(end) = self.last_match(automata.forward(), before(from), Anchored::No, forward)? else {
            return Ok(None);
        };
        let backward = (from..=end).rev().map(|at| (at, before(at)));
        Ok(self.last_match(automata.reverse(), after(end), Anchored::Yes, backward)?.map(|start| start..end))
    }

    /// `places` come with the byte that is read next, which is what shows a match to have ended there.
    fn last_match(
        &self,
        automaton: &DFA,
        behind: Option<u8>,
        anchored: Anchored,
        places: impl Iterator<Item = (usize, Option<u8>)>,
    ) -> Result<Option<usize>> {
        let start = regex_automata::util::start::Config::new().look_behind(behind).anchored(anchored);
        let (mut cache, mut last, mut unchecked) = (automaton.create_cache(), None, 0);
        let mut state = automaton.start_state(&mut cache, &start).map_err(too_long)?;
        for (at, byte) in places {
            unchecked += self.width;
            if unchecked > STEPS_BETWEEN_CHECKS {
                unchecked = limits::spend(usize::MAX, 0).map(|()| 0)?;
            }
            let next = match byte {
                Some(byte) => automaton.next_state(&mut cache, state, byte),
                None => automaton.next_eoi_state(&mut cache, state),
            };
            state = next.map_err(too_long)?;
            if state.is_match() {
                last = Some(at);
            } else if state.is_dead() {
                break;
            } else if state.is_quit() {
                bail!(Limit, r"the text is too long for \b outside ASCII: write (?-u:\b)");
            }
        }
        Ok(last)
    }
}

/// SQL's LIKE, in which a backslash escapes the next character.
pub(crate) fn is_like(text: &str, pattern: &str) -> Result<bool> {
    // What was left of both after the latest `%`.
    let mut retry = None;
    let (mut text, mut pattern, mut steps) = (text.chars(), pattern.chars(), 0_usize);
    loop {
        steps += 1;
        if steps.is_multiple_of(STEPS_BETWEEN_CHECKS) {
            limits::spend(steps, 0)?;
        }
        let fits = match pattern.next() {
            Some('%') => {
                retry = Some((text.clone(), pattern.clone()));
                continue;
            }
            Some('_') => text.next().is_some(),
            Some('\\') => text.next() == pattern.next().or(Some('\\')),
            None if text.as_str().is_empty() => return Ok(true),
            None => false,
            wanted => text.next() == wanted,
        };
        if !fits {
            match &mut retry {
                Some((rest, after)) if !rest.as_str().is_empty() => {
                    rest.next();
                    (text, pattern) = (rest.clone(), after.clone());
                }
                _ => return Ok(false),
            }
        }
    }
}
