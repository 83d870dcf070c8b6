//! The members that many documents have, which a segment stores as columns of their own.

use std::collections::BTreeMap;

use arrow::array::{Array, StringArray, StringBuilder};
use jiter::{Jiter, Peek};

/// The names that lead from a document down to one of its members.
pub type Names = Vec<String>;

const SAMPLE_ROWS: usize = 256;
const MAX_MEMBERS: usize = 64;
const MAX_NAMES: usize = 4;
/// A member is stored twice, so one that is longer on average is not worth it.
const MAX_AVERAGE_BYTES: usize = 24;

/// The short members that at least a tenth of the documents have, judging by a sample. None of them is an object there.
pub fn common_members(documents: &StringArray) -> Vec<Names> {
    let (mut seen, mut sampled) = (BTreeMap::<Names, (usize, usize)>::new(), 0);
    for document in documents.iter().step_by(documents.len().div_ceil(SAMPLE_ROWS).max(1)).flatten() {
        sampled += 1;
        count_members(&mut Jiter::new(document.as_bytes()), &mut Vec::new(), &mut seen);
    }
    let is_worthwhile =
        |(count, bytes): (usize, usize)| count * 10 >= sampled && bytes <= count * MAX_AVERAGE_BYTES;
    let mut common = Vec::from_iter(seen.into_iter().filter(|(_, sizes)| is_worthwhile(*sizes)));
    common.sort_by_key(|(_, (count, _))| std::cmp::Reverse(*count));
    common.into_iter().take(MAX_MEMBERS).map(|(names, _)| names).collect()
}

fn count_members(
    reader: &mut Jiter,
    names: &mut Names,
    seen: &mut BTreeMap<Names, (usize, usize)>,
) -> Option<()> {
    let mut next = reader.next_object().ok()?;
    while let Some(name) = next {
        // Documents whose names are data, such as ids, have no end of them.
        (seen.len() < 64 * MAX_MEMBERS).then_some(())?;
        names.push(name.to_owned());
        let (peek, start) = (reader.peek().ok()?, reader.current_index());
        if peek == Peek::Object && names.len() < MAX_NAMES {
            count_members(reader, names, seen)?;
        } else {
            reader.known_skip(peek).ok()?;
            let (count, bytes) = seen.entry(names.clone()).or_default();
            (*count, *bytes) = (*count + 1, *bytes + reader.current_index() - start);
        }
        names.pop();
        next = reader.next_key().ok()?;
    }
    Some(())
}

/// A name on the way to some members.
#[derive(Default)]
struct Branch<'a> {
    name: &'a str,
    /// Which of the members it is itself.
    member: Option<usize>,
    below: Vec<Branch<'a>>,
    /// The last row that had it. Of two members with one name, the first counts.
    row: Option<usize>,
}

impl Branch<'_> {
    /// Reads the value that `reader` is at.
    fn read<'d>(
        &mut self,
        reader: &mut Jiter,
        document: &'d str,
        row: usize,
        found: &mut [Option<&'d str>],
    ) -> Option<()> {
        let (peek, start) = (reader.peek().ok()?, reader.current_index());
        if peek == Peek::Object && !self.below.is_empty() {
            let (mut next, mut expected) = (reader.known_object().ok()?, 0);
            while let Some(name) = next {
                let at = match self.below.get(expected) {
                    Some(branch) if branch.name == name => Some(expected),
                    _ => self.below.binary_search_by_key(&name, |branch| branch.name).ok(),
                };
                expected = at.map_or(expected, |at| at + 1);
                match at.map(|at| &mut self.below[at]).filter(|branch| branch.row != Some(row)) {
                    Some(branch) => branch.read(reader, document, row, found)?,
                    None => reader.next_skip().ok()?,
                }
                next = reader.next_key().ok()?;
            }
        } else {
            reader.known_skip(peek).ok()?;
        }
        self.row = Some(row);
        if let Some(member) = self.member.filter(|_| peek != Peek::Null) {
            found[member] = document.get(start..reader.current_index());
        }
        Some(())
    }
}

/// Each member's documents, as [`member`](super::member) would give them name by name, in one pass.
pub fn split_members(documents: &StringArray, members: &[Names]) -> Vec<StringArray> {
    let mut root = Branch::default();
    for (member, names) in members.iter().enumerate() {
        let mut branch = &mut root;
        for name in names {
            let place = branch.below.binary_search_by_key(&name.as_str(), |branch| branch.name);
            let at = place.unwrap_or_else(|at| {
                branch.below.insert(at, Branch { name, ..Branch::default() });
                at
            });
            branch = &mut branch.below[at];
        }
        branch.member = Some(member);
    }
    let mut columns =
        Vec::from_iter(members.iter().map(|_| StringBuilder::with_capacity(documents.len(), 0)));
    let mut found = vec![None; members.len()];
    for (row, document) in documents.iter().enumerate() {
        if let Some(document) = document {
            root.read(&mut Jiter::new(document.as_bytes()), document, row, &mut found);
        }
        columns.iter_mut().zip(&mut found).for_each(|(column, found)| column.append_option(found.take()));
    }
    columns.iter_mut().map(StringBuilder::finish).collect()
}
