//! Applies ALTER TABLE to a stored definition.
//!
//! The catalog cannot help, because it may be further on than the log. The next table map checks the result.

use quayside_types::{Error, Result};

use super::catalog::{Field, fields};
use super::defaults;
use super::statement::{Chosen, Statement};
use super::tokens::{Token, Tokens};
use super::types::SourceType;
use crate::errors::cannot_follow;
use crate::table::{Definition, Origin};
use crate::{SourceColumn, SourceTable, Step};

/// STRICT_TRANS_TABLES and STRICT_ALL_TABLES. With either, an ALTER fails rather than replace a value.
const STRICT: u64 = 3 << 21;
/// What ADD and DROP can be about, other than a column.
const NOT_COLUMNS: &[&str] =
    &["INDEX", "KEY", "UNIQUE", "FULLTEXT", "SPATIAL", "CHECK", "CONSTRAINT", "FOREIGN", "PARTITION"];

/// `clauses` is what follows the table's name.
pub(super) fn apply(
    table: &SourceTable,
    clauses: Tokens,
    statement: &Statement,
    chosen: &Chosen,
) -> Result<Option<Step>> {
    let columns =
        fields(table)?.iter().map(|field| (Origin::Kept(field.name.clone()), field.clone())).collect();
    let mut alteration = Alteration { table, statement, chosen, columns, moves: Vec::new() };
    clauses.split().into_iter().try_for_each(|clause| alteration.clause(clause))?;
    let columns = alteration.into_columns()?;
    let definition = Definition::Mysql(columns.iter().map(|(_, field)| field.clone()).collect());
    if definition == table.definition
        && columns.iter().all(|(origin, field)| is_kept_from(origin, &field.name))
    {
        return Ok(None);
    }
    let copied = columns.into_iter().filter(|(_, field)| field.is_copied).map(|(origin, field)| {
        let is_key = table.key.iter().any(|name| is_kept_from(&origin, name));
        (origin, SourceColumn { column_type: field.source_type.column_type(is_key), name: field.name })
    });
    let (changes, after) = table.altered(copied.collect(), definition)?;
    Ok(Some(Step::Alter { changes, after }))
}

fn is_kept_from(origin: &Origin, name: &str) -> bool {
    matches!(origin, Origin::Kept(old) if old.to_lowercase() == name.to_lowercase())
}

struct Alteration<'a> {
    table: &'a SourceTable,
    statement: &'a Statement<'a>,
    chosen: &'a Chosen<'a>,
    columns: Vec<(Origin, Field)>,
    /// Columns by their new names, and where each goes. MySQL places them once all clauses are read.
    moves: Vec<(String, Place)>,
}

enum Place {
    First,
    After(String),
    Last,
}

