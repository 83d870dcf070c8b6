//! The event that comes before a table's rows, and says how their columns are stored.

use quayside_types::Result;

use crate::cursor::Cursor;
use crate::errors::malformed;

/// The log's numbers for types.
pub(super) mod code {
    pub(crate) const TINY: u8 = 1;
    pub(crate) const SHORT: u8 = 2;
    pub(crate) const LONG: u8 = 3;
    pub(crate) const FLOAT: u8 = 4;
    pub(crate) const DOUBLE: u8 = 5;
    pub(crate) const OLD_TIMESTAMP: u8 = 7;
    pub(crate) const LONG_LONG: u8 = 8;
    pub(crate) const MEDIUM: u8 = 9;
    pub(crate) const DATE: u8 = 10;
    pub(crate) const OLD_TIME: u8 = 11;
    pub(crate) const OLD_DATETIME: u8 = 12;
    pub(crate) const YEAR: u8 = 13;
    pub(crate) const VARCHAR: u8 = 15;
    pub(crate) const BIT: u8 = 16;
    pub(crate) const TIMESTAMP: u8 = 17;
    pub(crate) const DATETIME: u8 = 18;
    pub(crate) const TIME: u8 = 19;
    pub(crate) const VECTOR: u8 = 242;
    pub(crate) const JSON: u8 = 245;
    pub(crate) const DECIMAL: u8 = 246;
    pub(crate) const ENUM: u8 = 247;
    pub(crate) const SET: u8 = 248;
    pub(crate) const BLOB: u8 = 252;
    pub(crate) const STRING: u8 = 254;
    pub(crate) const GEOMETRY: u8 = 255;
}

#[derive(Clone, Copy)]
pub(super) enum Size {
    Fixed(usize),
    /// The value follows its length, which has this many bytes.
    Counted(usize),
}

pub(super) struct LoggedColumn {
    /// Empty unless `binlog_row_metadata` was FULL.
    pub name: String,
    pub code: u8,
    pub size: Size,
    /// A DECIMAL's precision and scale, or a time's digits of fraction.
    pub digits: [u8; 2],
    pub collation: Option<usize>,
    /// Those of an ENUM or a SET, in its character set.
    pub labels: Vec<Vec<u8>>,
}

/// `body` is what follows the table's name.
pub(super) fn parse(mut body: Cursor) -> Result<Vec<LoggedColumn>> {
    let codes = body.packed_bytes()?;
    let mut metadata = Cursor(body.packed_bytes()?);
    let mut columns = codes.iter().map(|&code| column(code, &mut metadata)).collect::<Result<Vec<_>>>()?;
    let _nullable = body.take(codes.len().div_ceil(8))?;
    while !body.is_empty() {
        let kind = body.byte()?;
        let mut field = Cursor(body.packed_bytes()?);
        // Each field has entries for only the columns that it can be about.
        let is_subject = |column: &&mut LoggedColumn| match kind {
            2 | 3 => matches!(column.code, code::STRING | code::VARCHAR | code::BLOB | code::VECTOR),
            4 => true,
            5 => column.code == code::SET,
            6 => column.code == code::ENUM,
            10 | 11 => matches!(column.code, code::ENUM | code::SET),
            _ => false,
        };
        let mut subjects: Vec<_> = columns.iter_mut().filter(is_subject).collect();
        if matches!(kind, 2 | 10) {
            let usual = field.packed()?;
            subjects.iter_mut().for_each(|column| column.collation = Some(usual));
            while !field.is_empty() {
                let column = subjects.get_mut(field.packed()?).ok_or_else(|| malformed("table map"))?;
                column.collation = Some(field.packed()?);
            }
            continue;
        }
        for column in subjects {
            match kind {
                4 => column.name = String::from_utf8_lossy(field.packed_bytes()?).into_owned(),
                5 | 6 => {
                    column.labels = (0..field.packed()?)
                        .map(|_| Ok(field.packed_bytes()?.to_vec()))
                        .collect::<Result<_>>()?
                }
                _ => column.collation = Some(field.packed()?),
            }
        }
    }
    Ok(columns)
}

fn column(mut code: u8, metadata: &mut Cursor) -> Result<LoggedColumn> {
    let mut digits = [0; 2];
    let counted = |longest: u64| Size::Counted(if longest > 255 { 2 } else { 1 });
    let size = match code {
        code::TINY | code::YEAR => Size::Fixed(1),
        code::SHORT => Size::Fixed(2),
        code::MEDIUM | code::DATE => Size::Fixed(3),
        code::LONG => Size::Fixed(4),
        code::LONG_LONG => Size::Fixed(8),
        code::FLOAT | code::DOUBLE => Size::Fixed(metadata.byte()?.into()),
        code::TIME | code::TIMESTAMP | code::DATETIME => {
            digits[0] = metadata.byte()?.min(6);
            let whole = match code {
                code::TIME => 3,
                code::TIMESTAMP => 4,
                _ => 5,
            };
            Size::Fixed(whole + usize::from(digits[0].div_ceil(2)))
        }
        code::DECIMAL => {
            digits = [metadata.byte()?, metadata.byte()?];
            Size::Fixed(super::values::decimal_bytes(digits[0].into(), digits[1].into()))
        }
        code::BIT => Size::Fixed(usize::from(metadata.byte()? > 0) + usize::from(metadata.byte()?)),
        code::VARCHAR => counted(metadata.little_endian(2)?),
        code::BLOB | code::JSON | code::GEOMETRY | code::VECTOR => Size::Counted(metadata.byte()?.into()),
        code::STRING => {
            // The real type comes first, and two of its bits extend the length.
            let first = metadata.byte()?;
            let length = u64::from(!first & 0x30) << 4 | u64::from(metadata.byte()?);
            code = first | 0x30;
            if code == code::STRING { counted(length) } else { Size::Fixed(length as usize) }
        }
        _ => return Err(malformed(&format!("table map, or one with the unknown type {code}"))),
    };
    Ok(LoggedColumn { name: String::new(), code, size, digits, collation: None, labels: Vec::new() })
}
