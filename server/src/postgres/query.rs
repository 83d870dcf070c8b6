//! Simple and extended queries.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{Sink, SinkExt, StreamExt, TryStreamExt, stream};
use pgwire::api::copy::send_copy_in_response;
use pgwire::api::portal::{Format, Portal};
use pgwire::api::query::{ExtendedQueryHandler, SimpleQueryHandler, send_query_response};
use pgwire::api::results::{DescribePortalResponse, FieldInfo, QueryResponse, Response, Tag};
use pgwire::api::stmt::QueryParser;
use pgwire::api::store::PortalStore;
use pgwire::api::{ClientInfo, ClientPortalStore, DEFAULT_NAME, PgWireConnectionState, Type};
use pgwire::error::{PgWireError, PgWireResult};
use pgwire::messages::PgWireBackendMessage;
use pgwire::messages::extendedquery::{Describe, Sync as SyncMessage, TARGET_TYPE_BYTE_PORTAL};
use quayside::{Description, Done, Error, ErrorKind, Heading, Outcome, Parameter, Result, Unparsed};
use quayside_sql::CursorCommand;
use quayside_types::bail;

use super::catalog::CatalogQuery;
use super::{Handler, error_info, failure, parameters, results};

#[derive(Clone)]
enum Statement {
    Ours(Unparsed),
    Catalog(Arc<CatalogQuery>),
    Cursor(CursorCommand),
}

/// To a Postgres client, a table in a missing schema is a missing table.
fn as_missing_table(statement: &Unparsed) -> impl Fn(Error) -> Error + use<> {
    let is_about_rows = statement.is_about_rows();
    move |error| match error.kind() {
        ErrorKind::UnknownDatabase if is_about_rows => Error::new(ErrorKind::UnknownTable, error.to_string()),
        _ => error,
    }
}

impl Handler {
    async fn statements(&self, script: String) -> Result<Vec<Statement>> {
        if let Some(query) = CatalogQuery::recognise(&self.0.backend, &script).await? {
            return Ok(vec![Statement::Catalog(query)]);
        }
        let sort = |statement: Unparsed| {
            Ok(statement.cursor_command()?.map_or(Statement::Ours(statement), Statement::Cursor))
        };
        self.connection()?.statements(script).await?.into_iter().map(sort).collect()
    }

    async fn respond(
        &self,
        statement: Statement,
        values: Vec<Parameter>,
        formats: &Format,
        described: Option<&[Heading]>,
    ) -> Result<Response> {
        let connection = self.connection()?;
        let tag = if matches!(statement, Statement::Cursor(_)) { "FETCH" } else { "SELECT" };
        let outcome = match statement {
            Statement::Cursor(command) => self.on_cursor(command, &values).await?,
            Statement::Catalog(query) => {
                connection.session.lock().await.check_not_failed()?;
                Outcome::Rows(query.run(connection, Some(values)).await?)
            }
            Statement::Ours(statement) => {
                let reword = as_missing_table(&statement);
                let bound = if values.is_empty() { statement } else { statement.bind(&values)? };
                connection.execute(bound).await.map_err(reword)?
            }
        };
        let rows = match outcome {
            Outcome::Rows(rows) => rows,
            Outcome::Done(Done { verb, rows, .. }) => {
                return Ok(match verb {
                    "BEGIN" => Response::TransactionStart(Tag::new(verb)),
                    "COMMIT" | "ROLLBACK" | "DISCARD ALL" => {
                        self.0.cursors.lock().end_transaction(verb);
                        Response::TransactionEnd(Tag::new(verb))
                    }
                    "INSERT" => Response::Execution(Tag::new(verb).with_oid(0).with_rows(rows as usize)),
                    "UPDATE" | "DELETE" | "MERGE" | "MOVE" => {
                        Response::Execution(Tag::new(verb).with_rows(rows as usize))
                    }
                    _ => Response::Execution(Tag::new(verb)),
                });
            }
        };
        let (headings, fields) = (rows.headings.clone(), Arc::new(results::fields(&rows.headings, formats)?));
        if described.is_some_and(|described| {
            !described
                .iter()
                .map(|heading| results::pg_type(&heading.column_type))
                .eq(fields.iter().map(|field| field.datatype().clone()))
        }) {
            bail!(Unsupported, "cached plan must not change result type");
        }
        let encoding = Arc::clone(&fields);
        let batches =
            connection.backend.encode(rows, move |batch| results::rows(&headings, &encoding, batch));
        let mut response = QueryResponse::new(
            fields,
            batches.map_err(failure).map_ok(|rows| stream::iter(rows).map(Ok)).try_flatten(),
        );
        response.set_command_tag(tag);
        Ok(Response::Query(response))
    }

