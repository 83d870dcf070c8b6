//! Doris's functions and operators, in one registry.
//!
//! Each family of functions is a file with a list of definitions. A definition has the function's names, the
//! types that it wants given the types that it gets, its rule for NULL, a body, and its line in the reference
//! page, whose example is a test. This is all that a new function needs, besides leaving `missing.txt`:
//!
//! ```text
//! define("length", &[TEXT], ColumnType::Int)
//!     .by_row(|row| int(row.text(0).len()))
//!     .doc("The number of bytes", "length('né')", "3")
//! ```
//!
//! For `length(12.50)`, DataFusion's planner gets the function from [`scalar`]. One adapter, in `udf`, tells it
//! the result's type, and later converts the decimal to text by Doris's rules and calls the body. Aggregates
//! and window functions pass through [`Planner`]. A body whose result may be far larger than its arguments first asks
//! `limits` for the memory. A name that Doris has and the registry lacks is [`refused`].

mod address;
mod aggregate;
mod arithmetic;
mod array;
mod binary;
mod bitwise;
mod borrowed;
mod bytes;
mod cipher;
mod conditional;
mod date_format;
mod datetime;
mod definition;
mod error;
mod generator;
mod hash;
mod internal;
mod json;
mod lambda;
mod limits;
mod map;
mod math;
mod missing;
mod nested;
mod numeric;
mod pattern;
mod planner;
pub mod reference;
mod registry;
mod rounding;
mod search;
mod sketch;
mod system;
mod text;
mod udf;
mod value;
mod variant;
mod wide;
mod window;

use datafusion::logical_expr::Expr;
use quayside_types::{ColumnType, Zone, parse};

pub use self::aggregate::{greatest, least};
pub use self::borrowed::{borrowed, lender_of};
pub use self::bytes::names_read_as_bytes;
pub use self::date_format::print as print_time;
pub use self::error::{Lift, OUTER_PREFIX};
pub use self::generator::generator;
pub use self::lambda::{higher_order, with_lambda};
pub use self::limits::folding;
pub use self::missing::{refusal, refused};
pub use self::planner::{Planner, aggregate, for_planner};
pub use self::registry::{aggregates, is_syntax, names, register, scalar, specialize, takes_bytes, window};
pub use self::search::with_analyzer;
pub use self::udf::{SHORT_PATTERN, checked, env_of, keeps_order};

/// What a statement's functions depend on besides their arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Env {
    pub zone: Zone,
    /// When the statement started. `None` leaves that to DataFusion, for functions that outlive one.
    pub now: Option<i64>,
    /// Whether a value that does not convert is an error, rather than NULL.
    pub checked: bool,
}

impl Env {
    pub fn new(zone: Zone) -> Self {
        Self { zone, now: Some(now()), checked: false }
    }

    pub fn instant(self) -> i64 {
        self.now.unwrap_or_else(now)
    }

    pub fn local_time(self) -> i64 {
        self.zone.to_local(self.instant())
    }

    pub fn casting(self) -> parse::Options {
        parse::Options::cast(self.zone)
    }
}

fn now() -> i64 {
    chrono::Utc::now().timestamp_micros()
}

pub fn call(name: &str, arguments: Vec<Expr>, env: Env) -> Expr {
    scalar(name, env).unwrap_or_else(|| unreachable!("{name} is defined in this module")).call(arguments)
}

pub fn cast(value: Expr, target: &ColumnType, env: Env) -> Expr {
    // SQL cannot say of a map that its keys may be NULL.
    let name = match serde_json::to_string(target) {
        Ok(json) if *target != target.without_null_keys() => format!("__cast_as:{json}"),
        _ => format!("cast:{target}"),
    };
    call(&name, vec![value], env)
}
