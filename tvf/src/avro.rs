//! Avro's schemas and binary encoding, for [files](crate::columnar) and for [messages](crate::message).
//!
//! The encoding has no tags or checksums, and some values take no bytes, so four bytes can claim a billion
//! nulls. [`Input`] therefore believes a length only if the bytes are there, and limits how many values one
//! record may come to. arrow-avro does neither for such values, and cannot go on after a bad message.

mod input;
mod json;
mod logical;
mod schema;

pub(crate) use self::input::Input;
pub(crate) use self::json::write_json;
pub(crate) use self::logical::{Clock, write_decimal};
pub(crate) use self::schema::{SchemaParser, Type};
