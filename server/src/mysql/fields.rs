//! Reads the fields of a packet, and parameters in the binary form that prepared statements use.

use quayside_sql::Literal;

const UNSIGNED: u8 = 0x80;

/// What is left of a packet.
pub(super) struct Fields<'a>(pub(super) &'a [u8]);

impl<'a> Fields<'a> {
    pub(super) fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    pub(super) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    fn unsigned(&mut self, width: usize) -> Option<u64> {
        Some(self.take(width)?.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    /// Bytes that follow their length.
    pub(super) fn counted(&mut self) -> Option<&'a [u8]> {
        let length = match self.unsigned(1)? {
            0xFC => self.unsigned(2)?,
            0xFD => self.unsigned(3)?,
            0xFE => self.unsigned(8)?,
            short => short,
        };
        self.take(length.try_into().ok()?)
    }

    fn text(&mut self) -> Option<String> {
        String::from_utf8(self.counted()?.to_vec()).ok()
    }
}

/// Drivers give a BLOB and a string the same types.
pub(super) fn text_or_bytes(bytes: Vec<u8>) -> Literal {
    String::from_utf8(bytes).map_or_else(|fault| Literal::Bytes(fault.into_bytes()), Literal::Text)
}

pub(super) fn parameter([kind, flags]: [u8; 2], fields: &mut Fields) -> Option<Literal> {
    let mut integer = |width: usize| {
        let (value, unused) = (fields.unsigned(width)?, 64 - 8 * width);
        Some(Literal::Number(if flags & UNSIGNED == 0 {
            ((value << unused) as i64 >> unused).to_string()
        } else {
            value.to_string()
        }))
    };
    match kind {
        0x01 => integer(1),
        0x02 | 0x0D => integer(2),
        0x03 | 0x09 => integer(4),
        0x08 => integer(8),
        0x04 => Some(Literal::Number(format!("{:e}", f32::from_le_bytes(fields.array()?)))),
        0x05 => Some(Literal::Number(format!("{:e}", f64::from_le_bytes(fields.array()?)))),
        0x00 | 0xF6 => fields.text().map(Literal::Number),
        0x06 => Some(Literal::Null),
        // Parts that are zero may be left off the end.
        0x07 | 0x0A | 0x0C => {
            let mut parts = Fields(fields.counted()?);
            let [year, month, day, hour, minute, second, micros] =
                [2, 1, 1, 1, 1, 1, 4].map(|width| parts.unsigned(width).unwrap_or(0));
            let time = match (kind, micros) {
                (0x0A, _) => String::new(),
                (_, 0) => format!(" {hour:02}:{minute:02}:{second:02}"),
                _ => format!(" {hour:02}:{minute:02}:{second:02}.{micros:06}"),
            };
            Some(Literal::Text(format!("{year:04}-{month:02}-{day:02}{time}")))
        }
        0x0B => {
            let mut parts = Fields(fields.counted()?);
            let [negative, days, hour, minute, second, micros] =
                [1, 4, 1, 1, 1, 4].map(|width| parts.unsigned(width).unwrap_or(0));
            let (sign, fraction) = (
                if negative == 1 { "-" } else { "" },
                if micros > 0 { format!(".{micros:06}") } else { String::new() },
            );
            Some(Literal::Text(format!("{sign}{:02}:{minute:02}:{second:02}{fraction}", days * 24 + hour)))
        }
        0x0F | 0xF5 | 0xF7..=0xFE => fields.counted().map(|bytes| text_or_bytes(bytes.to_vec())),
        _ => None,
    }
}
