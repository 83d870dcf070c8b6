//! The tables that a user may see, for front doors and `information_schema` to describe.

use quayside_catalog::{State, Table, View};
use quayside_sql::quote_text;
use quayside_types::{ColumnType, DefaultValue, KeyModel};

use crate::rights::Rights;

#[derive(Clone, Debug)]
pub struct TableInfo {
    pub id: i64,
    pub database_id: i64,
    pub database: String,
    pub name: String,
    pub comment: String,
    /// `None` for a view.
    pub model: Option<KeyModel>,
    pub is_temporary: bool,
    /// A view's query, without its secrets, if the user may see it.
    pub query: Option<String>,
    pub columns: Vec<ColumnInfo>,
    /// Stored rows, which in a keyed table include those that later ones replace.
    pub rows: u64,
    pub bytes: u64,
}

impl TableInfo {
    /// What drivers are told is its primary key. Only a Unique table has one.
    pub fn primary_key(&self) -> impl Iterator<Item = &ColumnInfo> {
        self.columns.iter().filter(|column| column.key && self.model == Some(KeyModel::Unique))
    }
}

#[derive(Clone, Debug)]
pub struct ColumnInfo {
    pub name: String,
    pub column_type: ColumnType,
    pub nullable: bool,
    pub key: bool,
    pub aggregation: Option<&'static str>,
    pub default: Option<String>,
    /// Whether `default` is an expression rather than a value.
    pub default_is_computed: bool,
    pub auto_increment: bool,
    /// The expression of a generated column.
    pub generated: Option<String>,
    pub comment: String,
}

pub(crate) fn of_table(state: &State, table: &Table) -> TableInfo {
    let column = |column: &quayside_catalog::Column| ColumnInfo {
        name: column.name.clone(),
        column_type: column.column_type.clone(),
        nullable: column.nullable,
        key: column.key,
        aggregation: column.aggregation.map(|how| how.keyword()),
        default: column.default.as_ref().map(|default| {
            if let DefaultValue::Literal(text) = default { text.clone() } else { default_keyword(default) }
        }),
        default_is_computed: !matches!(column.default, None | Some(DefaultValue::Literal(_))),
        auto_increment: column.auto_increment.is_some(),
        generated: column.generated.clone(),
        comment: column.comment.clone(),
    };
    let rowsets = || table.regular_partitions().flat_map(|partition| partition.rowsets());
    TableInfo {
        id: table.id.0,
        database_id: table.database.0,
        database: state.database_name(table.database).to_owned(),
        name: table.name.clone(),
        comment: table.def.comment.clone(),
        model: Some(table.def.model),
        is_temporary: table.owner.is_some(),
        query: None,
        columns: table.def.visible_columns().map(column).collect(),
        rows: rowsets().map(|rowset| rowset.extent.rows - rowset.deleted_rows()).sum(),
        bytes: rowsets().map(|rowset| rowset.extent.bytes).sum(),
    }
}

fn of_view(state: &State, rights: Rights, view: &View) -> TableInfo {
    let column = |(name, column_type): &(String, ColumnType)| ColumnInfo {
        name: name.clone(),
        column_type: column_type.clone(),
        nullable: true,
        key: false,
        aggregation: None,
        default: None,
        default_is_computed: false,
        auto_increment: false,
        generated: None,
        comment: String::new(),
    };
    TableInfo {
        id: view.id.0,
        database_id: view.database.0,
        database: state.database_name(view.database).to_owned(),
        name: view.name.clone(),
        comment: view.comment.clone(),
        model: None,
        is_temporary: view.owner.is_some(),
        query: rights.require_view_text(view).and_then(|()| quayside_sql::redact(&view.query)).ok(),
        columns: view.shape.iter().map(column).collect(),
        rows: 0,
        bytes: 0,
    }
}

/// In the order of their names. `is_wanted` is given a database's name and a table's.
pub(crate) fn tables(
    state: &State,
    rights: Rights,
    is_wanted: impl Fn(&str, &str) -> bool,
) -> Vec<TableInfo> {
    let mut found = Vec::new();
    for database in state.live_databases() {
        let is_shown =
            |name: &str| is_wanted(&database.name, name) && rights.sees_table(&database.name, name);
        found.extend(
            state
                .tables_in(database.id)
                .filter(|table| is_shown(&table.name))
                .map(|table| of_table(state, table)),
        );
        found.extend(
            state
                .views_in(database.id)
                .filter(|view| is_shown(&view.name))
                .map(|view| of_view(state, rights, view)),
        );
    }
    found.sort_by(|a, b| (&a.database, &a.name).cmp(&(&b.database, &b.name)));
    found
}

pub(crate) fn default_keyword(default: &DefaultValue) -> String {
    match default {
        DefaultValue::Literal(text) => quote_text(text),
        DefaultValue::CurrentDate => "CURRENT_DATE".to_owned(),
        DefaultValue::CurrentTimestamp(0) => "CURRENT_TIMESTAMP".to_owned(),
        DefaultValue::CurrentTimestamp(digits) => format!("CURRENT_TIMESTAMP({digits})"),
    }
}
