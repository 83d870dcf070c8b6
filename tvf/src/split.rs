//! Shares files out by bytes.

use std::ops::Range;

use crate::{File, ReadOptions};

/// The lines that start in `range`, or the row groups or stripes whose middle lies in it.
#[derive(Clone, Debug)]
pub struct Split {
    pub file: File,
    pub range: Range<u64>,
}

impl Split {
    pub fn whole(file: File) -> Self {
        Self { range: 0..file.size(), file }
    }

    pub fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }

    pub(crate) fn owns(&self, start: u64, length: u64) -> bool {
        self.range.contains(&start.saturating_add(length / 2).min(self.file.size().saturating_sub(1)))
    }
}

impl std::fmt::Display for Split {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.file.fmt(f)?;
        if self.bytes() < self.file.size() {
            write!(f, "[{}..{}]", self.range.start, self.range.end)
        } else {
            Ok(())
        }
    }
}

/// Cuts the files into at most `count` shares of about equal size.
///
/// Shares are consecutive stretches of the files laid end to end. So the rows of a later share come
/// later in the input, and the last row for a key is the same however many shares there are.
pub fn split(files: &[File], options: &ReadOptions, count: usize) -> Vec<Vec<Split>> {
    let count = count.max(1) as u64;
    let share = files.iter().map(File::size).sum::<u64>().div_ceil(count).max(1);
    let mut shares = vec![Vec::new(); count as usize];
    let mut offset = 0;
    for file in files.iter().filter(|file| file.size() > 0) {
        let end = offset + file.size();
        // A cut close to either end of a file would cost a request for little balance.
        let worthwhile =
            |cut: &u64| options.can_split(file.path()) && (cut - offset).min(end - cut) > share / 10;
        let cuts = (offset / share + 1..end.div_ceil(share)).map(|index| index * share).filter(worthwhile);
        let mut start = offset;
        for stop in cuts.chain([end]) {
            let split = Split { file: file.clone(), range: start - offset..stop - offset };
            shares[(start.midpoint(stop) / share) as usize].push(split);
            start = stop;
        }
        offset = end;
    }
    shares.retain(|splits| !splits.is_empty());
    shares
}