impl Alteration<'_> {
    fn stop(&self, change: impl std::fmt::Display) -> Error {
        cannot_follow(&self.table.name, change)
    }

    fn illegible(&self) -> Error {
        self.stop("it was altered in a way that is not understood")
    }

    fn clause(&mut self, mut clause: Tokens) -> Result<()> {
        if let Some(obstacle) = obstacle(clause, self.is_strict()) {
            return Err(self.stop(obstacle));
        }
        if clause.eat(&["ADD"]) {
            if !clause.eat_any(NOT_COLUMNS) {
                clause.eat(&["COLUMN"]);
                for mut column in clause.group().unwrap_or(clause).split() {
                    if !column.eat_any(NOT_COLUMNS) {
                        self.add(column)?;
                    }
                }
            }
        } else if clause.eat(&["DROP"]) {
            if !clause.eat_any(NOT_COLUMNS) {
                clause.eat(&["COLUMN"]);
                self.columns.remove(self.find(&mut clause)?);
            }
        } else if clause.eat(&["CHANGE"]) {
            clause.eat(&["COLUMN"]);
            self.modify(self.find(&mut clause)?, clause)?;
        } else if clause.eat(&["MODIFY"]) {
            clause.eat(&["COLUMN"]);
            self.modify(self.find(&mut clause.clone())?, clause)?;
        } else if clause.eat(&["RENAME", "COLUMN"]) {
            let index = self.find(&mut clause)?;
            clause.eat(&["TO"]);
            self.columns[index].1.name = clause.name().ok_or_else(|| self.illegible())?.to_owned();
        } else if clause.eat(&["RENAME"]) && !clause.eat_any(&["INDEX", "KEY"]) {
            return Err(self.stop("it was renamed"));
        }
        Ok(())
    }

    fn is_strict(&self) -> bool {
        self.statement.sql_mode & STRICT != 0
    }

    /// Reads a column's name. Every clause means the names from before the statement.
    fn find(&self, clause: &mut Tokens) -> Result<usize> {
        let name = clause.name().ok_or_else(|| self.illegible())?;
        self.columns.iter().position(|(origin, _)| is_kept_from(origin, name)).ok_or_else(|| self.illegible())
    }

    /// Reads a column's name and type, and leaves its attributes.
    fn field(&self, definition: &mut Tokens) -> Result<Field> {
        let options = self.chosen.options;
        let name = definition.name().ok_or_else(|| self.illegible())?.to_owned();
        let source_type = SourceType::parse(definition, options.tinyint_is_boolean);
        Ok(Field {
            source_type,
            is_nullable: !definition.has(&["NOT", "NULL"]),
            is_computed: ["AS", "AUTO_INCREMENT", "SERIAL"].iter().any(|keyword| definition.has(&[keyword])),
            is_copied: !options.is_excluded(&self.table.name, &name),
            name,
        })
    }

    fn add(&mut self, mut definition: Tokens) -> Result<()> {
        let field = self.field(&mut definition)?;
        let name = &field.name;
        let mut earlier_rows = None;
        if field.is_copied {
            if let SourceType::Other(type_name) = &field.source_type {
                return Err(self.stop(format_args!("the new column '{name}' has the type {type_name}")));
            }
            earlier_rows = defaults::earlier_value(&field, definition, self.statement, self.chosen)
                .ok_or_else(|| {
                    self.stop(format_args!(
                        "the log lacks the earlier rows' values of the new column '{name}'"
                    ))
                })?;
        }
        self.moves.push((name.clone(), place(definition).unwrap_or(Place::Last)));
        self.columns.push((Origin::Added(earlier_rows), field));
        Ok(())
    }

    fn modify(&mut self, index: usize, mut definition: Tokens) -> Result<()> {
        let old = &self.columns[index].1;
        let is_key = self.table.key.contains(&old.name);
        let mut new = self.field(&mut definition)?;
        new.is_copied = old.is_copied;
        new.is_nullable &= !is_key;
        // These put other values in some rows.
        let fills_nulls = old.is_nullable
            && !new.is_nullable
            && (!self.is_strict() || matches!(new.source_type, SourceType::Timestamp(_)));
        let is_recomputed = definition.has(&["AS"]) || new.is_computed && !old.is_computed;
        if old.is_copied
            && (fills_nulls || is_recomputed || !old.source_type.widens_to(&new.source_type, is_key))
        {
            return Err(self.stop(format_args!(
                "the type of column '{}' changed in a way that may change its values",
                old.name
            )));
        }
        self.moves.extend(place(definition).map(|place| (new.name.clone(), place)));
        self.columns[index].1 = new;
        Ok(())
    }

    fn into_columns(mut self) -> Result<Vec<(Origin, Field)>> {
        let find = |columns: &[(Origin, Field)], name: &str| {
            columns.iter().position(|(_, field)| field.name.to_lowercase() == name.to_lowercase())
        };
        let illegible = self.illegible();
        for (name, place) in &self.moves {
            let column = self.columns.remove(find(&self.columns, name).ok_or_else(|| illegible.clone())?);
            let index = match place {
                Place::First => 0,
                Place::After(other) => find(&self.columns, other).ok_or_else(|| illegible.clone())? + 1,
                Place::Last => self.columns.len(),
            };
            self.columns.insert(index, column);
        }
        let is_repeated =
            |(index, (_, field)): (usize, &(Origin, Field))| find(&self.columns, &field.name) != Some(index);
        if self.columns.iter().enumerate().any(is_repeated) { Err(illegible) } else { Ok(self.columns) }
    }
}

fn place(definition: Tokens) -> Option<Place> {
    match definition.after(&["AFTER"]).and_then(|mut rest| rest.name()) {
        Some(name) => Some(Place::After(name.to_owned())),
        None => definition.has(&["FIRST"]).then_some(Place::First),
    }
}

/// What a clause does to rows or keys that the log does not show, if anything.
fn obstacle(clause: Tokens, is_strict: bool) -> Option<&'static str> {
    let is_followed_by = |first: &[&str], second: &[&str]| {
        first.iter().any(|keyword| second.iter().any(|next| clause.has(&[keyword, next])))
    };
    let value_of = |keywords: &[&str]| {
        let mut rest = clause.after(keywords)?;
        rest.eat_symbol('=');
        match rest.0.first()? {
            Token::Text(text) => Some(text.to_ascii_lowercase()),
            _ => rest.name().map(str::to_ascii_lowercase),
        }
    };
    let is_about_column = clause.clone().eat_any(&["ADD", "DROP", "CHANGE", "MODIFY", "RENAME", "ALTER"]);
    let charset = value_of(&["CHARACTER", "SET"]).or_else(|| value_of(&["CHARSET"]));
    let converts = clause.clone().eat_any(&["CONVERT", "CHANGE", "MODIFY"]);
    let drops_key = clause.after(&["DROP"]).is_some_and(|mut rest| {
        rest.eat_any(&["INDEX", "KEY", "CONSTRAINT"])
            && rest.name().is_some_and(|name| name.eq_ignore_ascii_case("PRIMARY"))
    });
    let cascades = clause.has(&["REFERENCES"]) && is_followed_by(&["DELETE", "UPDATE"], &["CASCADE", "SET"]);
    Some(if clause.has(&["PRIMARY", "KEY"]) || drops_key {
        "its primary key changed"
    } else if is_followed_by(
        &["DROP", "TRUNCATE", "EXCHANGE", "DISCARD", "IMPORT"],
        &["PARTITION", "TABLESPACE"],
    ) {
        "a partition or tablespace was dropped, truncated or replaced"
    } else if cascades {
        "the log may not show what its new foreign key cascades into it"
    } else if !is_about_column && value_of(&["ENGINE"]).is_some_and(|engine| engine != "innodb") {
        "it is no longer an InnoDB table"
    } else if converts
        && charset.is_some_and(|charset| charset != "utf8mb4" && (charset == "binary" || !is_strict))
    {
        "its text was converted to a character set that may not hold it"
    } else {
        return None;
    })
}
