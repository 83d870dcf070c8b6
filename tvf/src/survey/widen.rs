//! Wider types for the columns of a table, from the values that their present types would not keep.

use std::sync::Arc;

use arrow::array::StringArray;
use futures::TryStreamExt;
use quayside_types::{ColumnType, MAX_VARCHAR, Result, Zone};

use super::{FRACTION, INTEGER, Survey, decode_pieces, exact};
use crate::{Field, File, Format, ReadOptions, Reader, Split};

const MAX_DIGITS: usize = 38;

pub(super) fn can_widen(of: &ColumnType) -> bool {
    of.is_integer() || of.is_temporal() || of.max_bytes().is_some() || matches!(of, ColumnType::Decimal(..))
}

impl Survey {
    /// Adds only the values that do not fit their columns. `fields` are in a CSV file's order, each with the
    /// type of the column that it feeds, if there is one.
    pub async fn add_misfits(
        &mut self,
        file: &File,
        options: &ReadOptions,
        fields: Vec<(String, Option<ColumnType>)>,
    ) -> Result<()> {
        let field = |(name, of): (String, Option<ColumnType>)| Field {
            name,
            column_type: of.filter(can_widen),
            default: None,
        };
        let reader = Arc::new(Reader {
            fields_are_listed: matches!(options.format(file.path()), Format::Csv { .. }),
            ..Reader::new(options.clone(), fields.into_iter().map(field).collect(), exact(Zone::UTC))
        });
        let mut pieces = decode_pieces(reader.read_split(Split::whole(file.clone())), |_| Ok(()));
        while let Some(((), rows)) = pieces.try_next().await? {
            for misfits in rows.bad_values.chunk_by(|a, b| a.field == b.field) {
                let values = StringArray::from_iter_values(misfits.iter().map(|misfit| &misfit.value));
                self.column(&reader.fields[misfits[0].field].name)?.add(&values)?;
            }
        }
        Ok(())
    }

    /// A type that keeps both what a column of type `stored` holds and its misfits, if it has any.
    pub fn wider_type(&self, name: &str, stored: &ColumnType) -> Option<ColumnType> {
        let (_, misfits) =
            self.columns.iter().find(|(known, _)| known.to_lowercase() == name.to_lowercase())?;
        let decimal = || {
            let (precision, scale) = stored.digits()?;
            let whole = misfits.whole.max(usize::from(precision - scale));
            let scale = misfits.fraction.max(usize::from(scale));
            let fits = misfits.kinds & !(INTEGER | FRACTION) == 0 && whole + scale <= MAX_DIGITS;
            fits.then_some(ColumnType::Decimal(MAX_DIGITS as u8, scale as u8))
        };
        let wider = match (stored, misfits.column_type()) {
            (_, ColumnType::Null) => return None,
            (ColumnType::Char(_) | ColumnType::Varchar(_), _) => ColumnType::Varchar(MAX_VARCHAR),
            (ColumnType::Decimal(..), _) => decimal()?,
            (_, found @ ColumnType::DateTime(_)) if stored.is_temporal() => stored.common(&found),
            (_, ColumnType::BigInt) if stored.is_integer() => ColumnType::BigInt,
            _ if stored.is_integer() => decimal().unwrap_or(ColumnType::String),
            _ => return None,
        };
        Some(wider).filter(|wider| wider != stored)
    }
}
