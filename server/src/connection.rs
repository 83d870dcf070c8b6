//! Hands a connection's work to the engine's runtime. A panic there fails only that request.

use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use quayside::datafusion::arrow::array::RecordBatch;
use quayside::{Description, Engine, Outcome, Result, Rows, Session, Unparsed};
use quayside_types::{ColumnType, error};
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone)]
pub(crate) struct Backend {
    pub(crate) engine: Engine,
    pub(crate) runtime: Handle,
}

impl Backend {
    /// Dropping the returned future stops the work.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        AbortOnDropHandle::new(self.runtime.spawn(work)).await.map_err(|cause| error!(Internal, "{cause}"))?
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
        let steps = stream::try_unfold(encoded, move |mut encoded| {
            let backend = backend.clone();
            async move {
                backend.run(async move { Ok(encoded.try_next().await?.map(|item| (item, encoded))) }).await
            }
        });
        steps.boxed()
    }
}

/// A session that a client has logged in to.
pub(crate) struct Connection {
    pub(crate) backend: Backend,
    pub(crate) session: Arc<Mutex<Session>>,
}

impl Connection {
    pub(crate) fn log_in(backend: &Backend, user: &str, password: &[u8]) -> Result<Self> {
        backend.engine.authenticate(user, password)?;
        Ok(Self { backend: backend.clone(), session: Arc::new(Mutex::new(backend.engine.session(user))) })
    }

    pub(crate) async fn statements(&self, script: String) -> Result<Vec<Unparsed>> {
        let session = Arc::clone(&self.session);
        self.backend.run(async move { session.lock().await.split(&script) }).await
    }

    pub(crate) async fn execute(&self, statement: Unparsed) -> Result<Outcome> {
        let session = Arc::clone(&self.session);
        self.backend.run(async move { session.lock().await.execute(statement).await }).await
    }

    pub(crate) async fn describe(
        &self,
        statement: Unparsed,
        declared: Vec<Option<ColumnType>>,
    ) -> Result<Description> {
        let session = Arc::clone(&self.session);
        self.backend.run(async move { session.lock().await.describe(&statement, &declared).await }).await
    }
}
