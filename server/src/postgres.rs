//! The Postgres protocol, simple and extended, as pgwire handlers. Each connection has its own.

mod numeric;
mod parameters;
mod results;

use std::fmt::Debug;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use futures::{Sink, StreamExt, TryStreamExt, stream};
use pgwire::api::auth::{self, DefaultServerParameterProvider, StartupHandler};
use pgwire::api::portal::{Format, Portal};
use pgwire::api::query::{ExtendedQueryHandler, SimpleQueryHandler, send_query_response};
use pgwire::api::results::{FieldInfo, QueryResponse, Response, Tag};
use pgwire::api::stmt::QueryParser;
use pgwire::api::store::PortalStore;
use pgwire::api::{ClientInfo, ClientPortalStore, PgWireServerHandlers, Type};
use pgwire::error::{ErrorInfo, PgWireError, PgWireResult};
use pgwire::messages::response::TransactionStatus;
use pgwire::messages::{PgWireBackendMessage, PgWireFrontendMessage};
use quayside::{Done, Error, ErrorKind, Heading, Outcome, Result, SqlMode, Unparsed};
use quayside_types::{bail, error};
use tokio::net::TcpStream;

use crate::connection::{Backend, Connection};

pub(crate) async fn serve(socket: TcpStream, backend: Backend) -> std::io::Result<()> {
    pgwire::tokio::process_socket(
        socket,
        None,
        Handler(Arc::new(Shared { backend, connection: OnceLock::new() })),
    )
    .await
}

struct Shared {
    backend: Backend,
    connection: OnceLock<Connection>,
}

#[derive(Clone)]
struct Handler(Arc<Shared>);

impl PgWireServerHandlers for Handler {
    fn simple_query_handler(&self) -> Arc<impl SimpleQueryHandler> {
        Arc::new(self.clone())
    }

    fn extended_query_handler(&self) -> Arc<impl ExtendedQueryHandler> {
        Arc::new(self.clone())
    }

    fn startup_handler(&self) -> Arc<impl StartupHandler> {
        Arc::new(self.clone())
    }
}

fn error_info(severity: &str, error: &Error) -> Box<ErrorInfo> {
    let state = match error.kind() {
        ErrorKind::Syntax => "42601",
        ErrorKind::Unsupported => "0A000",
        ErrorKind::UnknownDatabase => "3D000",
        ErrorKind::UnknownTable => "42P01",
        ErrorKind::UnknownColumn => "42703",
        ErrorKind::AlreadyExists => "42P07",
        ErrorKind::LabelInUse { .. } => "23505",
        ErrorKind::AccessDenied if severity == "FATAL" => "28000",
        ErrorKind::AccessDenied => "42501",
        ErrorKind::Conflict => "40001",
        ErrorKind::Timeout => "57014",
        ErrorKind::Limit => "54000",
        ErrorKind::Io => "58030",
        ErrorKind::Corrupt => "XX001",
        ErrorKind::Internal => "XX000",
        _ => "22000",
    };
    // A zero byte would end the message early.
    Box::new(ErrorInfo::new(severity.to_owned(), state.to_owned(), error.to_string().replace('\0', "\\0")))
}

fn failure(error: Error) -> PgWireError {
    PgWireError::UserError(error_info("ERROR", &error))
}

impl Handler {
    /// Drivers go by this to decide when to send BEGIN, so it must be right after a failed COMMIT too.
    async fn report_transaction(&self, client: &mut (impl ClientInfo + Send)) {
        if let Ok(connection) = self.connection() {
            let is_open = connection.session.lock().await.in_transaction();
            client.set_transaction_status(if is_open {
                TransactionStatus::Transaction
            } else {
                TransactionStatus::Idle
            });
        }
    }

    fn connection(&self) -> Result<&Connection> {
        self.0.connection.get().ok_or_else(|| error!(AccessDenied, "the connection has not logged in"))
    }

    async fn log_in(
        &self,
        parameters: &std::collections::BTreeMap<String, String>,
    ) -> Result<DefaultServerParameterProvider> {
        let user = parameters.get("user").map_or("", String::as_str);
        let connection = Connection::log_in(&self.0.backend, user, &[])
            .map_err(|error| Error::new(error.kind(), format!("{error}; try -U root")))?;
        let mut session = connection.session.lock().await;
        session.set_variable("sql_mode", SqlMode::POSTGRES)?;
        if let Some(name) = parameters.get("database")
            && let Err(unknown) = session.use_database(name)
        {
            // Clients always name a database, and these are the names that they fall back on.
            if ![user, "postgres", "quayside"].contains(&name.as_str()) {
                return Err(unknown);
            }
        }
        if let Some((_, zone)) = parameters.iter().find(|(name, _)| name.eq_ignore_ascii_case("timezone")) {
            session.set_variable("time_zone", zone)?;
        }
        let mut server = DefaultServerParameterProvider::default();
        server.server_version = concat!("15.0 (Quayside ", env!("CARGO_PKG_VERSION"), ")").to_owned();
        (server.time_zone, server.client_encoding) =
            (session.variable("time_zone")?, Some("UTF8".to_owned()));
        drop(session);
        _ = self.0.connection.set(connection);
        Ok(server)
    }

