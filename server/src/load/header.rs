//! A CSV file's first line: whether it is a header, and the names that its cells give to columns.

use quayside::{MAX_NAME_BYTES, Properties, Result};
use quayside_tvf::{File, ReadOptions, Survey};
use quayside_types::{bail, excerpt};

use super::layout::separator_in;
use crate::names;

const SAMPLED_ROWS: usize = 1000;
/// With fewer rows below it, a line may be like them by chance.
const FEWEST_ROWS: usize = 5;
/// A name that is cut leaves room for the number that tells it from another.
const SUFFIX_BYTES: usize = 6;
const YEARS: std::ops::Range<i64> = 1500..2200;
/// Above a column of numbers, such a word is a missing value and no heading.
const NULL_WORDS: [&str; 12] = ["", "na", "n/a", "#n/a", "nan", "inf", "-inf", "null", "none", "-", "?", "."];

pub(super) struct Header {
    pub(super) cells: Vec<String>,
    /// One for each cell, fit for a column.
    pub(super) names: Vec<String>,
    /// Why the line may not be the header, and what to do.
    pub(super) doubt: Option<String>,
    /// Whether it is so like the lines below it that it must be a row.
    pub(super) is_row: bool,
}

/// What a cell looks like to a person, whatever type would keep it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Look {
    Missing,
    /// Such as `-7`, `02134`, `1e-05` or `$1,200.50`.
    Number,
    /// Numbers with marks between them: a date, a time, a range or an address.
    Numbers,
    Words,
}

fn look(cell: &str) -> Look {
    let bare = cell.trim_start_matches(['+', '-', '.', '$', '€', '£']).trim_end_matches('%');
    if NULL_WORDS.iter().any(|word| word.eq_ignore_ascii_case(cell)) {
        Look::Missing
    } else if !bare.starts_with(|first: char| first.is_ascii_digit()) {
        Look::Words
    } else if bare.replace(',', "").parse::<f64>().is_ok() {
        Look::Number
    } else {
        let digits = ["AM", "PM", "UTC"].iter().fold(bare, |rest, word| rest.trim_end_matches(word));
        let is_numeric = digits.chars().all(|mark| mark.is_ascii_digit() || " +-.,:/TZ".contains(mark));
        if is_numeric { Look::Numbers } else { Look::Words }
    }
}

fn is_value(cell: &str) -> bool {
    matches!(look(cell), Look::Number | Look::Numbers)
}

impl Header {
    pub(super) async fn read(file: &File, read: &ReadOptions, given: &Properties) -> Result<Self> {
        let cells =
            Vec::from_iter(Survey::header(file, read).await?.iter().map(|cell| cell.trim().to_owned()));
        if cells.iter().any(|cell| cell.contains(char::REPLACEMENT_CHARACTER)) {
            bail!(
                Invalid,
                "the header is not UTF-8: name the file's encoding, as in -o encoding=windows-1252"
            );
        }
        if let ([only], None) = (&cells[..], given.get("column_separator"))
            && let Some(spelling) = separator_in(only)
        {
            bail!(Invalid, "the fields look separated by '{spelling}': add -o 'column_separator={spelling}'");
        }
        let is_vouched_for = ["format", "columns"].iter().any(|option| given.get(option).is_some());
        let (mut doubt, mut is_row) = (None, false);
        if !is_vouched_for && !cells.is_empty() {
            let rows = Survey::first_rows(file, read, cells.len(), SAMPLED_ROWS).await?;
            doubt = may_be_title(&cells, &rows).or_else(|| may_be_data(&cells, &rows));
            is_row = doubt.is_some() && is_like_rows(&cells, &rows);
        }
        Ok(Self { names: column_names(&cells), cells, doubt, is_row })
    }

    /// The position, the cell and the name of each field whose name is not its cell.
    pub(super) fn chosen_names(&self) -> impl Iterator<Item = (usize, &str, &str)> {
        let fields = (1..).zip(self.cells.iter().zip(&self.names));
        fields.filter(|(_, (cell, name))| cell != name).map(|(at, (cell, name))| (at, &**cell, &**name))
    }

    pub(super) fn is_unnamed(&self, field: &str) -> bool {
        self.chosen_names().any(|(_, cell, name)| cell.is_empty() && name == field)
    }
}

/// A blank is called `c` and its position, as in a table function.
fn column_names(cells: &[String]) -> Vec<String> {
    let tidy = |cell: &String| {
        let lines = cell.split(char::is_control).map(str::trim).filter(|line| !line.is_empty());
        let name = Vec::from_iter(lines).join(" ");
        let is_repeated = || cells.iter().filter(|other| other.eq_ignore_ascii_case(cell)).count() > 1;
        let room = MAX_NAME_BYTES - SUFFIX_BYTES;
        let fits = name.len() <= room || name.len() <= MAX_NAME_BYTES && !is_repeated();
        if fits { name } else { name[..name.floor_char_boundary(room)].trim_end().to_owned() }
    };
    let mut fields = Vec::from_iter(cells.iter().map(tidy).zip(1..));
    // A heading such as c3 keeps its name, even if the third field has none.
    fields.sort_by_key(|(name, _)| name.is_empty());
    let or_position =
        |(name, at): &(String, usize)| if name.is_empty() { format!("c{at}") } else { name.clone() };
    let distinct = names::distinct(fields.iter().map(or_position).collect());
    let mut named = Vec::from_iter(fields.iter().map(|(_, at)| at).zip(distinct));
    named.sort();
    named.into_iter().map(|(_, name)| name).collect()
}

