//! The vocabulary of a table definition, shared by the parser and the catalog.

use serde::{Deserialize, Serialize};

/// An enum whose variants are SQL keywords.
macro_rules! keywords {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $word:literal),+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum $name { $($variant),+ }

        impl $name {
            pub fn from_keyword(word: &str) -> Option<Self> {
                [$(Self::$variant),+].into_iter().find(|known| known.keyword().eq_ignore_ascii_case(word))
            }

            pub fn keyword(self) -> &'static str {
                match self { $(Self::$variant => $word),+ }
            }
        }
    };
}

keywords! {
    /// What becomes of rows with equal keys.
    KeyModel { Duplicate = "DUPLICATE", Unique = "UNIQUE", Aggregate = "AGGREGATE" }
}

keywords! {
    /// How an Aggregate table folds a value column.
    Aggregation {
        Sum = "SUM", Min = "MIN", Max = "MAX", Replace = "REPLACE", ReplaceIfNotNull = "REPLACE_IF_NOT_NULL",
        BitmapUnion = "BITMAP_UNION", HllUnion = "HLL_UNION", QuantileUnion = "QUANTILE_UNION"
    }
}

keywords! {
    TimeUnit {
        Microsecond = "MICROSECOND", Millisecond = "MILLISECOND", Second = "SECOND", Minute = "MINUTE",
        Hour = "HOUR", Day = "DAY", Week = "WEEK", Month = "MONTH", Quarter = "QUARTER", Year = "YEAR"
    }
}

keywords! {
    /// What a table can declare that Quayside records and shows, but does not build.
    DeclarationKind { Index = "INDEX", Rollup = "ROLLUP", View = "MATERIALIZED VIEW", Constraint = "CONSTRAINT" }
}

/// A column's DEFAULT, other than NULL.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DefaultValue {
    /// Text that converts to the column's type. For a BITMAP or HLL, the empty text is the empty set.
    Literal(String),
    CurrentDate,
    /// With this many digits of fraction.
    CurrentTimestamp(u8),
}
