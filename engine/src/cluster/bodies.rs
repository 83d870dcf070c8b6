//! Gets a Stream Load's body to a backend, where it is *parked* under a random *ticket* until the load's plan reads it.
//!
//! The coordinator does all the rest of the load, and makes every request between the two. So a backend calls nobody,
//! sees no login, and takes a body only under a ticket that the coordinator has told it of.
//!
//! | Request to the backend | From | Carries | Is answered with |
//! | --- | --- | --- | --- |
//! | `PUT /bodies/TICKET` | the coordinator | A body that it relays | Nothing, until the body has been read |
//! | `PUT /redirects/TICKET` | the coordinator | The reply for a client that it redirects, once there is one | That client's headers, when it comes |
//! | `PUT /api/_stream_load/TICKET` | that client | Its body | That reply |
//! | `GET /bodies/TICKET` | the coordinator | | The body, for a load that the backend cannot do after all |

pub(super) mod routes;

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method};
use bytes::Bytes;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use quayside_tvf::{Blob, ByteStream};
use quayside_types::{Error, Result, bail, error, root_cause};
use tokio::sync::oneshot;

use super::waiting::PATIENCE;
use super::{Member, channel};
use crate::wire::{from_json, to_json};

/// The trailer that ends a stream of bytes between two processes. It is empty, or has the stream's error.
const OUTCOME: &str = "quayside-outcome";
/// A client may send a row at a time, and HTTP/2 takes a run of tiny frames for an attack.
const MIN_FRAME_BYTES: usize = 16 << 10;

/// The next bytes, which are fewer than [`MIN_FRAME_BYTES`] only at the end.
async fn next_frame(bytes: &mut ByteStream) -> Result<Bytes> {
    let mut gathered = Vec::new();
    while gathered.len() < MIN_FRAME_BYTES
        && let Some(piece) = bytes.try_next().await?
    {
        if gathered.is_empty() && piece.len() >= MIN_FRAME_BYTES {
            return Ok(piece);
        }
        gathered.extend_from_slice(&piece);
    }
    Ok(gathered.into())
}

fn send(bytes: ByteStream) -> Body {
    let frames = stream::unfold(Some(bytes.fuse().boxed()), |bytes| async {
        let mut bytes = bytes?;
        let outcome = match next_frame(&mut bytes).await {
            Ok(piece) if piece.is_empty() => String::new(),
            Ok(piece) => return Some((Frame::data(piece), Some(bytes))),
            Err(error) => channel::wrap(error).to_string(),
        };
        let trailer = HeaderValue::try_from(outcome).map(|value| (HeaderName::from_static(OUTCOME), value));
        Some((Frame::trailers(trailer.into_iter().collect()), None))
    });
    Body::new(StreamBody::new(frames.fuse().map(Ok::<_, Infallible>)))
}

/// Only the trailer ends it well, so a body that is cut short never passes for a whole one.
fn receive(body: Body) -> ByteStream {
    let pieces = stream::try_unfold(body, |mut body| async {
        let cut_short = || error!(Io, "the body ended early");
        let frame = body.frame().await.ok_or_else(cut_short)?;
        let frame = frame.map_err(|cause| error!(Io, "the body ended early: {}", root_cause(&cause)))?;
        let end = match frame.into_data() {
            Ok(piece) => return Ok(Some((piece, body))),
            Err(end) => end,
        };
        match end.trailers_ref().and_then(|trailers| trailers.get(OUTCOME)?.to_str().ok()) {
            Some("") => Ok(None),
            outcome => Err(outcome.and_then(channel::carried).unwrap_or_else(cut_short)),
        }
    });
    pieces.boxed()
}

/// One line of JSON.
fn encode_headers(headers: &HeaderMap) -> Result<Bytes> {
    let pairs = headers.iter().map(|(name, value)| (name.as_str(), Blob(value.as_bytes().to_vec())));
    Ok([to_json(&Vec::from_iter(pairs))?, vec![b'\n']].concat().into())
}

