//! Thrift's binary protocol without frames, in which Doris's connectors and brokers talk.

use bytes::{BufMut, Bytes};
use futures::future::BoxFuture;
use quayside_types::{Result, bail, error};
use tokio::io::{AsyncRead, AsyncReadExt};

/// Every message starts with this byte, which starts no HTTP request or TLS handshake.
pub const FIRST_BYTE: u8 = 0x80;
const VERSION: u16 = 0x8001;
const MAX_DEPTH: usize = 16;

const BOOL: u8 = 2;
const BYTE: u8 = 3;
const DOUBLE: u8 = 4;
const I16: u8 = 6;
const I32: u8 = 8;
const I64: u8 = 10;
const BINARY: u8 = 11;
const STRUCT: u8 = 12;
const MAP: u8 = 13;
const SET: u8 = 14;
const LIST: u8 = 15;

/// It has no `Debug`, since calls carry passwords.
#[derive(Clone)]
pub enum Value {
    Bool(bool),
    /// Narrower integers are read as this too.
    I32(i32),
    I64(i64),
    /// Also a string.
    Binary(Bytes),
    Struct(Vec<(i16, Value)>),
    /// Also a set. An empty one is written as a list of strings.
    List(Vec<Value>),
    /// An empty one is written as a map of strings.
    Map(Vec<(Value, Value)>),
}

pub struct Message {
    pub kind: u8,
    pub method: String,
    /// A reply repeats that of its call.
    pub sequence: i32,
    /// A struct of the arguments, or for a reply one whose field 0 is the result.
    pub body: Value,
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Binary(Bytes::copy_from_slice(text.as_bytes()))
    }
}

impl Value {
    pub fn field(&self, id: i16) -> Option<&Self> {
        let Self::Struct(fields) = self else { return None };
        fields.iter().find(|(found, _)| *found == id).map(|(_, value)| value)
    }

    pub fn integer(&self) -> Option<i64> {
        match self {
            Self::I32(number) => Some((*number).into()),
            Self::I64(number) => Some(*number),
            _ => None,
        }
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Binary(bytes) = self { str::from_utf8(bytes).ok() } else { None }
    }

    pub fn items(&self) -> Option<&[Self]> {
        if let Self::List(items) = self { Some(items) } else { None }
    }

    fn tag(&self) -> u8 {
        match self {
            Self::Bool(_) => BOOL,
            Self::I32(_) => I32,
            Self::I64(_) => I64,
            Self::Binary(_) => BINARY,
            Self::Struct(_) => STRUCT,
            Self::List(_) => LIST,
            Self::Map(_) => MAP,
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Bool(value) => out.put_u8((*value).into()),
            Self::I32(number) => out.put_i32(*number),
            Self::I64(number) => out.put_i64(*number),
            Self::Binary(bytes) => {
                out.put_u32(bytes.len() as u32);
                out.put_slice(bytes);
            }
            Self::Struct(fields) => {
                for (id, value) in fields {
                    out.put_u8(value.tag());
                    out.put_i16(*id);
                    value.write(out);
                }
                out.put_u8(0);
            }
            Self::List(items) => {
                out.put_u8(items.first().map_or(BINARY, Self::tag));
                out.put_u32(items.len() as u32);
                items.iter().for_each(|item| item.write(out));
            }
            Self::Map(entries) => {
                out.put_slice(&entries.first().map_or([BINARY; 2], |(key, value)| [key.tag(), value.tag()]));
                out.put_u32(entries.len() as u32);
                entries.iter().flat_map(|(key, value)| [key, value]).for_each(|part| part.write(out));
            }
        }
    }
}

impl Message {
    pub const CALL: u8 = 1;
    pub const REPLY: u8 = 2;
    /// Its body has the reason in field 1.
    pub const EXCEPTION: u8 = 3;

    /// Refuses a message that would take more than `most_bytes` of memory. `input` should be buffered.
    pub async fn read(input: &mut (dyn AsyncRead + Send + Unpin), most_bytes: usize) -> Result<Self> {
        if input.read_u16().await? != VERSION {
            bail!(Invalid, "the message is not in Thrift's binary protocol");
        }
        let kind = input.read_u16().await? as u8;
        let mut reader = Reader { input, room: most_bytes };
        let method = reader.value(BINARY, 0).await?.text().unwrap_or_default().to_owned();
        let sequence = reader.input.read_i32().await?;
        Ok(Self { kind, method, sequence, body: reader.value(STRUCT, 0).await? })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_u16(VERSION);
        out.put_u16(self.kind.into());
        Value::from(self.method.as_str()).write(&mut out);
        out.put_i32(self.sequence);
        self.body.write(&mut out);
        out
    }
}

struct Reader<'a> {
    input: &'a mut (dyn AsyncRead + Send + Unpin),
    room: usize,
}

impl Reader<'_> {
    fn take_room(&mut self, bytes: usize) -> Result<()> {
        self.room =
            self.room.checked_sub(bytes).ok_or_else(|| error!(Limit, "the Thrift message is too long"))?;
        Ok(())
    }

    fn value(&mut self, tag: u8, depth: usize) -> BoxFuture<'_, Result<Value>> {
        Box::pin(async move {
            self.take_room(size_of::<(i16, Value)>())?;
            if depth > MAX_DEPTH {
                bail!(Limit, "the Thrift message is nested too deeply");
            }
            Ok(match tag {
                BOOL => Value::Bool(self.input.read_u8().await? != 0),
                BYTE => Value::I32(self.input.read_i8().await?.into()),
                I16 => Value::I32(self.input.read_i16().await?.into()),
                I32 => Value::I32(self.input.read_i32().await?),
                // No field that is used is a double, so one only has to be got past.
                I64 | DOUBLE => Value::I64(self.input.read_i64().await?),
                BINARY => {
                    let length = self.input.read_u32().await? as usize;
                    self.take_room(length)?;
                    let mut bytes = vec![0; length];
                    self.input.read_exact(&mut bytes).await?;
                    Value::Binary(bytes.into())
                }
                STRUCT => {
                    let mut fields = Vec::new();
                    while let tag @ 1.. = self.input.read_u8().await? {
                        fields.push((self.input.read_i16().await?, self.value(tag, depth + 1).await?));
                    }
                    Value::Struct(fields)
                }
                LIST | SET => {
                    let (tag, mut items) = (self.input.read_u8().await?, Vec::new());
                    for _ in 0..self.input.read_u32().await? {
                        items.push(self.value(tag, depth + 1).await?);
                    }
                    Value::List(items)
                }
                MAP => {
                    let ([key, value], mut entries) =
                        (self.input.read_u16().await?.to_be_bytes(), Vec::new());
                    for _ in 0..self.input.read_u32().await? {
                        entries
                            .push((self.value(key, depth + 1).await?, self.value(value, depth + 1).await?));
                    }
                    Value::Map(entries)
                }
                _ => bail!(Invalid, "the Thrift message has a value of the unknown type {tag}"),
            })
        })
    }
}
