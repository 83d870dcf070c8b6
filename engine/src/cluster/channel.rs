//! Connections to backends, from the coordinator and from each other.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use axum::body::Body;
use datafusion::arrow::array::RecordBatch;
use datafusion::error::{DataFusionError, Result as DataFusionResult};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, ExecuteTaskRequest, GetWorkerInfoRequest, GetWorkerInfoResponse,
    MaybeEncoded, SetPlanRequest, WorkerChannel, WorkerToCoordinatorMsg,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use quayside_functions::Lift;
use quayside_types::{Error, Result, bail, error, excerpt};
use sha2::{Digest, Sha256};
use tonic::codegen::http::{HeaderMap, HeaderValue, Method, Request, header};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tower::ServiceExt;
use url::{Host, Url};

use super::codec;
use super::distribute::Dispatch;
use crate::settings::Settings;
use crate::wire::{from_json, to_json};

const MIN_SECRET_BYTES: usize = 16;
/// Starts an error's JSON within the text that the library carries, so that its kind survives the trip.
const CARRIED: &str = "quayside-error:";
/// Starts the message for a backend that could not be reached, before its address.
pub(super) const UNREACHED: &str = "backend ";

#[derive(Clone)]
pub(super) struct Dialer {
    /// What each request must carry.
    authorization: HeaderValue,
    authorities: Option<Certificate>,
    pub(super) patience: Duration,
    /// Each connects again by itself after a failure.
    channels: Arc<Mutex<HashMap<Url, Channel>>>,
}

pub(super) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        other => other == Some(Host::Domain("localhost")),
    }
}

impl Dialer {
    pub(super) fn new(settings: &Settings) -> Result<Self> {
        if settings.cluster_secret.0.len() < MIN_SECRET_BYTES {
            bail!(
                Invalid,
                "cluster_secret must have at least {MIN_SECRET_BYTES} characters, and should be random"
            );
        }
        let token = format!("Bearer {}", hex::encode(Sha256::digest(&settings.cluster_secret.0)));
        let mut authorization = HeaderValue::try_from(token).map_err(|cause| error!(Internal, "{cause}"))?;
        authorization.set_sensitive(true);
        let read = |path: &std::path::PathBuf| {
            std::fs::read(path)
                .map_err(|error| Error::from(error).about(format_args!("cluster_tls_ca {}", path.display())))
        };
        let authorities = settings.cluster_tls_ca.as_ref().map(read).transpose()?.map(Certificate::from_pem);
        Ok(Self {
            authorization,
            authorities,
            patience: Duration::from_secs(settings.backend_timeout_second.min(86_400)),
            channels: Arc::default(),
        })
    }

    /// Whether a request's `Authorization` has the secret. Comparing digests tells a stranger nothing by its timing.
    pub(super) fn admits(&self, given: &[u8]) -> bool {
        Sha256::digest(given) == Sha256::digest(self.authorization.as_bytes())
    }

    pub(super) fn url(&self, host: &str, port: u16) -> Result<Url> {
        let scheme = if self.authorities.is_some() { "https" } else { "http" };
        Url::parse(&format!("{scheme}://{host}:{port}"))
            .map_err(|cause| error!(Invalid, "backend {host}:{port}: {cause}"))
    }

    /// Refuses an address that it would not be safe to dial.
    pub(super) fn endpoint(&self, url: &Url) -> Result<Endpoint> {
        let invalid =
            |cause: tonic::transport::Error| error!(Invalid, "backend {url}: {}", root_cause(&cause));
        let endpoint =
            Endpoint::from_shared(url.to_string()).map_err(invalid)?.connect_timeout(self.patience);
        let endpoint = endpoint
            .http2_keep_alive_interval(super::HEARTBEAT)
            .keep_alive_timeout(self.patience)
            .keep_alive_while_idle(true);
        match (&self.authorities, url.scheme()) {
            (Some(authorities), "https") => endpoint
                .tls_config(ClientTlsConfig::new().ca_certificate(authorities.clone()).timeout(self.patience))
                .map_err(invalid),
            (_, "http") if is_loopback(url) => Ok(endpoint),
            _ => bail!(
                Invalid,
                "plans carry storage keys, so a backend that is not on loopback needs TLS: set cluster_tls_ca"
            ),
        }
    }

    fn client(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let (mut channels, authorization) = (self.channels.lock(), self.authorization.clone());
        let channel = match channels.get(url) {
            Some(channel) => channel.clone(),
            None => channels.entry(url.clone()).or_insert(self.endpoint(url)?.connect_lazy()).clone(),
        };
        Ok(create_worker_client(BoxCloneSyncChannel::new(channel.map_request(
            move |mut request: Request<_>| {
                request.headers_mut().insert(header::AUTHORIZATION, authorization.clone());
                request
            },
        ))))
    }