fn decode_headers(line: &[u8]) -> Result<HeaderMap> {
    let header = |(name, Blob(value)): (String, Blob)| {
        let pair = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        pair.ok_or_else(|| error!(Internal, "a backend passed on a header that is not one"))
    };
    from_json::<Vec<_>>(line)?.into_iter().map(header).collect()
}

/// A body that waits on a backend.
pub(crate) struct ParkedBody {
    pub(crate) member: Arc<Member>,
    pub(crate) ticket: String,
}

impl ParkedBody {
    fn new(member: &Arc<Member>) -> Self {
        Self { member: Arc::clone(member), ticket: hex::encode(rand::random::<[u8; 16]>()) }
    }

    async fn call(&self, method: Method, folder: &str, body: Body) -> Result<Body> {
        self.member.dialer.call(&self.member.url()?, method, &format!("{folder}/{}", self.ticket), body).await
    }

    /// Starts to send `body` on. It is read no faster than the backend loads it.
    pub(crate) async fn relay(member: &Arc<Member>, body: ByteStream) -> Result<Self> {
        let parked = Self::new(member);
        let answer = parked.call(Method::PUT, routes::BODIES, send(body)).await.map_err(lost_with_body)?;
        // Dropping the answer could end the request.
        tokio::spawn(answer.collect());
        Ok(parked)
    }

    /// The body, for the coordinator to read itself.
    pub(crate) fn fetch(self) -> ByteStream {
        let body = async move { self.call(Method::GET, routes::BODIES, Body::empty()).await };
        body.map_ok(receive).map_err(lost_with_body).try_flatten_stream().boxed()
    }
}

pub(super) fn lost_with_body(cause: Error) -> Error {
    error!(
        Io,
        "the backend that had the body was lost, and nothing was loaded: send it again under the same label ({cause})"
    )
}

/// A backend that expects a client's Stream Load, and will pass the reply back. If this is dropped without one, the
/// backend hangs up on the client, as a coordinator that had died would.
pub struct Redirect {
    parked: ParkedBody,
    location: String,
    /// The client's headers. It ends once the backend has the reply.
    answer: Body,
    reply: oneshot::Sender<Bytes>,
    /// Counts it among the running loads until the client comes.
    admission: Option<Arc<()>>,
}

impl Redirect {
    pub(crate) async fn to(member: &Arc<Member>, admission: Arc<()>) -> Result<Self> {
        let parked = ParkedBody::new(member);
        let (reply, replied) = oneshot::channel();
        let replied = replied.map_err(|_| error!(Cancelled, "the coordinator gave no reply"));
        let answer = parked.call(Method::PUT, routes::REDIRECTS, send(stream::once(replied).boxed())).await?;
        let mut location = member.url()?;
        location.set_path(&format!("{}/{}", routes::LOADS, parked.ticket));
        Ok(Self { parked, location: location.into(), answer, reply, admission: Some(admission) })
    }

    /// Where to send the client. It serves for one request.
    pub fn location(&self) -> &str {
        &self.location
    }

    /// Waits for the client to come to the backend, and gives the headers that it has sent there.
    pub async fn arrival(&mut self) -> Result<HeaderMap> {
        let _admission = self.admission.take();
        let mut line = Vec::new();
        while !line.ends_with(b"\n") {
            match self.answer.frame().await {
                Some(Ok(frame)) => line.extend(frame.into_data().unwrap_or_default()),
                Some(Err(cause)) => bail!(Io, "the backend was lost: {}", root_cause(&cause)),
                None => bail!(Timeout, "the client did not follow within {} s", PATIENCE.as_secs()),
            }
        }
        decode_headers(&line)
    }

    pub(crate) fn body(&self) -> ParkedBody {
        ParkedBody { member: Arc::clone(&self.parked.member), ticket: self.parked.ticket.clone() }
    }

    /// Has the backend answer the client with this JSON.
    pub async fn reply(self, json: Bytes) {
        _ = self.reply.send(json);
        _ = self.answer.collect().await;
    }
}
