//! Flight SQL's calls. A statement runs when its `FlightInfo` is asked for, and its rows then wait for `DoGet`.

use std::sync::Arc;

use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use arrow_flight::sql::server::{FlightSqlService, PeekableFlightDataStream};
use arrow_flight::sql::{self, Command, ProstMessageExt};
use arrow_flight::{
    Action, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo, HandshakeRequest, HandshakeResponse,
    Ticket,
};
use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use quayside::datafusion::arrow::datatypes::Schema;
use quayside::{ColumnType, Heading};
use tonic::{Request, Response, Status, Streaming};

use super::login::Logins;
use super::statements::{Answer, Client, portable_of};
use super::{ingest, ipc_stream, messages, metadata, status};

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = Reply<BoxStream<'static, Result<T, Status>>>;
type Upload = Request<PeekableFlightDataStream>;

/// A `CloseSessionResult` whose status is CLOSED.
const CLOSED: &[u8] = &[0x08, 0x01];

pub(super) struct FlightSql(pub(super) Arc<Logins>);

fn client<T>(request: &Request<T>) -> Result<Arc<Client>, Status> {
    request.extensions().get().cloned().ok_or_else(|| Status::unauthenticated("there is no session"))
}

fn with_schema(schema: &Schema) -> quayside::Result<FlightInfo> {
    Ok(FlightInfo::new().try_with_schema(schema)?)
}

fn offer(
    client: &Client,
    answer: quayside::Result<Answer>,
    request: Request<FlightDescriptor>,
) -> Reply<FlightInfo> {
    let answer = answer.map_err(status)?;
    let info = with_schema(&answer.schema).map_err(status)?;
    let ticket = sql::TicketStatementQuery { statement_handle: client.keep(answer) }.as_any().encode_to_vec();
    let endpoint = FlightEndpoint::new().with_ticket(Ticket::new(ticket));
    Ok(Response::new(info.with_endpoint(endpoint).with_descriptor(request.into_inner())))
}

async fn describe(command: Command, request: Request<FlightDescriptor>) -> Reply<FlightInfo> {
    let client = client(&request)?;
    let session = Arc::clone(&client.connection.session);
    let batch =
        client.connection.backend.run(async move { metadata::answer(&*session.lock().await, command) }).await;
    offer(&client, batch.map(Answer::from), request)
}

#[async_trait]
impl FlightSqlService for FlightSql {
    type FlightService = Self;

    async fn do_handshake(
        &self,
        request: Request<Streaming<HandshakeRequest>>,
    ) -> Replies<HandshakeResponse> {
        let authorization = client(&request)?.authorization.clone();
        let payload = authorization.trim_start_matches("Bearer ").to_owned().into();
        let mut response =
            Response::new(stream::iter([Ok(HandshakeResponse { protocol_version: 0, payload })]).boxed());
        let value = authorization.parse().map_err(|_| Status::internal("the token is no header"))?;
        response.metadata_mut().insert("authorization", value);
        Ok(response)
    }

    async fn get_flight_info_statement(
        &self,
        command: sql::CommandStatementQuery,
        request: Request<FlightDescriptor>,
    ) -> Reply<FlightInfo> {
        let client = client(&request)?;
        let statement = client.statement(command.query).await.map_err(status)?;
        offer(&client, client.query(statement).await, request)
    }

    async fn get_flight_info_prepared_statement(
        &self,
        command: sql::CommandPreparedStatementQuery,
        request: Request<FlightDescriptor>,
    ) -> Reply<FlightInfo> {
        let client = client(&request)?;
        let statement = client.bound(&command.prepared_statement_handle).map_err(status)?;
        offer(&client, client.query(statement).await, request)
    }

    async fn get_flight_info_catalogs(
        &self,
        command: sql::CommandGetCatalogs,
        request: Request<FlightDescriptor>,
    ) -> Reply<FlightInfo> {
        describe(Command::CommandGetCatalogs(command), request).await
    }

    async fn get_flight_info_schemas(
        &self,
        command: sql::CommandGetDbSchemas,
        request: Request<FlightDescriptor>,
    ) -> Reply<FlightInfo> {
        describe(Command::CommandGetDbSchemas(command), request).await
    }

    async fn get_flight_info_tables(
        &self,
        command: sql::CommandGetTables,
        request: Request<FlightDescriptor>,
    ) -> Reply<FlightInfo> {
        describe(Command::CommandGetTables(command), request).await
    }

    async fn get_flight_info_table_types(
        &self,
        command: sql::CommandGetTableTypes,
        request: Request<FlightDescriptor>,
    ) -> Reply<FlightInfo> {
        describe(Command::CommandGetTableTypes(command), request).await
    }

    async fn get_flight_info_sql_info(
        &self,
        command: sql::CommandGetSqlInfo,
        request: Request<FlightDescriptor>,
    ) -> Reply<FlightInfo> {
        describe(Command::CommandGetSqlInfo(command), request).await
    }

