//! The ways in which a client sends a batch.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::process::Command;
use std::sync::Arc;

use arrow_flight::error::FlightError;
use arrow_flight::sql::client::FlightSqlServiceClient;
use arrow_flight::sql::{CommandStatementIngest, TableDefinitionOptions, TableExistsOption};
use bytes::Bytes;
use futures::{SinkExt, StreamExt, stream};
use mysql_async::prelude::Queryable;
use quayside::datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use serde_json::Value;

use super::checker::{Batch, ROWS, SEED_COPIES, Told};
use super::client::Client;
use super::connection::{Answer, Endpoint, Failure, successful};

const COLUMNS: &str = "batch, n, times";
/// A cluster is set to give a body of this size to a backend, and a file of several times this size to several.
pub(super) const BACKEND_SHARE: usize = 32 << 10;

/// How the body of a Stream Load travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Route {
    /// It is small, so the server loads it by itself.
    Direct,
    /// The coordinator passes it on to a backend.
    Relayed,
    /// curl follows the coordinator's redirect to a backend.
    Redirected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Method {
    Stream(Route),
    TwoPhase(Route),
    /// Only the first of the two phases.
    Prepare(Route),
    BadRow(Route),
    CutBody(Route),
    /// Every row is rejected at first, and then replayed.
    Replay(Route),
    SyncGroup,
    AsyncGroup,
    AsyncInsert,
    HttpStream,
    Multi,
    Transaction,
    Insert,
    InsertJoin,
    InsertGroup,
    InsertFile,
    Copy,
    LoadData,
    FlightIngest,
    LoadLabel,
    ScheduledJob,
}

impl Method {
    /// With the Stream Loads that can take these routes.
    pub(super) fn all(routes: &[Route]) -> Vec<Self> {
        let streams =
            [Self::Stream, Self::TwoPhase, Self::Prepare, Self::BadRow, Self::CutBody, Self::Replay];
        let streams = routes.iter().flat_map(|&route| streams.map(|method| method(route)));
        let others = [
            Self::SyncGroup,
            Self::AsyncGroup,
            Self::AsyncInsert,
            Self::HttpStream,
            Self::Multi,
            Self::Transaction,
            Self::Insert,
            Self::InsertJoin,
            Self::InsertGroup,
            Self::InsertFile,
            Self::Copy,
            Self::LoadData,
            Self::FlightIngest,
            Self::LoadLabel,
            Self::ScheduledJob,
        ];
        // curl cannot be made to stop short.
        streams.chain(others).filter(|method| *method != Self::CutBody(Route::Redirected)).collect()
    }

    /// Whether its rows are durable when it is acknowledged, but visible only later.
    pub(super) fn is_asynchronous(self) -> bool {
        matches!(self, Self::AsyncGroup | Self::AsyncInsert)
    }

    pub(super) fn is_job(self) -> bool {
        matches!(self, Self::LoadLabel | Self::ScheduledJob)
    }
}

impl Route {
    /// The batch as a body of the right size, and the header that names its fields.
    fn body(self, batch: &Batch) -> (String, String) {
        if self == Self::Direct {
            return (batch.csv(), format!("columns: {COLUMNS}\n"));
        }
        (padded(batch), format!("columns: {COLUMNS}, padding\n"))
    }
}

/// With a fourth field, which makes it worth three backends.
fn padded(batch: &Batch) -> String {
    batch.csv().replace('\n', &format!("\t{}\n", "x".repeat(3 * BACKEND_SHARE / ROWS as usize)))
}

fn assert_all_loaded(reply: Value) {
    assert!(reply["NumberTotalRows"] == ROWS && reply["NumberLoadedRows"] == ROWS, "{reply}");
}