    async fn run_script<C>(&self, client: &mut C, script: String) -> PgWireResult<Vec<Response>>
    where
        C: ClientInfo + ClientPortalStore + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::PortalStore: PortalStore,
        C::Error: Debug,
        PgWireError: From<C::Error>,
    {
        let statements = self.statements(script).await.map_err(failure)?;
        if statements
            .iter()
            .rev()
            .skip(1)
            .any(|statement| matches!(statement, Statement::Ours(statement) if statement.is_copy() && !statement.has_query()))
        {
            return Err(failure(quayside_types::error!(
                Unsupported,
                "COPY must be the last statement of its message"
            )));
        }
        let count = statements.len();
        // Each result is sent before the next statement runs, so that an error stops the script.
        for (number, statement) in (1..).zip(statements) {
            if number < count {
                self.connection().map_err(failure)?.session.lock().await.begin_batch();
            }
            let response = match statement {
                Statement::Ours(copy) if copy.is_copy() => self.copy(client, copy).await?,
                other => {
                    self.respond(other, Vec::new(), &Format::UnifiedText, None).await.map_err(failure)?
                }
            };
            match response {
                Response::CopyIn(copy) => {
                    send_copy_in_response(client, copy).await?;
                    client.set_state(PgWireConnectionState::CopyInProgress(false));
                }
                Response::Query(rows) => send_query_response(client, rows, true).await?,
                Response::Execution(tag)
                | Response::TransactionStart(tag)
                | Response::TransactionEnd(tag) => {
                    // The last statement is not reported as done if the commit fails.
                    if number == count {
                        self.end_batch().await.map_err(failure)?;
                    }
                    pgwire::api::query::send_execution_response(client, tag).await?
                }
                _ => {}
            }
        }
        Ok(Vec::from_iter((count == 0).then_some(Response::EmptyQuery)))
    }
}

#[async_trait]
impl SimpleQueryHandler for Handler {
    async fn do_query<C>(&self, client: &mut C, script: &str) -> PgWireResult<Vec<Response>>
    where
        C: ClientInfo + ClientPortalStore + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::PortalStore: PortalStore,
        C::Error: Debug,
        PgWireError: From<C::Error>,
    {
        self.run_script(client, script.to_owned()).await
    }

    /// pgwire's own would put back the transaction status from before the script.
    async fn on_query<C>(
        &self,
        client: &mut C,
        query: pgwire::messages::simplequery::Query,
    ) -> PgWireResult<()>
    where
        C: ClientInfo + ClientPortalStore + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::PortalStore: PortalStore,
        C::Error: Debug,
        PgWireError: From<C::Error>,
    {
        if !self.run_script(client, query.query).await?.is_empty() {
            client
                .feed(PgWireBackendMessage::EmptyQueryResponse(
                    pgwire::messages::response::EmptyQueryResponse::new(),
                ))
                .await?;
        }
        if let PgWireConnectionState::CopyInProgress(_) = client.state() {
            return Ok(());
        }
        self.end_batch().await.map_err(failure)?;
        self.report_status(client).await?;
        let status = client.transaction_status();
        pgwire::api::query::send_ready_for_query(client, status).await
    }
}

#[derive(Clone)]
pub(super) struct Prepared {
    statement: Statement,
    parameters: Vec<Type>,
    are_plain_values: bool,
    headings: Vec<Heading>,
}

#[async_trait]
impl QueryParser for Handler {
    type Statement = Prepared;

