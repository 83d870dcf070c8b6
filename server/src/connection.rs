//! Hands a connection's work to the engine's runtime. A panic there fails only that request.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine as _};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use quayside::datafusion::arrow::array::RecordBatch;
use quayside::{Description, Engine, Outcome, Process, Result, Rows, Session, Unparsed};
use quayside_types::{ColumnType, bail, error};
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone)]
pub(crate) struct Backend {
    pub(crate) engine: Engine,
    pub(crate) runtime: Handle,
    pub(crate) queries: Handle,
    pub(crate) tls: Option<TlsAcceptor>,
    pub(crate) requires_tls: bool,
    pub(crate) scans: Arc<crate::scanner::Scans>,
    /// Cancelled when the server begins to stop.
    pub(crate) stopping: CancellationToken,
}

impl Backend {
    pub(crate) fn check_transport(&self, is_secure: bool) -> Result<()> {
        if self.requires_tls && !is_secure {
            bail!(AccessDenied, "Access denied: this server takes logins only over TLS");
        }
        Ok(())
    }

    /// Dropping the returned future stops the work.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.run_as(false, work).await
    }

    /// Like [`Self::run`], on the threads of queries if it `is_query`.
    pub(crate) async fn run_as<T: Send + 'static>(
        &self,
        is_query: bool,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let runtime = if is_query { &self.queries } else { &self.runtime };
        AbortOnDropHandle::new(runtime.spawn(work)).await.map_err(|cause| error!(Internal, "{cause}"))?
    }

    /// The work runs to its end even if the client goes away, so that its outcome is recorded.
    pub(crate) async fn finish<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.runtime.spawn(work).await.map_err(|cause| error!(Internal, "{cause}"))?
    }

    /// Computes and encodes each batch only when it is asked for, so a slow client holds the query back.
    pub(crate) fn encode<T: Send + 'static>(
        &self,
        rows: Rows,
        encode: impl Fn(&RecordBatch) -> Result<T> + Send + 'static,
    ) -> BoxStream<'static, Result<T>> {
        let backend = self.clone();
        let encoded = rows.batches.map(move |batch| encode(&batch?)).boxed();
        // Only rows that are computed already know their number, and handing those over takes longer than encoding them.
        if encoded.size_hint().1.is_some() {
            return encoded;
        }
        let steps = stream::try_unfold(encoded, move |mut encoded| {
            let backend = backend.clone();
            async move {
                backend
                    .run_as(true, async move { Ok(encoded.try_next().await?.map(|item| (item, encoded))) })
                    .await
            }
        });
        steps.boxed()
    }
}

/// The user and the password in an Authorization header. ADBC leaves out the padding.
pub(crate) fn basic_credentials(header: &str) -> Option<(String, String)> {
    let (_, encoded) = header.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    let decoded =
        String::from_utf8(BASE64_STANDARD_NO_PAD.decode(encoded.trim().trim_end_matches('=')).ok()?).ok()?;
    decoded.split_once(':').map(|(user, password)| (user.to_owned(), password.to_owned()))
}

/// A session that a client has logged in to.
pub(crate) struct Connection {
    pub(crate) backend: Backend,
    pub(crate) session: Arc<Mutex<Session>>,
    pub(crate) process: Arc<Process>,
}

/// Aborting a statement's task does not reach a loop that never yields.
impl Drop for Connection {
    fn drop(&mut self) {
        self.process.cancel();
    }
}

impl Connection {
    pub(crate) fn new(backend: &Backend, session: Session) -> Self {
        Self {
            backend: backend.clone(),
            process: Arc::clone(session.process()),
            session: Arc::new(Mutex::new(session)),
        }
    }

    /// Ends when a connection that is between statements should close. An open transaction may finish.
    pub(crate) async fn dismissed(&self) {
        self.backend.stopping.cancelled().await;
        if self.session.lock().await.in_transaction() {
            std::future::pending().await
        }
    }

    pub(crate) async fn statements(&self, script: String) -> Result<Vec<Unparsed>> {
        let session = Arc::clone(&self.session);
        self.backend.run(async move { session.lock().await.split(script) }).await
    }

    pub(crate) async fn execute(&self, statement: Unparsed) -> Result<Outcome> {
        let session = Arc::clone(&self.session);
        self.backend
            .run_as(statement.has_query(), async move { session.lock().await.execute(statement).await })
            .await
    }

    pub(crate) async fn describe(
        &self,
        statement: Unparsed,
        declared: Vec<Option<ColumnType>>,
    ) -> Result<Description> {
        let session = Arc::clone(&self.session);
        self.backend
            .run_as(statement.has_query(), async move {
                session.lock().await.describe(&statement, &declared).await
            })
            .await
    }
}
