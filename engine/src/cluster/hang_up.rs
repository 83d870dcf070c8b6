//! Tells a backend when the coordinator has given a stage up.
//!
//! The request that brings a stage stays open for as long as its query runs. The library notices its end, but only takes
//! the stage out of a cache, which drops it some time later.

use std::task::{Context, Poll};

use http_body_util::BodyExt;
use tokio::task::futures::TaskLocalFuture;
use tokio_util::sync::CancellationToken;
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::codegen::http::Request;
use tonic::server::NamedService;

tokio::task_local! {
    static HANG_UP: CancellationToken;
}

/// It is cancelled once the body of the request that is being served has ended.
pub(super) fn of_request() -> CancellationToken {
    HANG_UP.try_get().unwrap_or_default()
}

#[derive(Clone)]
pub(super) struct WithHangUp<S>(pub(super) S);

impl<S: NamedService> NamedService for WithHangUp<S> {
    const NAME: &'static str = S::NAME;
}

impl<S: Service<Request<Body>>> Service<Request<Body>> for WithHangUp<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = TaskLocalFuture<CancellationToken, S::Future>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let hang_up = CancellationToken::new();
        let guard = hang_up.clone().drop_guard();
        let holding = move |frame| {
            let _held = &guard;
            frame
        };
        HANG_UP.scope(hang_up, self.0.call(request.map(|body| Body::new(body.map_frame(holding)))))
    }
}
