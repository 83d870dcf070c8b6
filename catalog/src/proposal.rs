//! Changes of columns that a load makes in the commit of its rows.
//!
//! The load writes to a private copy of its table, whose definition remembers the one that it was made from. The
//! commit then makes each column that differs between those two as the load has it. Two loads that meet the same new
//! field give it the same id, and so agree. Had the id gone to another column, the rows would be read as that one's.

use std::sync::Arc;

use quayside_types::{ColumnId, Result, bail};

use crate::{Column, State, Table, TableDef};

fn column(def: &TableDef, id: ColumnId) -> Option<&Column> {
    def.columns.iter().find(|column| column.id == id)
}

impl Table {
    /// A copy to load into. `def` may add, drop, rename and widen columns, but not need the rows rewritten.
    pub fn with_proposed(&self, def: TableDef) -> Arc<Self> {
        let based_on = self.def.based_on.clone().or_else(|| Some(Arc::clone(&self.def)));
        Arc::new(Self { def: Arc::new(TableDef { based_on, ..def }), ..self.clone() })
    }

    /// Makes the changes that `proposed` has, if it has any.
    pub fn adopt(&mut self, proposed: &TableDef, state: &mut State) -> Result<()> {
        let Some(base) = &proposed.based_on else { return Ok(()) };
        let mut def = TableDef::clone(&self.def);
        let dropped = |id: ColumnId| column(base, id).is_some() && column(proposed, id).is_none();
        def.columns.retain(|column| !dropped(column.id));
        let mut agrees = true;
        for wanted in proposed.columns.iter().filter(|wanted| column(base, wanted.id) != Some(wanted)) {
            match def.columns.iter_mut().find(|present| present.id == wanted.id) {
                Some(present) => {
                    agrees &= present == wanted || column(base, wanted.id) == Some(present);
                    present.clone_from(wanted);
                }
                None => {
                    agrees &= wanted.id.0 >= self.def.next_column_id;
                    def.columns.insert(def.visible_columns().count(), wanted.clone());
                }
            }
        }
        agrees &= def.columns.iter().enumerate().all(|(at, column)| def.find(&column.name) == Some(at));
        if base.declarations != proposed.declarations {
            agrees &= [&base.declarations, &proposed.declarations].contains(&&def.declarations);
            def.declarations.clone_from(&proposed.declarations);
        }
        if !agrees {
            bail!(Conflict, "the columns of table {} changed during the load; send it again", self.name);
        }
        if def.columns != self.def.columns {
            def.next_column_id = def.next_column_id.max(proposed.next_column_id);
            def.record_schema_change(state.new_ids(1), state.clock.now());
            self.def = Arc::new(def);
        }
        Ok(())
    }
}
