//! The shell's session, which is in this process or on a server.

use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use quayside::datafusion::arrow::array::RecordBatch;
use quayside::{
    ColumnType, Engine, Heading, Outcome, Process, Result, Rows, Session, SqlMode, Unparsed, User,
};
use quayside_types::bail;
use tokio_util::sync::CancellationToken;

use super::server::{Login, ServerSession};

/// Each value as clients see it. `None` is NULL.
pub(super) type Row = Vec<Option<String>>;

/// As much of a type as MySQL's protocol tells, so that both kinds of link print alike.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Boolean,
    Number,
    Text,
}

pub(super) struct Column {
    pub(super) name: String,
    pub(super) kind: Kind,
}

pub(super) enum Reply<'a> {
    Rows { columns: Vec<Column>, batches: BoxStream<'a, Result<Vec<Row>>> },
    Done { rows: u64, filtered: u64, info: String },
}

pub(super) enum Statement {
    Tokens(Unparsed),
    Text(String),
}

pub(crate) enum Link {
    Directory(Engine, Box<Session>),
    Server(Box<ServerSession>),
}

/// Reaches the same place as a link, from outside its session.
#[derive(Clone)]
pub(super) enum Observer {
    Directory(Engine, Arc<Process>),
    Server(Login, Option<u32>),
}

impl Link {
    pub(crate) fn here(engine: &Engine) -> Self {
        Self::Directory(engine.clone(), Box::new(engine.session(&User::root())))
    }

    pub(crate) async fn to_server(login: Login) -> Result<Self> {
        Ok(Self::Server(Box::new(ServerSession::log_in(login).await?)))
    }

    pub(super) fn observer(&self) -> Observer {
        match self {
            Self::Directory(engine, session) => {
                Observer::Directory(engine.clone(), Arc::clone(session.process()))
            }
            Self::Server(session) => Observer::Server(session.login.clone(), session.id()),
        }
    }

    pub(super) fn database(&self) -> Option<&str> {
        match self {
            Self::Directory(_, session) => session.database(),
            Self::Server(session) => session.database.as_deref(),
        }
    }

    pub(super) async fn use_database(&mut self, name: &str) -> Result<()> {
        match self {
            Self::Directory(_, session) => session.use_database(name),
            Self::Server(session) => {
                session.execute(format!("USE {}", quayside_sql::quote_name(name))).await.map(drop)
            }
        }
    }

    /// A server's session is taken to quote as Doris does.
    pub(super) fn sql_mode(&self) -> SqlMode {
        match self {
            Self::Directory(_, session) => session.sql_mode(),
            Self::Server(_) => SqlMode::default(),
        }
    }

    pub(super) fn split(&self, script: &str) -> Result<Vec<Statement>> {
        Ok(match self {
            Self::Directory(_, session) => {
                session.split(script)?.into_iter().map(Statement::Tokens).collect()
            }
            Self::Server(_) => {
                let texts = quayside_sql::split_text(script, self.sql_mode())?;
                texts.into_iter().map(|text| Statement::Text(text.to_owned())).collect()
            }
        })
    }

    pub(super) async fn execute(
        &mut self,
        statement: Statement,
        interrupted: &CancellationToken,
    ) -> Result<Reply<'_>> {
        match (self, statement) {
            (Self::Server(session), Statement::Text(text)) => session.execute(text).await,
            (Self::Directory(engine, session), Statement::Tokens(statement)) => {
                Ok(match session.execute(statement).await? {
                    Outcome::Rows(rows) => as_text(rows),
                    Outcome::Done(done) => {
                        // The process may be about to end, and the next statement may want the rows.
                        if done.verb == "LOAD" {
                            interrupted.run_until_cancelled(engine.finish_jobs()).await;
                        }
                        Reply::Done { rows: done.rows, filtered: done.filtered, info: done.info }
                    }
                })
            }
            _ => bail!(Internal, "the statement was split for another link"),
        }
    }

    /// Gives up a server's session, whose statement has not answered.
    pub(super) fn abandon(&mut self) {
        if let Self::Server(session) = self {
            session.disconnect();
        }
    }

    /// A server's jobs go on without the shell.
    pub(super) async fn finish_jobs(&self) {
        if let Self::Directory(engine, _) = self {
            engine.finish_jobs().await;
        }
    }
}

fn as_text(Rows { headings, batches }: Rows) -> Reply<'static> {
    let column = |Heading { name, column_type }: &Heading| {
        let kind = match column_type {
            ColumnType::Boolean => Kind::Boolean,
            of if of.is_number() => Kind::Number,
            _ => Kind::Text,
        };
        Column { name: name.clone(), kind }
    };
    let columns = headings.iter().map(column).collect();
    let rows = move |batch: Result<RecordBatch>| {
        let batch = batch?;
        let formatters = Heading::formatters(&headings, &batch)?;
        Ok((0..batch.num_rows())
            .map(|row| formatters.iter().map(|column| column.text(row)).collect())
            .collect())
    };
    Reply::Rows { columns, batches: batches.map(rows).boxed() }
}

impl Observer {
    pub(super) fn user(&self) -> &str {
        match self {
            Self::Directory(..) => "root",
            Self::Server(login, _) => &login.user,
        }
    }

    pub(super) async fn query(&self, statement: String) -> Result<Vec<Row>> {
        match self {
            Self::Directory(engine, _) => engine.session(&User::root()).sql(&statement).await?.text().await,
            Self::Server(login, _) => {
                match ServerSession::open(login.clone()).await?.execute(statement).await? {
                    Reply::Rows { batches, .. } => batches.try_concat().await,
                    Reply::Done { .. } => Ok(Vec::new()),
                }
            }
        }
    }

    /// Stops the link's statement, unless that has begun to commit.
    pub(super) async fn cancel(&self) -> Result<()> {
        match self {
            Self::Directory(_, process) => process.cancel(),
            Self::Server(_, Some(id)) => _ = self.query(format!("KILL QUERY {id}")).await?,
            Self::Server(_, None) => {}
        }
        Ok(())
    }
}
