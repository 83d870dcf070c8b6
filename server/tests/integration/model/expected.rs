//! What each key model means, one row at a time.

pub(super) type Row = Vec<Option<i64>>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Duplicate,
    Unique,
    /// Unique, with the first value as its sequence column.
    Sequenced,
    Aggregate,
}

pub(super) struct Column {
    pub(super) name: String,
    pub(super) fold: &'static str,
    pub(super) default: Option<i64>,
}

impl Column {
    pub(super) fn definition(&self, type_name: &str) -> String {
        let default = self.default.map_or(String::new(), |value| format!("DEFAULT '{value}'"));
        format!("{} {type_name} {} {default}", self.name, self.fold)
    }
}

/// One line of a load. A value is `None` where the line leaves the column out.
pub(super) struct Change {
    pub(super) values: Vec<Option<Option<i64>>>,
    pub(super) is_delete: bool,
}

pub(super) struct Expected {
    pub(super) kind: Kind,
    /// The first is the key.
    pub(super) columns: Vec<Column>,
    /// Each with whether it is a delete, which still holds its sequence.
    pub(super) rows: Vec<(Row, bool)>,
}

impl Expected {
    pub(super) fn new(kind: Kind) -> Self {
        let column = |(name, fold, default): (&str, _, _)| Column {
            name: name.into(),
            fold: if kind == Kind::Aggregate { fold } else { "" },
            default,
        };
        let columns = [
            ("k", "", None),
            ("a", "SUM", None),
            ("b", "REPLACE", Some(3)),
            ("c", "REPLACE_IF_NOT_NULL", None),
            ("e", "MIN", None),
        ];
        Self { kind, columns: columns.map(column).into(), rows: Vec::new() }
    }

    pub(super) fn create_table(&self, boundary: i64, end: i64) -> String {
        let (model, properties) = match self.kind {
            Kind::Duplicate => ("DUPLICATE", "'replication_num' = '1'"),
            Kind::Aggregate => ("AGGREGATE", "'replication_num' = '1'"),
            Kind::Unique => ("UNIQUE", "'enable_unique_key_skip_bitmap_column' = 'true'"),
            Kind::Sequenced => (
                "UNIQUE",
                "'enable_unique_key_skip_bitmap_column' = 'true', 'function_column.sequence_col' = 'a'",
            ),
        };
        let columns: Vec<_> = self.columns.iter().map(|column| column.definition("INT")).collect();
        format!(
            "CREATE TABLE t ({}) {model} KEY(k) PARTITION BY RANGE(k) (PARTITION low VALUES LESS THAN ('{boundary}'), \
             PARTITION high VALUES LESS THAN ('{end}')) DISTRIBUTED BY HASH(k) BUCKETS 2 PROPERTIES ({properties})",
            columns.join(", ")
        )
    }

    pub(super) fn sequence(&self) -> Option<usize> {
        (self.kind == Kind::Sequenced).then_some(1)
    }

    pub(super) fn apply(&mut self, change: Change) {
        let key = change.values[0].unwrap();
        let found = self.rows.iter().position(|(row, _)| self.kind != Kind::Duplicate && row[0] == key);
        if let (Some(found), Some(sequence)) = (found, self.sequence())
            && change.values[sequence].unwrap() < self.rows[found].0[sequence]
        {
            return;
        }
        let old = found.map(|found| self.rows.remove(found)).filter(|(_, is_delete)| !is_delete);
        let value = |(index, column): (usize, &Column)| {
            let Some((old, _)) = &old else { return change.values[index].unwrap_or(column.default) };
            let (old, Some(new)) = (old[index], change.values[index]) else { return old[index] };
            let both = old.into_iter().chain(new);
            match column.fold {
                "SUM" => both.reduce(|old, new| old + new),
                "MIN" => both.min(),
                "MAX" => both.max(),
                "REPLACE_IF_NOT_NULL" => new.or(old),
                _ => new,
            }
        };
        self.rows.push((self.columns.iter().enumerate().map(value).collect(), change.is_delete));
    }

    pub(super) fn delete(&mut self, matches: impl Fn(&Row) -> bool) {
        self.rows.iter_mut().for_each(|(row, is_delete)| *is_delete |= matches(row));
    }

    pub(super) fn visible(&self) -> Vec<Row> {
        let mut rows: Vec<Row> =
            self.rows.iter().filter(|(_, is_delete)| !is_delete).map(|(row, _)| row.clone()).collect();
        rows.sort();
        rows
    }
}
