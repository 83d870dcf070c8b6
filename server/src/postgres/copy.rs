//! `COPY ... FROM STDIN`: the client's data messages become the body of a load.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::OptionFuture;
use futures::{Sink, stream};
use pgwire::api::copy::CopyHandler;
use pgwire::api::query::send_execution_response;
use pgwire::api::results::{CopyResponse, Response, Tag};
use pgwire::api::{ClientInfo, PgWireConnectionState};
use pgwire::error::{PgWireError, PgWireResult};
use pgwire::messages::PgWireBackendMessage;
use pgwire::messages::copy::{CopyData, CopyDone};
use quayside::{Outcome, Result, Unparsed};

use super::{Handler, failure};
use crate::upload::Upload;

impl Handler {
    pub(super) fn start_copy(&self, statement: Unparsed) -> Result<Response> {
        // Only a COPY that takes data may ask the client for any.
        statement.clone().parse()?;
        let session = Arc::clone(&self.connection()?.session);
        *self.0.copy.lock() = Some(Upload::start(&self.0.backend, session, statement));
        Ok(Response::CopyIn(CopyResponse::new(0, 0, stream::empty())))
    }
}

#[async_trait]
impl CopyHandler for Handler {
    async fn on_copy_data<C>(&self, _: &mut C, message: CopyData) -> PgWireResult<()>
    where
        C: ClientInfo + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::Error: Debug,
        PgWireError: From<C::Error>,
    {
        let room = self.0.copy.lock().as_mut().map(|upload| upload.add(&message.data));
        OptionFuture::from(room).await;
        Ok(())
    }

    async fn on_copy_done<C>(&self, client: &mut C, _: CopyDone) -> PgWireResult<()>
    where
        C: ClientInfo + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::Error: Debug,
        PgWireError: From<C::Error>,
    {
        let Some(upload) = self.0.copy.lock().take() else { return Ok(()) };
        let outcome = upload.finish().await.map_err(failure)?;
        let rows = if let Outcome::Done(done) = outcome { done.rows } else { 0 };
        // pgwire ends a simple query's exchange itself. An extended one goes on to its Sync.
        if matches!(client.state(), PgWireConnectionState::CopyInProgress(false)) {
            self.end_batch().await.map_err(failure)?;
            self.report_status(client).await?;
        }
        send_execution_response(client, Tag::new("COPY").with_rows(rows as usize)).await
    }
}