    async fn respond(
        &self,
        statement: Unparsed,
        formats: &Format,
        described: Option<&[Heading]>,
    ) -> Result<Response> {
        let connection = self.connection()?;
        let rows = match connection.execute(statement).await? {
            Outcome::Rows(rows) => rows,
            Outcome::Done(Done { verb, rows, .. }) => {
                return Ok(match verb {
                    "BEGIN" => Response::TransactionStart(Tag::new(verb)),
                    "COMMIT" | "ROLLBACK" => Response::TransactionEnd(Tag::new(verb)),
                    "INSERT" => Response::Execution(Tag::new(verb).with_oid(0).with_rows(rows as usize)),
                    "UPDATE" | "DELETE" => Response::Execution(Tag::new(verb).with_rows(rows as usize)),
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
        Ok(Response::Query(QueryResponse::new(
            fields,
            batches.map_err(failure).map_ok(|rows| stream::iter(rows).map(Ok)).try_flatten(),
        )))
    }
}

#[async_trait]
impl StartupHandler for Handler {
    async fn on_startup<C>(&self, client: &mut C, message: PgWireFrontendMessage) -> PgWireResult<()>
    where
        C: ClientInfo + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::Error: Debug,
        PgWireError: From<C::Error>,
    {
        let PgWireFrontendMessage::Startup(startup) = message else { return Ok(()) };
        auth::protocol_negotiation(client, &startup).await?;
        auth::save_startup_parameters_to_metadata(client, &startup);
        let server = self
            .log_in(&startup.parameters)
            .await
            .map_err(|error| PgWireError::UserError(error_info("FATAL", &error)))?;
        auth::finish_authentication(client, &server).await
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
        let statements =
            self.connection().map_err(failure)?.statements(script.to_owned()).await.map_err(failure)?;
        let is_empty = statements.is_empty();
        // Each result is sent before the next statement runs, so that an error stops the script.
        for statement in statements {
            let response = self.respond(statement, &Format::UnifiedText, None).await;
            self.report_transaction(client).await;
            match response.map_err(failure)? {
                Response::Query(rows) => send_query_response(client, rows, true).await?,
                Response::Execution(tag)
                | Response::TransactionStart(tag)
                | Response::TransactionEnd(tag) => {
                    pgwire::api::query::send_execution_response(client, tag).await?
                }
                _ => {}
            }
        }
        Ok(Vec::from_iter(is_empty.then_some(Response::EmptyQuery)))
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
        if !SimpleQueryHandler::do_query(self, client, &query.query).await?.is_empty() {
            futures::SinkExt::feed(
                client,
                PgWireBackendMessage::EmptyQueryResponse(
                    pgwire::messages::response::EmptyQueryResponse::new(),
                ),
            )
            .await?;
        }
        let status = client.transaction_status();
        pgwire::api::query::send_ready_for_query(client, status).await
    }
}

#[derive(Clone)]
struct Prepared {
    statement: Unparsed,
    parameters: Vec<Type>,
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
            let mut statements = connection.statements(text.to_owned()).await?;
            if statements.len() > 1 {
                bail!(Syntax, "cannot insert multiple commands into a prepared statement");
            }
            let Some(statement) = statements.pop() else { return Ok(None) };
            let declared: Vec<Option<Type>> =
                declared.iter().map(|known| known.clone().filter(|known| *known != Type::UNKNOWN)).collect();
            let description = connection
                .describe(
                    statement.clone(),
                    declared.iter().map(|known| known.as_ref().map(parameters::column_type)).collect(),
                )
                .await?;
            let parameter = |(index, inferred)| {
                declared.get(index).cloned().flatten().unwrap_or_else(|| results::pg_type(inferred))
            };
            Ok(Some(Prepared {
                statement,
                parameters: description.parameters.iter().enumerate().map(parameter).collect(),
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
        let Prepared { statement, parameters, headings } = &portal.statement.statement;
        let bound = parameters::decode(&portal.parameters, parameters, &portal.parameter_format)
            .and_then(|values| statement.bind(&values));
        let response =
            self.respond(bound.map_err(failure)?, &portal.result_column_format, Some(headings)).await;
        self.report_transaction(client).await;
        response.map_err(failure)
    }
}