/// A spreadsheet pads a title with blanks, and the real header is the first line that is fuller and all words.
fn may_be_title(cells: &[String], rows: &[Vec<String>]) -> Option<String> {
    let filled = |row: &[String]| row.iter().filter(|cell| !cell.is_empty()).count();
    // A data frame's index has no heading.
    let lacks_only_first = cells[1..].iter().all(|cell| !cell.is_empty());
    let fullest = rows.iter().map(|row| filled(row)).max().filter(|most| *most > filled(cells))?;
    let at = rows.iter().position(|row| filled(row) == fullest).filter(|_| !lacks_only_first)?;
    let is_all_words = |row: &Vec<String>| !row.iter().any(|cell| is_value(cell));
    let is_over_values = rows.get(at + 1).is_some_and(|next| !is_all_words(next));
    (is_all_words(&rows[at]) && (is_over_values || filled(cells) == 1)).then(|| {
        format!(
            "the first line has blanks, and '{}' below it looks like the header, so it may be a title: add \
             -o title_lines=N for the N lines above the header, or -o format=csv_with_names if it is the header",
            excerpt(rows[at].join(",").as_bytes(), 60)
        )
    })
}

/// A line is suspect if it has numbers or dates, or if half of its cells recur below it. It is a header all the same
/// if it is unlike the rows there.
fn may_be_data(cells: &[String], rows: &[Vec<String>]) -> Option<String> {
    let recurs = |(at, cell): &(usize, &String)| {
        // Files that were joined repeat their whole header.
        !cell.is_empty() && rows.iter().any(|row| row[*at] == **cell && row != cells)
    };
    let recurring = Vec::from_iter(cells.iter().enumerate().filter(recurs));
    let recurring = recurring.first().filter(|_| 2 * recurring.len() >= cells.len()).map(|(_, cell)| *cell);
    let suspect = cells.iter().find(|cell| is_value(cell)).or(recurring)?;
    let is_unlike = |(at, cell): (usize, &String)| {
        let below =
            Vec::from_iter(rows.iter().map(|row| look(&row[at])).filter(|look| *look != Look::Missing));
        !below.is_empty()
            && match look(cell) {
                Look::Words => !below.contains(&Look::Words),
                Look::Numbers => below.iter().all(|look| *look == Look::Number),
                Look::Number | Look::Missing => false,
            }
    };
    let is_header =
        cells.iter().enumerate().any(is_unlike) || is_series(cells) && !rows.iter().any(|row| is_series(row));
    (!is_header).then(|| {
        format!(
            "the first line has '{}', so it may be data: add -o format=csv if it is, or -o format=csv_with_names if it is the header",
            excerpt(suspect.as_bytes(), 60)
        )
    })
}

/// Whether each cell is a value that is spelt like some below it, or a word that recurs. Numbers that only rise or
/// fall may be the points of a scale.
fn is_like_rows(cells: &[String], rows: &[Vec<String>]) -> bool {
    let spelling = |cell: &str| (look(cell), cell.contains('.'));
    let is_like = |(at, cell): (usize, &String)| match look(cell) {
        Look::Missing => true,
        Look::Words => rows.iter().any(|row| row[at] == *cell),
        // Fields with spaces between them.
        Look::Numbers if cells.len() == 1 && cell.contains(' ') => false,
        _ => rows.iter().any(|row| spelling(&row[at]) == spelling(cell)),
    };
    let is_scale = |line: &[String]| {
        let numbers = Vec::from_iter(line.iter().filter_map(|cell| cell.parse::<f64>().ok()));
        numbers.len() >= 3 && (numbers.is_sorted_by(|a, b| a < b) || numbers.is_sorted_by(|a, b| a > b))
    };
    rows.len() >= FEWEST_ROWS
        && cells.iter().any(|cell| is_value(cell))
        && cells.iter().enumerate().all(is_like)
        && (!is_scale(cells) || 2 * rows.iter().filter(|row| is_scale(row)).count() > rows.len())
}

/// Whether a line's numbers are years in order, or count its fields from 0 as a data frame does.
fn is_series(cells: &[String]) -> bool {
    let values = cells.iter().filter(|cell| is_value(cell));
    let Ok(numbers) = values.map(|cell| cell.parse()).collect::<Result<Vec<i64>, _>>() else { return false };
    let is_in_order = numbers.is_sorted_by(|a, b| a < b) || numbers.is_sorted_by(|a, b| a > b);
    let are_years = is_in_order && numbers.iter().all(|number| YEARS.contains(number));
    let count = cells.iter().filter(|cell| !cell.is_empty()).count() as i64;
    numbers.len() >= 2 && (are_years || count >= 3 && numbers.iter().copied().eq(0..count))
}
