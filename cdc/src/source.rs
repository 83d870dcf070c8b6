//! What a job asks of either kind of database.

use std::fmt;
use std::sync::Arc;

use quayside_types::{Properties, Result, Zone};

use crate::options::{Kind, Options};
use crate::{CopyStream, Log, Position, SourceTable, mysql, postgres};

/// A database, and the tables that are chosen from it. `Display` gives its address, without the password.
#[derive(Clone)]
pub struct Source {
    options: Arc<Options>,
}

/// Where a job begins.
pub struct Start {
    pub position: Position,
    pub tables: Vec<SourceTable>,
    /// The rows at `position`, as one stream for each connection. Each item has its table's index and its columns.
    /// With `offset = latest` there are none.
    pub copy: Vec<CopyStream>,
}

impl Source {
    /// Checks the options, and contacts nothing. `kind` is `POSTGRES` or `MYSQL`. `job` is unique among all servers'
    /// jobs, and has only lower-case letters, digits and `_`. Zoned times become DATETIME values in `zone`.
    pub fn new(kind: &str, options: Properties, job: &str, zone: Zone) -> Result<Self> {
        Ok(Self { options: Arc::new(Options::new(kind, options, job, zone)?) })
    }

    /// Checks that the source can be followed, changes nothing there, and gives the chosen tables.
    pub async fn tables(&self) -> Result<Vec<SourceTable>> {
        match self.options.kind {
            Kind::Postgres => postgres::tables(&self.options).await,
            Kind::Mysql => mysql::tables(&self.options).await,
        }
    }

    /// Begins afresh with the tables of these names, in this order. What an earlier start has made is replaced.
    pub async fn start(&self, tables: &[String]) -> Result<Start> {
        match self.options.kind {
            Kind::Postgres => postgres::start(&self.options, tables).await,
            Kind::Mysql => mysql::start(&self.options, tables).await,
        }
    }

    /// Reads the log after `position`. `tables` are the definitions that were stored with it.
    pub async fn follow(&self, position: &Position, tables: Vec<SourceTable>) -> Result<Log> {
        match self.options.kind {
            Kind::Postgres => postgres::follow(&self.options, position, tables).await,
            Kind::Mysql => mysql::follow(&self.options, position, tables).await,
        }
    }

    /// Drops the slot and the publication that [`Self::start`] has made, if they are there.
    pub async fn release(&self) -> Result<()> {
        match self.options.kind {
            Kind::Postgres => postgres::release(&self.options).await,
            Kind::Mysql => Ok(()),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.options.fmt(f)
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Source({self})")
    }
}