impl Client<'_> {
    /// Keeps `batch.told` up to date with each answer.
    pub(super) fn send(&self, batch: &mut Batch) -> Answer<()> {
        let (server, endpoint, inputs) = (&self.connection, self.connection.endpoint, &self.history.inputs);
        let (id, label, table) = (batch.id, batch.label(), batch.tables[0]);
        let path = format!("/api/d/{table}/_stream_load");
        let insert = format!("INSERT INTO d.{table} WITH LABEL {label} ({COLUMNS})");
        let stream = |route: Route, headers: &str| {
            let (body, columns) = route.body(batch);
            self.put(route, &path, &format!("label: {label}\n{columns}{headers}"), &body)
                .map(assert_all_loaded)
        };
        let sql = |script: String| server.rows(&script).map(drop);
        match batch.method {
            Method::Stream(route) => stream(route, "")?,
            Method::SyncGroup => stream(Route::Direct, "group_commit: sync_mode\n")?,
            Method::AsyncGroup => stream(Route::Direct, "group_commit: async_mode\n")?,
            Method::Prepare(route) => {
                stream(route, "two_phase_commit: true\n")?;
                batch.told = Told::Prepared;
                return Ok(());
            }
            Method::TwoPhase(route) => {
                stream(route, "two_phase_commit: true\n")?;
                batch.told = Told::Committing;
                endpoint.commit(&label)?;
            }
            Method::BadRow(route) => {
                batch.told = Told::Failed;
                let (body, columns) = route.body(batch);
                return match self.put(route, &path, &format!("label: {label}\n{columns}"), &(body + "bad")) {
                    Ok(reply) => panic!("a bad row was taken: {reply}"),
                    Err(Failure::Refused(reason)) if reason.contains("filtered") => Ok(()),
                    Err(failure) => Err(failure),
                };
            }
            Method::CutBody(route) => {
                batch.told = Told::Failed;
                let (body, columns) = route.body(batch);
                let headers = format!("label: {label}\n{columns}");
                let mut socket = endpoint.send(&format!("PUT {path}"), &headers, &body, body.len() + 1)?;
                socket.shutdown(Shutdown::Write)?;
                socket.read_to_end(&mut Vec::new())?;
                return Ok(());
            }
            Method::Replay(route) => {
                let (body, columns) = route.body(batch);
                let headers = format!("label: first_{label}\n{columns}max_filter_ratio: 1\n");
                assert_eq!(
                    self.put(route, &path, &headers, &body.replace('\t', ","))?["NumberFilteredRows"],
                    ROWS
                );
                let replay = format!(
                    "REPLAY LOAD first_{label} WITH LABEL {label} PROPERTIES ('column_separator' = ',')"
                );
                if !server.try_transaction(&replay)? {
                    // Another client has overwritten the table since, and so might have deleted these keys.
                    assert_eq!(table, "keyed", "{replay} met a conflict");
                    batch.told = Told::Failed;
                    return Ok(());
                }
            }
            Method::HttpStream => {
                let header = format!("sql: {insert} SELECT * FROM http_stream('format' = 'csv')\n");
                assert_all_loaded(endpoint.call("PUT /api/_http_stream", &header, &batch.csv())?);
            }
            Method::Multi => {
                endpoint.call(&format!("POST /api/d/_multi_start?label={label}"), "", "")?;
                for table in &batch.tables {
                    let start = format!("PUT /api/d/{table}/_load?label={label}&sub_label={table}");
                    endpoint.call(&start, &format!("columns: {COLUMNS}\n"), &batch.csv())?;
                }
                endpoint.call(&format!("POST /api/d/_multi_commit?label={label}"), "", "")?;
            }
            Method::Transaction => sql(batch.transaction())?,
            Method::Insert => {
                sql(format!("{insert} SELECT {id}, number, 1 FROM numbers('number' = '{ROWS}')"))?
            }
            Method::AsyncInsert => {
                sql("SET group_commit = async_mode".to_owned())?;
                sql(format!("{insert} VALUES {}", batch.values()))?;
                batch.told = Told::Committed;
                sql("SET group_commit = off_mode".to_owned())?;
            }
            Method::InsertJoin => sql(format!(
                "{insert} SELECT {id}, a.n, 1 FROM seeds a JOIN seeds b ON a.k = b.k + {}",
                ROWS * (SEED_COPIES - 1)
            ))?,
            Method::InsertGroup => {
                sql(format!("{insert} SELECT {id}, n, count(*) + 1 - {SEED_COPIES} FROM seeds GROUP BY n"))?
            }
            Method::InsertFile => {
                inputs.put(&label, &padded(batch));
                sql(format!("{insert} SELECT c1, c2, c3 FROM {}", inputs.table_function(&label)))?;
            }
            Method::Copy => server.wait(self.copy(batch))?,
            Method::LoadData => server.wait(load_data(endpoint, batch)).map_err(|error| match error {
                mysql_async::Error::Server(sent) => Failure::reported(sent.message),
                other => Failure::unknown(other),
            })?,
            Method::FlightIngest => server.wait(ingest(endpoint, batch)).map_err(|error| match error {
                // A status that has a source was made on this side.
                FlightError::Tonic(sent) if std::error::Error::source(&*sent).is_none() => {
                    Failure::reported(sent.message())
                }
                other => Failure::unknown(other),
            })?,
            Method::LoadLabel => {
                inputs.put(&label, &padded(batch));
                let targets =
                    Vec::from_iter(batch.tables.iter().map(|table| format!("{table} ({COLUMNS}, padding)")));
                sql(format!("LOAD LABEL {label} {}", inputs.description(&label, &targets)))?;
            }
            Method::ScheduledJob => sql(format!(
                "CREATE JOB {label} ON SCHEDULE AT CURRENT_TIMESTAMP DO INSERT INTO {table} ({COLUMNS}) \
                 SELECT {id}, k, 1 FROM seeds WHERE k < {ROWS}"
            ))?,
        }
        if batch.method.is_job() {
            batch.told = Told::Accepted;
            let (state, row) = batch.await_job(server)?;
            assert_ne!(state, Told::Nothing, "lost its job: {batch:?}");
            if state == Told::Failed {
                batch.told = state;
                return Err(Failure::Refused(format!("a job failed: {row}")));
            }
        }
        batch.told = Told::Committed;
        Ok(())
    }

    fn put(&self, route: Route, path: &str, headers: &str, body: &str) -> Answer<Value> {
        let endpoint = self.connection.endpoint;
        if route != Route::Redirected {
            return endpoint.call(&format!("PUT {path}"), headers, body);
        }
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(body.as_bytes()).unwrap();
        let mut curl = Command::new("curl");
        curl.args("-sS --noproxy * --location-trusted --max-time 180 --expect100-timeout 180".split(' '));
        curl.args(headers.lines().chain(["Expect: 100-continue"]).flat_map(|header| ["-H", header]));
        curl.args(["-u", &format!("root:{}", endpoint.password), "-w", "%{stderr}%{num_redirects}"]);
        curl.arg("--cacert").arg(self.authority.unwrap()).arg("-T").arg(file.path());
        let output =
            curl.arg(format!("https://{}:{}{path}", endpoint.host, endpoint.http_port)).output().unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert_ne!(output.status.code(), Some(28), "a request has hung: {complaint}");
        if !output.status.success() {
            return Err(Failure::unknown(complaint));
        }
        self.history.note_redirects(complaint.trim().parse().unwrap());
        successful(&String::from_utf8_lossy(&output.stdout))
    }

    async fn copy(&self, batch: &Batch) -> Result<(), tokio_postgres::Error> {
        let copy = format!("COPY {} ({COLUMNS}) FROM STDIN (LABEL '{}')", batch.tables[0], batch.label());
        let mut rows = std::pin::pin!(self.connection.session.copy_in(&copy).await?);
        rows.send(Bytes::from(batch.csv())).await?;
        assert_eq!(rows.finish().await?, ROWS);
        Ok(())
    }
}

