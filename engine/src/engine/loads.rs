//! The loads that are requests rather than statements.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::prelude::DataFrame;
use futures::{Stream, StreamExt};
use quayside_catalog::TxnStatus;
use quayside_types::{Properties, Result};

use super::Engine;
use crate::cluster::bodies::Redirect;
use crate::methods::multi::MultiLoad;
use crate::methods::stream::remote::{self, RequestBody};
use crate::methods::stream::{LoadReport, StreamLoad};
use crate::methods::{frame, http_stream, stream};
use crate::output::Done;
use crate::rights::User;
use crate::txn::two_phase::{Decision, TxnName};

impl Engine {
    /// Loads `body` in one transaction. A body that ends with an error loads nothing.
    pub async fn stream_load(
        &self,
        request: StreamLoad,
        body: impl Stream<Item = Result<Bytes>> + Send + 'static,
    ) -> LoadReport {
        stream::stream_load(&self.services.txns, request, RequestBody::Here(body.boxed())).await
    }

    pub fn redirects_stream_loads(&self) -> bool {
        self.services.txns.core.settings().stream_load_redirect
    }

    /// For a front door that has not read the request's body yet: a backend process that is ready to take it from the
    /// client, if the load suits one. `is_secure` is whether the client came with TLS.
    pub async fn redirect_stream_load(&self, request: &StreamLoad, is_secure: bool) -> Option<Redirect> {
        remote::redirect(&self.services.txns, request, is_secure).await
    }

    /// Loads the body of a client that has [followed](Redirect::arrival) a redirect.
    pub fn load_redirected(
        &self,
        request: StreamLoad,
        redirect: &Redirect,
    ) -> impl Future<Output = LoadReport> + Send + use<> {
        let txns = Arc::clone(&self.services.txns);
        let body = RequestBody::Parked(redirect.body());
        async move { stream::stream_load(&txns, request, body).await }
    }

    /// Runs the INSERT in the option `sql`, which names the database and table, over `body`.
    pub async fn http_stream(
        &self,
        request: StreamLoad,
        body: impl Stream<Item = Result<Bytes>> + Send + 'static,
    ) -> LoadReport {
        http_stream::http_stream(&self.services.txns, Arc::clone(&self.services) as _, request, body.boxed())
            .await
    }

    /// Appends the rows of `frame` in one transaction, under a label. Its columns go to the table's of the same name,
    /// and a row that does not fit fails the load.
    pub async fn load_frame(
        &self,
        frame: DataFrame,
        database: &str,
        table: &str,
        label: &str,
    ) -> Result<Done> {
        Box::pin(frame::load_frame(&self.services.txns, frame, database, table, label)).await
    }

    pub fn txn_status(&self, database: &str, name: &TxnName, user: &User) -> Result<TxnStatus> {
        self.services.txns.txn_status(database, name, user)
    }

    /// Commits or aborts a load that had `two_phase_commit`.
    pub async fn decide(
        &self,
        database: &str,
        name: &TxnName,
        decision: Decision,
        user: &User,
    ) -> Result<()> {
        self.services.txns.decide(database, name, decision, user).await
    }

    /// Opens a Multi Load and claims its label. `timeout` and `comment` are for the job, and any other
    /// option is a default for its uploads.
    pub fn start_multi_load(
        &self,
        database: &str,
        label: &str,
        user: &User,
        options: Properties,
    ) -> Result<MultiLoad> {
        self.services.jobs.multi_loads.start(database, label, user, options)
    }

    pub fn multi_load(&self, database: &str, label: &str, user: &User) -> Result<MultiLoad> {
        self.services.jobs.multi_loads.find(database, label, user)
    }

    /// The labels of a database's open Multi Loads.
    pub fn multi_loads(&self, database: &str, user: &User) -> Result<Vec<String>> {
        self.services.jobs.multi_loads.labels(database, user)
    }
}
