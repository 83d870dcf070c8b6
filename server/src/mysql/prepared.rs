//! A connection's prepared statements, and the packets that bind their parameters.

use std::collections::HashMap;

use quayside_sql::{Literal, Unparsed};
use quayside_types::{Error, Result, bail, error};

use super::fields::{Fields, parameter, text_or_bytes};
use super::packet::MAX_COMMAND_BYTES;

const MAX_STATEMENTS: usize = 16_382;

#[derive(Default)]
pub(super) struct Statements {
    open: HashMap<u32, Prepared>,
    last_id: u32,
}

struct Prepared {
    statement: Unparsed,
    /// Each parameter's type and flags. A client sends them only when they change.
    types: Vec<[u8; 2]>,
    /// Values that were sent ahead in pieces.
    long_data: HashMap<usize, Vec<u8>>,
    long_bytes: usize,
}

fn malformed() -> Error {
    error!(Invalid, "Malformed packet: a parameter is cut short, or has a type that Quayside cannot read")
}

impl Statements {
    pub(super) fn add(&mut self, statement: Unparsed) -> Result<u32> {
        if self.open.len() == MAX_STATEMENTS {
            bail!(Limit, "a connection may hold at most {MAX_STATEMENTS} prepared statements");
        }
        self.last_id = self.last_id.wrapping_add(1);
        self.open.insert(
            self.last_id,
            Prepared { statement, types: Vec::new(), long_data: HashMap::new(), long_bytes: 0 },
        );
        Ok(self.last_id)
    }

    fn find(&mut self, fields: &mut Fields) -> Result<&mut Prepared> {
        // MariaDB's drivers name the latest statement by the highest id.
        let id =
            fields.array().map(u32::from_le_bytes).map(|id| if id == u32::MAX { self.last_id } else { id });
        id.and_then(|id| self.open.get_mut(&id))
            .ok_or_else(|| error!(Invalid, "Unknown prepared statement handler"))
    }

    pub(super) fn close(&mut self, packet: &[u8]) {
        Fields(packet).array().map(|id| self.open.remove(&u32::from_le_bytes(id)));
    }

    pub(super) fn reset(&mut self, packet: &[u8]) -> Result<()> {
        self.find(&mut Fields(packet))
            .map(|prepared| (prepared.long_data, prepared.long_bytes) = (HashMap::new(), 0))
    }

    pub(super) fn add_long_data(&mut self, packet: &[u8]) {
        let mut fields = Fields(packet);
        if let (Ok(prepared), Some(index)) = (self.find(&mut fields), fields.array().map(u16::from_le_bytes))
        {
            prepared.long_bytes += fields.0.len();
            if prepared.long_bytes <= MAX_COMMAND_BYTES {
                prepared.long_data.entry(index.into()).or_default().extend_from_slice(fields.0);
            }
        }
    }

    pub(super) fn bind(&mut self, packet: &[u8]) -> Result<Unparsed> {
        let mut fields = Fields(packet);
        let prepared = self.find(&mut fields)?;
        let long_data = std::mem::take(&mut prepared.long_data);
        if std::mem::take(&mut prepared.long_bytes) > MAX_COMMAND_BYTES {
            bail!(Limit, "the parameters are bigger than 'max_allowed_packet', {MAX_COMMAND_BYTES} bytes");
        }
        let values = prepared.values(fields, long_data).ok_or_else(malformed)?;
        prepared.statement.bind_literals(&values)
    }
}

impl Prepared {
    fn values(&mut self, mut fields: Fields, mut long_data: HashMap<usize, Vec<u8>>) -> Option<Vec<Literal>> {
        // A request for a cursor, which a server may decline, and a count that is always 1.
        fields.take(5)?;
        let count = self.statement.parameter_count();
        if count == 0 {
            return Some(Vec::new());
        }
        let nulls = fields.take(count.div_ceil(8))?;
        if fields.array()? == [1] {
            self.types = fields.take(2 * count)?.as_chunks().0.to_vec();
        }
        let value = |index: usize| match long_data.remove(&index) {
            Some(bytes) => Some(text_or_bytes(bytes)),
            None if nulls[index / 8] >> (index % 8) & 1 == 1 => Some(Literal::Null),
            None => parameter(*self.types.get(index)?, &mut fields),
        };
        (0..count).map(value).collect()
    }
}
