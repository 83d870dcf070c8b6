//! The fields that a Routine Load's clauses may name besides those of its records.

use std::collections::HashSet;

use quayside_catalog::TableDef;
use quayside_tvf::{Envelope, MessageField};
use quayside_types::{KeyModel, Properties, Result, bail};

use super::{Clauses, RowOptions};
use crate::pipeline::mapping::names_in;

impl RowOptions {
    /// Takes the option `envelope`, and makes a path column of each message field that the clauses name.
    pub(crate) fn take_message_fields(&mut self, properties: &mut Properties) -> Result<()> {
        if !matches!(self.clauses, Some(Clauses::Routine(_))) {
            return Ok(());
        }
        self.envelope = Envelope::parse(&properties.take("envelope").unwrap_or_default())?;
        let delete_on = self.deletion.condition();
        let derived = self.mappings.iter().flat_map(|mapping| &mapping.value);
        let expressions = derived.chain(&self.preceding_filter).chain(&self.condition).chain(delete_on);
        let listed =
            self.mappings.iter().filter(|mapping| mapping.value.is_none()).map(|mapping| &mapping.name);
        let mut named: HashSet<String> = expressions.flat_map(names_in).collect();
        named.extend(listed.chain(&self.sequence).map(|name| name.to_lowercase()));
        named.insert(MessageField::DeleteSign.name().to_owned());

        let of_envelope = MessageField::OF_ENVELOPE.into_iter().filter(|_| self.envelope.is_some());
        let known = MessageField::OF_KAFKA.into_iter().chain(of_envelope);
        self.message_fields = known.filter(|field| named.contains(field.name())).collect();
        self.path_columns = self.message_fields.iter().map(|field| field.name().to_owned()).collect();
        // In a list, one of these is no field of the record.
        let fields = &self.path_columns;
        self.mappings
            .retain(|mapping| mapping.value.is_some() || !fields.contains(&mapping.name.to_lowercase()));
        Ok(())
    }

    pub(crate) fn message_field(&self, name: &str) -> Option<MessageField> {
        self.message_fields.iter().copied().find(|field| field.name() == name)
    }

    pub(crate) fn check_envelope(&self, def: &TableDef) -> Result<()> {
        if self.envelope.is_none() {
            return Ok(());
        }
        if def.model != KeyModel::Unique {
            bail!(Invalid, "an envelope updates and deletes rows, so it needs a Unique Key table");
        }
        // A delete may carry only its key, and a row that is updated out of a filter would stay as it was.
        let keys = self.key_fields(def);
        let is_steady = |name: &String| {
            keys.contains(name)
                || self.message_field(name).is_some()
                || def.find(name).is_some_and(|at| def.columns[at].key)
        };
        let filters = self.preceding_filter.iter().chain(&self.condition);
        match filters.flat_map(names_in).filter(|name| !is_steady(name)).min() {
            Some(name) => bail!(
                Unsupported,
                "with an envelope, a filter on {name} would miss deletes and updates, since it is not part of the \
                 key: use WITH MERGE, and give DELETE ON the rows to leave out"
            ),
            None => Ok(()),
        }
    }

    /// The names, in lower case, from which the table's key is made.
    pub(crate) fn key_fields(&self, def: &TableDef) -> HashSet<String> {
        let keys = def.columns.iter().filter(|column| column.key);
        let mut names: HashSet<String> = keys.map(|column| column.name.to_lowercase()).collect();
        for mapping in self.mappings.iter().rev() {
            if let Some(value) = &mapping.value
                && names.remove(&mapping.name.to_lowercase())
            {
                names.extend(names_in(value));
            }
        }
        names
    }
}
