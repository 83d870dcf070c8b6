//! What can be granted, and on what.

use std::fmt;
use std::ops::BitOr;

use serde::{Deserialize, Serialize};

/// A set of privileges. The bits are part of the stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Privileges(u16);

impl Privileges {
    pub const NONE: Self = Self(0);
    pub const SELECT: Self = Self(1);
    pub const LOAD: Self = Self(1 << 1);
    pub const ALTER: Self = Self(1 << 2);
    pub const CREATE: Self = Self(1 << 3);
    pub const DROP: Self = Self(1 << 4);
    pub const SHOW_VIEW: Self = Self(1 << 5);
    pub const USAGE: Self = Self(1 << 6);
    pub const GRANT: Self = Self(1 << 7);
    pub const NODE: Self = Self(1 << 8);
    pub const ADMIN: Self = Self(1 << 9);
    /// What an administrator holds.
    pub const EVERY: Self = Self((1 << 10) - 1);

    /// In the order of the bits.
    const NAMES: [&str; 10] =
        ["Select", "Load", "Alter", "Create", "Drop", "Show_view", "Usage", "Grant", "Node", "Admin"];

    pub fn from_keyword(word: &str) -> Option<Self> {
        let word = word.to_uppercase();
        match word.trim_end_matches("_PRIV") {
            "ALL" | "READ_WRITE" => Some(Self::SELECT | Self::LOAD | Self::ALTER | Self::CREATE | Self::DROP),
            "READ_ONLY" => Some(Self::SELECT),
            "INSERT" => Some(Self::LOAD),
            word => {
                Self::NAMES.iter().position(|name| name.eq_ignore_ascii_case(word)).map(|bit| Self(1 << bit))
            }
        }
    }

    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    #[must_use]
    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn names(self) -> impl Iterator<Item = String> {
        (0..)
            .zip(Self::NAMES)
            .filter(move |(bit, _)| self.0 >> bit & 1 == 1)
            .map(|(_, name)| format!("{name}_priv"))
    }
}

impl BitOr for Privileges {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl fmt::Display for Privileges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.names().collect::<Vec<_>>().join(","))
    }
}

/// As in Doris, a grant goes with a name and not with the object that has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    Global,
    Database(String),
    Table(String, String),
    /// `s3`, `hdfs`, `kafka`, or `%` for all.
    Resource(String),
    ComputeGroup(String),
}

impl Scope {
    pub fn table(database: &str, table: &str) -> Self {
        Self::Table(database.to_owned(), table.to_owned())
    }

    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Global, Self::Database(_) | Self::Table(..)) => true,
            (Self::Database(ours), Self::Table(theirs, _)) => ours == theirs,
            (Self::Resource(name), Self::Resource(_)) | (Self::ComputeGroup(name), Self::ComputeGroup(_))
                if name == "%" =>
            {
                true
            }
            _ => self == other,
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Global => f.write_str("*.*.*"),
            Self::Database(name) => write!(f, "{name}.*"),
            Self::Table(database, name) => write!(f, "{database}.{name}"),
            Self::Resource(name) => write!(f, "RESOURCE '{name}'"),
            Self::ComputeGroup(name) => write!(f, "COMPUTE GROUP '{name}'"),
        }
    }
}