    async fn get_flight_info_primary_keys(
        &self,
        command: sql::CommandGetPrimaryKeys,
        request: Request<FlightDescriptor>,
    ) -> Reply<FlightInfo> {
        describe(Command::CommandGetPrimaryKeys(command), request).await
    }

    async fn do_get_statement(
        &self,
        ticket: sql::TicketStatementQuery,
        request: Request<Ticket>,
    ) -> Replies<FlightData> {
        let Answer { schema, batches } = client(&request)?.fetch(&ticket.statement_handle).map_err(status)?;
        // The batches are small already. The encoder would measure each by the buffer that it is a slice of.
        let encoder =
            FlightDataEncoderBuilder::new().with_schema(schema).with_max_flight_data_size(usize::MAX);
        let batches = batches.map_err(|error| FlightError::from(status(error)));
        Ok(Response::new(encoder.build(batches).map_err(Status::from).boxed()))
    }

    async fn do_put_statement_update(
        &self,
        command: sql::CommandStatementUpdate,
        request: Upload,
    ) -> Result<i64, Status> {
        let client = client(&request)?;
        let statement = client.statement(command.query).await.map_err(status)?;
        Ok(client.update_once(statement).await.map_err(status)? as i64)
    }

    async fn do_put_statement_ingest(
        &self,
        mut command: sql::CommandStatementIngest,
        request: Upload,
    ) -> Result<i64, Status> {
        // ADBC can send headers, but no options.
        if let Some(label) = request.metadata().get("label") {
            let label = label.to_str().map_err(|_| Status::invalid_argument("the label is not ASCII"))?;
            command.options.insert("label".to_owned(), label.to_owned());
        }
        let (client, messages) = (client(&request)?, messages(request.into_inner()));
        let backend = client.connection.backend.clone();
        let load = async move {
            ingest::ingest(&client, &mut *client.connection.session.lock().await, command, messages).await
        };
        Ok(backend.finish(load).await.map_err(status)? as i64)
    }

    async fn do_put_prepared_statement_query(
        &self,
        command: sql::CommandPreparedStatementQuery,
        request: Upload,
    ) -> Result<sql::DoPutPreparedStatementResult, Status> {
        let (client, handle) = (client(&request)?, command.prepared_statement_handle);
        client.bind(&handle, ipc_stream(messages(request.into_inner()))).await.map_err(status)?;
        Ok(sql::DoPutPreparedStatementResult { prepared_statement_handle: Some(handle) })
    }

    async fn do_put_prepared_statement_update(
        &self,
        command: sql::CommandPreparedStatementUpdate,
        request: Upload,
    ) -> Result<i64, Status> {
        let (client, handle) = (client(&request)?, command.prepared_statement_handle);
        client.bind(&handle, ipc_stream(messages(request.into_inner()))).await.map_err(status)?;
        Ok(client.update(&handle).await.map_err(status)? as i64)
    }

    async fn do_action_create_prepared_statement(
        &self,
        action: sql::ActionCreatePreparedStatementRequest,
        request: Request<Action>,
    ) -> Result<sql::ActionCreatePreparedStatementResult, Status> {
        let (prepared_statement_handle, description) =
            client(&request)?.prepare(action.query).await.map_err(status)?;
        let encode = |headings: &[Heading]| match headings {
            [] => Ok(Bytes::new()),
            _ => portable_of(headings)
                .schema()
                .and_then(|schema| with_schema(&schema))
                .map(|info| info.schema)
                .map_err(status),
        };
        // A nested value comes as JSON text.
        let flat = |of: ColumnType| if of.is_nested() { ColumnType::String } else { of };
        let parameters = (1..)
            .zip(description.parameters.into_iter().map(flat))
            .map(|(number, column_type)| Heading { name: format!("${number}"), column_type });
        Ok(sql::ActionCreatePreparedStatementResult {
            prepared_statement_handle,
            dataset_schema: encode(&description.headings)?,
            parameter_schema: encode(&Vec::from_iter(parameters))?,
        })
    }

    async fn do_action_close_prepared_statement(
        &self,
        action: sql::ActionClosePreparedStatementRequest,
        request: Request<Action>,
    ) -> Result<(), Status> {
        client(&request).map(|client| client.close(&action.prepared_statement_handle))
    }

    async fn do_action_fallback(&self, request: Request<Action>) -> Replies<arrow_flight::Result> {
        match request.get_ref().r#type.as_str() {
            "CloseSession" => self.0.end(&client(&request)?.authorization),
            other => return Err(Status::unimplemented(format!("the action {other} is not supported"))),
        }
        Ok(Response::new(stream::iter([Ok(arrow_flight::Result::new(CLOSED))]).boxed()))
    }

    async fn do_put_error_callback(
        &self,
        _: Upload,
        _: sql::server::DoPutError,
    ) -> Replies<arrow_flight::PutResult> {
        Err(Status::invalid_argument(
            "the upload has no command: ADBC sends none for a table without batches, so give it one of no rows",
        ))
    }

    async fn register_sql_info(&self, _: i32, _: &sql::SqlInfo) {}
}