async fn load_data(endpoint: Endpoint, batch: &Batch) -> mysql_async::Result<()> {
    let options = mysql_async::OptsBuilder::default()
        .ip_or_hostname(endpoint.host.to_string())
        .tcp_port(endpoint.mysql_port)
        .prefer_socket(false)
        .user(Some("root"))
        .pass(Some(endpoint.password));
    let (mut session, body) = (mysql_async::Conn::new(options).await?, Bytes::from(batch.csv()));
    session.set_infile_handler(async move { Ok(stream::iter([Ok(body)]).boxed()) });
    let load = format!(
        "LOAD DATA LOCAL INFILE 'rows' INTO TABLE d.{} ({COLUMNS}) PROPERTIES ('label' = '{}')",
        batch.tables[0],
        batch.label()
    );
    session.query_drop(load).await?;
    assert_eq!(session.affected_rows(), ROWS);
    _ = session.disconnect().await;
    Ok(())
}

async fn ingest(endpoint: Endpoint, batch: &Batch) -> Result<(), FlightError> {
    let url = format!("http://{}:{}", endpoint.host, endpoint.flight_port.unwrap());
    let channel = tonic::transport::Endpoint::new(url).unwrap().connect().await;
    let mut session =
        FlightSqlServiceClient::new(channel.map_err(|error| FlightError::ExternalError(error.into()))?);
    session.handshake("root", endpoint.password).await?;
    let append = TableDefinitionOptions { if_exists: TableExistsOption::Append.into(), ..Default::default() };
    let command = CommandStatementIngest {
        table_definition_options: Some(append),
        schema: Some("d".to_owned()),
        table: batch.tables[0].to_owned(),
        options: [("label".to_owned(), batch.label())].into(),
        ..Default::default()
    };
    let column = |value: &dyn Fn(i64) -> i64| -> ArrayRef {
        Arc::new(Int64Array::from_iter_values((0..ROWS as i64).map(value)))
    };
    let columns = [column(&|_| batch.id as i64), column(&|n| n), column(&|_| 1)];
    let rows = RecordBatch::try_from_iter(COLUMNS.split(", ").zip(columns))?;
    assert_eq!(session.execute_ingest(command, stream::iter([Ok(rows)])).await?, ROWS as i64);
    Ok(())
}