    async fn parse_sql<C>(
        &self,
        _: &C,
        text: &str,
        declared: &[Option<Type>],
    ) -> PgWireResult<Option<Prepared>>
    where
        C: ClientInfo + Unpin + Send + Sync,
    {
        let prepare = async {
            let connection = self.connection()?;
            let mut statements = self.statements(text.to_owned()).await?;
            if statements.len() > 1 {
                bail!(Syntax, "cannot insert multiple commands into a prepared statement");
            }
            let Some(statement) = statements.pop() else { return Ok(None) };
            let mut declared: Vec<Option<Type>> =
                declared.iter().map(|known| known.clone().filter(|known| *known != Type::UNKNOWN)).collect();
            if let Statement::Catalog(query) = &statement {
                query.declare_parameters(&mut declared);
            }
            let known: Vec<_> =
                declared.iter().map(|known| known.as_ref().map(parameters::column_type)).collect();
            let description = match &statement {
                Statement::Ours(statement) => connection
                    .describe(statement.clone(), known)
                    .await
                    .map_err(as_missing_table(statement))?,
                Statement::Catalog(query) => Description {
                    parameters: vec![quayside::ColumnType::String; known.len()],
                    are_plain_values: false,
                    headings: Arc::clone(query).run(connection, None).await?.headings,
                },
                Statement::Cursor(CursorCommand::Declare { query, .. }) => {
                    Description { headings: Vec::new(), ..connection.describe(query.clone(), known).await? }
                }
                Statement::Cursor(CursorCommand::Fetch { name, skips: false, .. }) => {
                    Description { headings: self.0.cursors.lock().headings(name)?, ..Description::default() }
                }
                Statement::Cursor(_) => Description::default(),
            };
            let parameter = |(index, inferred)| {
                declared.get(index).cloned().flatten().unwrap_or_else(|| parameters::asked_type(inferred))
            };
            Ok(Some(Prepared {
                statement,
                parameters: description.parameters.iter().enumerate().map(parameter).collect(),
                are_plain_values: description.are_plain_values,
                headings: description.headings,
            }))
        };
        prepare.await.map_err(failure)
    }

    fn get_parameter_types(&self, prepared: &Prepared) -> PgWireResult<Vec<Type>> {
        Ok(prepared.parameters.clone())
    }

    fn get_result_schema(
        &self,
        prepared: &Prepared,
        formats: Option<&Format>,
    ) -> PgWireResult<Vec<FieldInfo>> {
        results::fields(&prepared.headings, formats.unwrap_or(&Format::UnifiedText)).map_err(failure)
    }
}

#[async_trait]
impl ExtendedQueryHandler for Handler {
    type Statement = Prepared;
    type QueryParser = Self;

    fn query_parser(&self) -> Arc<Self> {
        Arc::new(self.clone())
    }

    async fn do_query<C>(&self, client: &mut C, portal: &Portal<Prepared>, _: usize) -> PgWireResult<Response>
    where
        C: ClientInfo + ClientPortalStore + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::PortalStore: PortalStore<Statement = Prepared>,
        C::Error: Debug,
        PgWireError: From<C::Error>,
    {
        let Prepared { statement, parameters, are_plain_values, headings } = &portal.statement.statement;
        let values =
            parameters::decode(&portal.parameters, parameters, &portal.parameter_format, *are_plain_values)
                .map_err(failure)?;
        if let Statement::Ours(copy) = statement
            && copy.is_copy()
        {
            return self.copy(client, copy.bind(&values).map_err(failure)?).await;
        }
        self.respond(statement.clone(), values, &portal.result_column_format, Some(headings))
            .await
            .map_err(failure)
    }

    /// A cursor counts as a portal.
    async fn on_describe<C>(&self, client: &mut C, message: Describe) -> PgWireResult<()>
    where
        C: ClientInfo + ClientPortalStore + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::PortalStore: PortalStore<Statement = Prepared>,
        C::Error: Debug,
        PgWireError: From<C::Error>,
    {
        let name = message.name.as_ref().filter(|_| message.target_type == TARGET_TYPE_BYTE_PORTAL);
        let Some(headings) = name.and_then(|name| self.0.cursors.lock().headings(name).ok()) else {
            return self._on_describe(client, message).await;
        };
        let fields = results::fields(&headings, &Format::UnifiedText).map_err(failure)?;
        pgwire::api::query::send_describe_response(client, &DescribePortalResponse::new(fields)).await
    }

    async fn on_sync<C>(&self, client: &mut C, _: SyncMessage) -> PgWireResult<()>
    where
        C: ClientInfo + ClientPortalStore + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::PortalStore: PortalStore<Statement = Prepared>,
        C::Error: Debug,
        PgWireError: From<C::Error>,
    {
        client.portal_store().rm_portal(DEFAULT_NAME);
        // Returning the error would have pgwire wait for another Sync.
        if let Err(error) = self.end_batch().await {
            client.feed(PgWireBackendMessage::ErrorResponse((*error_info("ERROR", &error)).into())).await?;
        }
        self.report_status(client).await?;
        let status = client.transaction_status();
        pgwire::api::query::send_ready_for_query(client, status).await
    }
}
