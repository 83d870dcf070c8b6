//! What Tab offers: commands, keywords, functions, and the names that the catalog has at that moment.

use std::time::Duration;

use quayside_sql::{quote_name, quote_text};
use rustyline::completion::{FilenameCompleter, Pair};
use tokio::runtime::Handle;

use super::link::Observer;
use super::{Link, commands};

/// The prompt is frozen while it waits for names.
const PATIENCE: Duration = Duration::from_secs(2);
const KEYWORDS: &str = "ADD ADMIN AGGREGATE ALL ALTER AND AS ASC BACKENDS BACKUP BEGIN BETWEEN BIGINT BOOLEAN BUCKETS BY \
    CANCEL CASE COLUMN COLUMNS COMMIT COMPACT CREATE CROSS DATABASE DATABASES DATE DATETIME DECIMAL DEFAULT DELETE DESC \
    DESCRIBE DISTINCT DISTRIBUTED DOUBLE DROP DUPLICATE ELSE END EXCEPT EXISTS EXPLAIN EXPORT FALSE FROM FULL GRANT GROUP \
    HASH HAVING IDENTIFIED IN INFILE INNER INSERT INT INTERSECT INTERVAL INTO IS JOB JOIN JSON KEY KILL LABEL LEFT LIKE \
    LIMIT LOAD MATERIALIZED MODIFY NOT NULL OFFSET ON OR ORDER OUTFILE OVER OVERWRITE PARTITION PARTITIONS PAUSE \
    PROCESSLIST PROPERTIES RANGE RECOVER REFRESH RENAME REPLACE REPLAY RESUME REVOKE RIGHT ROLLBACK ROUTINE SELECT SET SHOW \
    STRING TABLE TABLES THEN TRUE TRUNCATE UNION UNIQUE UPDATE USE USER USING VALUES VARCHAR VARIABLES VIEW WHEN WHERE WITH";
const BEFORE_TABLE: [&str; 9] =
    ["from", "join", "into", "table", "update", "desc", "describe", r"\d", r"\d+"];
const BEFORE_DATABASE: [&str; 3] = ["use", "database", r"\c"];

pub(super) struct Completion {
    observer: Observer,
    database: String,
}

fn is_plain(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Takes the name that ends `text`, whose backquotes may be closed or not. Gives what precedes it, and the name.
fn split_last_name(text: &str) -> (&str, &str) {
    let start = match text.strip_suffix('`') {
        _ if text.matches('`').count() % 2 == 1 => text.rfind('`'),
        Some(inside) => inside.rfind('`'),
        None => None,
    };
    let (before, name) = text.split_at(start.unwrap_or_else(|| text.trim_end_matches(is_plain).len()));
    (before, name.trim_matches('`'))
}

fn pair(display: &str, replacement: String) -> Pair {
    Pair { display: display.to_owned(), replacement }
}

/// A name as it must be typed.
fn written(name: &str, is_quoted: bool) -> String {
    let is_bare = name.chars().all(is_plain)
        && !name.starts_with(|first: char| first.is_ascii_digit())
        && !KEYWORDS.split(' ').any(|word| word.eq_ignore_ascii_case(name));
    if is_bare && !is_quoted { name.to_owned() } else { quote_name(name) }
}

impl Completion {
    pub(super) fn new(link: &Link) -> Self {
        Self { observer: link.observer(), database: link.database().unwrap_or_default().to_owned() }
    }

    /// The first column of a query, or nothing if it fails.
    fn names(&self, query: String) -> Vec<String> {
        let observer = self.observer.clone();
        let rows = tokio::spawn(async move { tokio::time::timeout(PATIENCE, observer.query(query)).await });
        let Ok(Ok(Ok(rows))) = Handle::current().block_on(rows) else { return Vec::new() };
        rows.into_iter().filter_map(|row| row.into_iter().next()?).collect()
    }

    fn tables_in(&self, database: &str) -> Vec<String> {
        self.names(format!(
            "SELECT table_name FROM information_schema.tables WHERE table_schema = {}",
            quote_text(database)
        ))
    }

    /// The columns of every table that the text names.
    fn columns_for(&self, text: &str) -> Vec<String> {
        let words = text.split(|character| !is_plain(character)).chain(text.split('`').skip(1).step_by(2));
        let words =
            Vec::from_iter(words.filter(|word| !word.is_empty()).map(quote_text).take(1000)).join(", ");
        self.names(format!(
            "SELECT column_name FROM information_schema.columns \
             WHERE table_name IN ({words}) AND table_schema IN ({words}, {})",
            quote_text(&self.database)
        ))
    }

    /// Where the word at the cursor starts, and what it may become.
    pub(super) fn at(&self, text: &str, cursor: usize) -> rustyline::Result<(usize, Vec<Pair>)> {
        let (before, prefix) = split_last_name(&text[..cursor]);
        let previous = before.split_whitespace().next_back().unwrap_or_default().to_lowercase();
        if text.trim_start().starts_with(r"\i ") {
            return FilenameCompleter::new().complete_path(text, cursor);
        }
        let is_quoted = text[before.len()..cursor].starts_with('`');
        let named = |names: Vec<String>, ending: &str| {
            Vec::from_iter(names.iter().map(|name| pair(name, written(name, is_quoted) + ending)))
        };
        let word = |word: &str| pair(word, word.to_owned());
        let databases = || self.names("SHOW DATABASES".to_owned());
        let mut offers = match before.strip_suffix('.').map(split_last_name) {
            Some((_, qualifier)) => match self.tables_in(qualifier) {
                tables if tables.is_empty() => named(self.columns_for(text), ""),
                tables => named(tables, ""),
            },
            None if before.trim_start() == r"\" => commands::names().map(word).collect(),
            None if BEFORE_DATABASE.contains(&&*previous) => named(databases(), ""),
            None if BEFORE_TABLE.contains(&&*previous) => {
                [named(self.tables_in(&self.database), ""), named(databases(), ".")].concat()
            }
            None => {
                let mut offers = named(self.columns_for(text), "");
                if !prefix.is_empty() && !is_quoted {
                    let is_lower = prefix.starts_with(char::is_lowercase);
                    let keywords = if is_lower { KEYWORDS.to_lowercase() } else { KEYWORDS.to_owned() };
                    offers.extend(keywords.split(' ').map(word));
                    // No statement starts with a function.
                    if !previous.is_empty() && !previous.ends_with(';') {
                        let functions = self.names("SHOW BUILTIN FUNCTIONS".to_owned());
                        offers.extend(functions.iter().map(|name| pair(name, format!("{name}("))));
                    }
                }
                offers
            }
        };
        offers.retain(|offer| offer.display.to_lowercase().starts_with(&prefix.to_lowercase()));
        offers.sort_by(|a, b| a.display.cmp(&b.display));
        offers.dedup_by(|a, b| a.display == b.display);
        Ok((before.len(), offers))
    }
}
