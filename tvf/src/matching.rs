//! Pairs the names in the input with the fields that a [`Reader`] was asked for.
//!
//! Parquet, ORC and Avro always go by name. A CSV header or an Arrow schema may be mere decoration, so for the
//! fields `(id, a, b)`:
//!
//! | Names | Result |
//! | --- | --- |
//! | `id, b, a` or `b, id` | By name, since each name is a field's |
//! | `key, x, y` or `id, a, b_new` | By position |
//! | `id, b, a_new` | An error, since position would put `b` into `a` |

use std::collections::{HashMap, HashSet};

use quayside_types::{Result, bail, excerpt};

use crate::{Reader, UnknownFields};

pub(crate) struct Matching {
    /// For each field, the position of the name that feeds it.
    pub(crate) positions: Vec<Option<usize>>,
    /// The names that feed no field.
    pub(crate) unused: Vec<String>,
}

impl Matching {
    pub(crate) fn by_position(fields: usize) -> Self {
        Self { positions: (0..fields).map(Some).collect(), unused: Vec::new() }
    }

    fn is_empty(&self) -> bool {
        self.positions.iter().all(Option::is_none)
    }
}

/// A name from the input, in a size fit for a message.
pub(crate) fn shown(name: &str) -> String {
    excerpt(name.as_bytes(), 100)
}

/// What `First Name`, `"firstName"` and `first_name` have in common.
fn letters(name: &str) -> String {
    name.to_lowercase().chars().filter(|letter| letter.is_alphanumeric()).collect()
}

impl Reader {
    /// Gives each field the name that is spelt the same, or else the first that is in any case.
    pub(crate) fn match_names(&self, names: &[&str]) -> Matching {
        let index = |spell: fn(&str) -> String| -> HashMap<String, usize> {
            names.iter().enumerate().rev().map(|(position, name)| (spell(name), position)).collect()
        };
        let exact = index(str::to_owned);
        let loose = index(|name| name.trim().to_lowercase());
        let find = |name: &String| exact.get(name).or_else(|| loose.get(&name.to_lowercase())).copied();
        let positions: Vec<_> = self.fields.iter().map(|field| find(&field.name)).collect();
        // A file may repeat a column that its folder's name gives.
        let from_path = self.path_fields.iter().filter_map(|field| find(&field.name));
        let used: HashSet<usize> = positions.iter().flatten().copied().chain(from_path).collect();
        let unused = (0..names.len()).filter(|position| !used.contains(position));
        Matching { positions, unused: unused.map(|position| names[position].to_owned()).collect() }
    }

    /// For Parquet, ORC and Avro.
    pub(crate) fn match_by_name(&self, names: &[&str]) -> Result<Matching> {
        let matching = self.match_names(names);
        self.check_unused(&matching.unused)?;
        // An older file lacks a column that was added later. One with a field to spare has probably misspelt it.
        let may_be_misspelt =
            self.fields_are_listed && !matching.unused.is_empty() && self.options.unknown_fields.is_none();
        let mut fields = self.fields.iter().zip(&matching.positions);
        if (may_be_misspelt || self.needs_a_match && matching.is_empty())
            && let Some((field, _)) =
                fields.find(|(field, position)| field.column_type.is_some() && position.is_none())
        {
            bail!(
                Invalid,
                "Invalid Column Name:{}. Columns are found by name, and the file has: {}",
                field.name,
                excerpt(names.join(", ").as_bytes(), 1000)
            );
        }
        Ok(matching)
    }

    /// For a CSV header or an Arrow schema. `None` means by position.
    pub(crate) fn match_optional_names(&self, names: &[&str]) -> Result<Option<Matching>> {
        let matching = self.match_names(names);
        self.check_unused(&matching.unused)?;
        let may_drop =
            matches!(self.options.unknown_fields, Some(UnknownFields::Ignore | UnknownFields::Add));
        match matching.unused.first() {
            Some(unknown) if self.options.adds_columns() && matching.is_empty() => bail!(
                Invalid,
                "unknown_fields is add, so fields go by name, but none has a column's name. The first is '{}'",
                shown(unknown)
            ),
            Some(unknown) if !may_drop || matching.is_empty() => {
                self.check_positions(names, unknown).map(|()| None)
            }
            _ => Ok((!matching.is_empty()).then_some(matching)),
        }
    }

    /// Fails if going by position would put what is named after one field into another.
    fn check_positions(&self, names: &[&str], unknown: &str) -> Result<()> {
        let exact: HashSet<String> = self.fields.iter().map(|field| field.name.to_lowercase()).collect();
        let loose: HashSet<String> = self.fields.iter().map(|field| letters(&field.name)).collect();
        let mut seen = HashSet::new();
        for (name, field) in names.iter().zip(&self.fields) {
            let lower = name.trim().to_lowercase();
            let is_misplaced = if exact.contains(&lower) {
                lower != field.name.to_lowercase()
            } else {
                // Hive heads each field with its table's name too.
                let bare = name.rsplit('.').next().map(letters).filter(|bare| loose.contains(bare));
                let name =
                    Some(letters(name)).filter(|whole| loose.contains(whole)).or(bare).unwrap_or_default();
                !name.is_empty() && name != letters(&field.name)
            };
            // A table function has named the column of a repeated name after its position.
            let was_renamed = !seen.insert(lower) && self.fields_are_inferred;
            if is_misplaced && !was_renamed {
                let remedy = if self.fields_are_inferred {
                    "Read the files apart"
                } else {
                    "List the fields in their order in columns"
                };
                bail!(
                    Invalid,
                    "the field '{}' has no column of its name, and going by position would put the field '{}' into the column {}. \
                     {remedy}, or set unknown_fields to ignore to go by name",
                    shown(unknown),
                    shown(name),
                    field.name
                );
            }
        }
        Ok(())
    }

    pub(crate) fn check_unused(&self, unused: &[String]) -> Result<()> {
        if let (Some(name), Some(UnknownFields::Fail)) = (unused.first(), self.options.unknown_fields) {
            bail!(
                Invalid,
                "the field '{}' feeds no column, and unknown_fields is fail: add the column, or set unknown_fields to ignore",
                shown(name)
            );
        }
        Ok(())
    }
}
