//! Functions that turn bytes into text. They are how a file's binary column is loaded, since text is UTF-8.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use datafusion::sql::sqlparser::ast::{Expr, Visit, visit_expressions};
use quayside_sql::build;
use quayside_types::{ColumnType, error};
use sha1::Digest;

use crate::definition::{BYTES, Definition, INT, TEXT, Value, define, define_typed, expect_count, text};

pub(crate) fn definitions() -> Vec<Definition> {
    let hex_types = |types: &[ColumnType], _: &str| {
        expect_count(types, 1, 1).map(|()| (vec![if types[0].is_number() { INT } else { BYTES }], TEXT))
    };
    vec![
        define_typed("hex", hex_types)
            .by_row(|row| {
                text(if row.arguments.types[0] == INT {
                    format!("{:X}", row.int(0))
                } else {
                    hex::encode_upper(row.bytes(0))
                })
            })
            .doc("A BIGINT, or the bytes of anything else, in hexadecimal", "hex('hi')", "6869"),
        define("to_base64", &[BYTES], TEXT)
            .by_row(|row| text(BASE64_STANDARD.encode(row.bytes(0))))
            .aliases(&["to_base64_binary"])
            .doc("The bytes in Base64", "to_base64('hi')", "aGk="),
        define("sha1", &[BYTES], TEXT)
            .by_row(|row| text(hex::encode(sha1::Sha1::digest(row.bytes(0)))))
            .aliases(&["sha"])
            .doc("The SHA-1 digest in hexadecimal", "left(sha1('abc'), 8)", "a9993e36"),
        define("sha2", &[BYTES, INT], TEXT)
            .by_row(|row| match row.int(1) {
                224 => text(hex::encode(sha2::Sha224::digest(row.bytes(0)))),
                256 => text(hex::encode(sha2::Sha256::digest(row.bytes(0)))),
                384 => text(hex::encode(sha2::Sha384::digest(row.bytes(0)))),
                512 => text(hex::encode(sha2::Sha512::digest(row.bytes(0)))),
                bits => Some(Value::Error(error!(
                    Invalid,
                    "digest lengths only support 224/256/384/512, not {bits}"
                ))),
            })
            .doc("The SHA-2 digest of 224, 256, 384 or 512 bits", "left(sha2('abc', 256), 8)", "ba7816bf"),
    ]
}

/// The names, in lower case, that are only passed to these functions or tested for NULL. A file's columns
/// of those names can be read as bytes, since nothing needs them to be text.
pub fn names_read_as_bytes<'a, T: Visit + 'a>(trees: impl IntoIterator<Item = &'a T>) -> HashSet<String> {
    static FUNCTIONS: LazyLock<Vec<&str>> =
        LazyLock::new(|| definitions().into_iter().flat_map(|known| known.names).collect());
    // Each name is visited by itself, so a use as bytes takes one off the count of its uses.
    let mut other_uses: HashMap<String, isize> = HashMap::new();
    let mut count = |expr: &Expr| {
        let (name, change) = match expr {
            Expr::IsNull(value) | Expr::IsNotNull(value) => (column_name(value), -1),
            Expr::Function(call) if FUNCTIONS.contains(&call.name.to_string().to_lowercase().as_str()) => {
                (build::call_parts(expr).and_then(|(_, arguments)| column_name(arguments.first()?)), -1)
            }
            other => (column_name(other), 1),
        };
        if let Some(name) = name {
            *other_uses.entry(name).or_default() += change;
        }
        ControlFlow::<()>::Continue(())
    };
    trees.into_iter().for_each(|tree| _ = visit_expressions(tree, &mut count));
    other_uses.into_iter().filter(|(_, uses)| *uses == 0).map(|(name, _)| name).collect()
}

fn column_name(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Identifier(name) => Some(name.value.to_lowercase()),
        Expr::CompoundIdentifier(parts) => Some(parts.last()?.value.to_lowercase()),
        _ => None,
    }
}