    /// Makes a plain HTTP request, and returns once its answer begins. It has a connection to itself, because a body that
    /// waits to be read would hold up the plans and heartbeats of a shared one.
    pub(super) async fn call(&self, url: &Url, method: Method, path: &str, body: Body) -> Result<Body> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::AUTHORIZATION, self.authorization.clone())
            .body(tonic::body::Body::new(body))
            .map_err(|cause| error!(Internal, "{cause}"))?;
        let channel = self.endpoint(url)?.connect_lazy();
        let answer = channel.oneshot(request).await;
        let answer =
            answer.map_err(|cause| error!(Io, "backend {}: {}", url.authority(), root_cause(&cause)))?;
        if !answer.status().is_success() {
            bail!(Io, "backend {}: {}", url.authority(), answer.status());
        }
        Ok(Body::new(answer.into_body()))
    }

    pub(super) async fn ask_version(&self, url: &Url) -> Result<String> {
        match tokio::time::timeout(self.patience, self.client(url)?.get_worker_info(GetWorkerInfoRequest {}))
            .await
        {
            Ok(Ok(answer)) => Ok(excerpt(answer.version.as_bytes(), 100)),
            Ok(Err(cause)) => bail!(Io, "{}", root_cause(&cause)),
            Err(_) => bail!(Io, "no answer within backend_timeout_second, {} s", self.patience.as_secs()),
        }
    }
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let root = quayside_types::root_cause(error);
    root.downcast_ref::<tonic::Status>()
        .map_or_else(|| root.to_string(), |status| status.message().to_owned())
}

/// For an error that leaves a backend.
pub(super) fn wrap(error: Error) -> Error {
    // A stage that reads another on the same backend gets its error wrapped already.
    let error = carried(&error.to_string()).unwrap_or(error);
    Error::new(error.kind(), format!("{CARRIED}{}", hex::encode(to_json(&error).unwrap_or_default())))
}

/// The error that was [wrapped](wrap) somewhere in `text`.
pub(super) fn carried(text: &str) -> Option<Error> {
    let digits = text.split_once(CARRIED)?.1.split(|c: char| !c.is_ascii_hexdigit()).next()?;
    from_json(&hex::decode(digits).ok()?).ok()
}

/// The error that a backend raised, or else that it could not be reached.
fn unwrap(url: &Url, error: DataFusionError) -> DataFusionError {
    let unreached = || error!(Io, "{UNREACHED}{}: {}", url.authority(), root_cause(&error));
    DataFusionError::External(Box::new(carried(&error.to_string()).unwrap_or_else(unreached)))
}

#[async_trait]
impl ChannelResolver for Dialer {
    async fn get_worker_client_for_url(&self, url: &Url) -> DataFusionResult<Box<dyn WorkerChannel>> {
        Ok(Box::new(Courier { url: url.clone(), client: self.client(url).lift()? }))
    }
}

/// The library's client, except that plans go in an envelope of Quayside's own.
struct Courier {
    url: Url,
    client: Box<dyn WorkerChannel>,
}

#[async_trait]
impl WorkerChannel for Courier {
    async fn coordinator_channel(
        &mut self,
        headers: HeaderMap,
        mut request: SetPlanRequest,
        messages: BoxStream<'static, CoordinatorToWorkerMsg>,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> DataFusionResult<BoxStream<'static, DataFusionResult<WorkerToCoordinatorMsg>>> {
        let (MaybeEncoded::Decoded(plan), Some(dispatch)) =
            (&request.plan, context.session_config().get_extension::<Dispatch>())
        else {
            return Err(error!(Internal, "only the coordinator sends plans")).lift();
        };
        request.plan = MaybeEncoded::Decoded(codec::seal(&dispatch.heading, plan).lift()?);
        let member = dispatch.members.iter().find(|member| member.url().is_ok_and(|url| url == self.url));
        let (url, running) = (
            self.url.clone(),
            member
                .inspect(|member| _ = member.tasks.fetch_add(1, Relaxed))
                .map(|member| Arc::clone(&member.running)),
        );
        // The messages end when the statement does.
        let messages = messages.inspect(move |_| _ = &running).boxed();
        let replies = self
            .client
            .coordinator_channel(headers, request, messages, metrics, context)
            .await
            .map_err(|error| unwrap(&url, error))?;
        Ok(replies.map_err(move |error| unwrap(&url, error)).boxed())
    }

    async fn execute_task(
        &mut self,
        headers: HeaderMap,
        request: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> DataFusionResult<Vec<BoxStream<'static, DataFusionResult<RecordBatch>>>> {
        let partitions = self.client.execute_task(headers, request, metrics, context).await?;
        let explained = |batches: BoxStream<'static, _>| {
            let url = self.url.clone();
            batches.map_err(move |error| unwrap(&url, error)).boxed()
        };
        Ok(partitions.into_iter().map(explained).collect())
    }

    async fn get_worker_info(
        &mut self,
        request: GetWorkerInfoRequest,
    ) -> DataFusionResult<GetWorkerInfoResponse> {
        self.client.get_worker_info(request).await
    }
}
