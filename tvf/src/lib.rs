//! Where rows come from: sources, path patterns, codecs and file formats. Nothing here knows the catalog.
//!
//! A [`Location`] lists [`File`]s, which [`split`] shares out. A [`Reader`] turns a split or a request
//! body into [`Piece`]s, in order. Only that framing is sequential: pieces decode on any core.
//!
//! An [`Export`] goes the other way, to files at a [`Target`].

mod avro;
mod codec;
mod columnar;
mod decoded;
mod encoding;
mod infer;
mod matching;
mod message;
mod options;
mod pattern;
mod reader;
mod saved;
mod source;
mod split;
mod survey;
mod text;
pub mod thrift;
mod usage;
mod write;

use bytes::Bytes;
pub use codec::Codec;
pub use columnar::arrow_batches;
pub use decoded::{BadValue, Decoded, Malformed, Piece, Place};
use futures::stream::BoxStream;
pub use infer::infer_fields;
pub use message::{
    Envelope, Layout, Message, MessageField, MessageOptions, Registry, RegistryAddress, Stray, Translated,
    Translator,
};
pub use options::{Format, ReadOptions, UnknownFields};
use quayside_types::Result;
pub use reader::{Field, Pruner, Reader};
pub use saved::{Blob, Context, Record};
pub use source::{
    Access, File, Location, ObjectFolder, PackedShares, StorageKind, Target, Upload, needs_broker,
    path_values,
};
pub use split::{Split, split};
pub use survey::{Drift, Survey};
pub use text::Messages;
pub use usage::{FieldUsage, UsageRequest};
pub use write::{Export, Exported, Portable, Quoting, WriteOptions, Written};

pub type ByteStream = BoxStream<'static, Result<Bytes>>;
