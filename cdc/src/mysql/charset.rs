//! The character sets that can be converted. The log has text as it is stored, so the copy asks for that too.

use std::collections::HashMap;

use encoding_rs::Encoding;
use quayside_types::{Result, error};

use super::connection::Connection;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Charset {
    Utf8,
    Binary,
    Utf32,
    Other(&'static Encoding),
}

impl Charset {
    pub(super) fn named(name: &str) -> Option<Self> {
        Some(Self::Other(match name {
            "utf8mb4" | "utf8mb3" | "utf8" | "ascii" => return Some(Self::Utf8),
            "binary" => return Some(Self::Binary),
            "utf32" => return Some(Self::Utf32),
            "ucs2" | "utf16" => encoding_rs::UTF_16BE,
            "utf16le" => encoding_rs::UTF_16LE,
            "latin1" => encoding_rs::WINDOWS_1252,
            "latin2" => encoding_rs::ISO_8859_2,
            "cp1250" => encoding_rs::WINDOWS_1250,
            "cp1251" => encoding_rs::WINDOWS_1251,
            "cp1257" => encoding_rs::WINDOWS_1257,
            "koi8r" => encoding_rs::KOI8_R,
            "gbk" | "gb2312" | "gb18030" => encoding_rs::GB18030,
            "cp932" => encoding_rs::SHIFT_JIS,
            "euckr" => encoding_rs::EUC_KR,
            _ => return None,
        }))
    }

    /// UTF-8 is checked later, a whole column at a time.
    #[inline]
    pub(super) fn write(self, text: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let invalid = || error!(Invalid, "The source has text that is not valid in its character set");
        match self {
            Self::Utf8 | Self::Binary => out.extend_from_slice(text),
            Self::Utf32 => {
                for &unit in text.as_chunks().0 {
                    let character = char::from_u32(u32::from_be_bytes(unit)).ok_or_else(invalid)?;
                    out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
                }
            }
            Self::Other(encoding) => {
                let text =
                    encoding.decode_without_bom_handling_and_without_replacement(text).ok_or_else(invalid)?;
                out.extend_from_slice(text.as_bytes());
            }
        }
        Ok(())
    }
}

/// The character set of each collation that has a usable one, by the id that the log has.
pub(super) struct Collations(HashMap<usize, Charset>);

impl Collations {
    pub(super) async fn load(connection: &mut Connection) -> Result<Self> {
        let names =
            connection.query_map("SELECT id, character_set_name FROM information_schema.collations").await?;
        Ok(Self(
            names.iter().filter_map(|(id, name)| Some((id.parse().ok()?, Charset::named(name)?))).collect(),
        ))
    }

    pub(super) fn get(&self, id: usize) -> Option<Charset> {
        self.0.get(&id).copied()
    }
}
