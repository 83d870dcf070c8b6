//! Decides whether a body is loaded by a backend process, and gets it there.
//!
//! A relay works for every client, so it is the default. A redirect saves the coordinator from passing the bytes on,
//! but a client that does not follow it has loaded nothing, and may not notice.

use std::net::IpAddr;
use std::sync::Arc;

use futures::{StreamExt, stream};
use quayside_tvf::ByteStream;
use quayside_types::Result;

use super::{StreamLoad, find_table, planner_for};
use crate::cluster::ComputeGroup;
use crate::cluster::bodies::{ParkedBody, Redirect};
use crate::cluster::remote_scan::draws_ids;
use crate::core::Core;
use crate::options::GroupMode;
use crate::txn::TxnManager;

/// The coordinator loads a body of this size in less time than a backend takes to be given it.
const SMALL_BYTES: u64 = 1 << 20;

pub(crate) enum RequestBody {
    Here(ByteStream),
    Parked(ParkedBody),
}

impl From<ByteStream> for RequestBody {
    fn from(bytes: ByteStream) -> Self {
        Self::Here(bytes)
    }
}

fn fewest_bytes(core: &Core) -> u64 {
    core.settings().min_bytes_per_broker_scanner.min(SMALL_BYTES)
}

impl RequestBody {
    pub(super) fn into_bytes(self) -> ByteStream {
        match self {
            Self::Here(bytes) => bytes,
            Self::Parked(parked) => parked.fetch(),
        }
    }

    /// Parks the body on a backend of `group`, unless it is small or none is alive.
    pub(super) async fn hand_to(self, core: &Core, group: &ComputeGroup) -> Result<Self> {
        let bytes = match self {
            Self::Parked(parked)
                if group.members.iter().any(|member| Arc::ptr_eq(member, &parked.member)) =>
            {
                return Ok(Self::Parked(parked));
            }
            other => other.into_bytes(),
        };
        let (bytes, is_large) = reaches(bytes, fewest_bytes(core)).await;
        if is_large && let Some(member) = group.next_answering().await {
            return ParkedBody::relay(&member, bytes).await.map(Self::Parked);
        }
        Ok(Self::Here(bytes))
    }
}

/// Reads far enough to tell whether the body has `length` bytes, and gives it back whole.
async fn reaches(mut body: ByteStream, length: u64) -> (ByteStream, bool) {
    let mut head = Vec::new();
    let mut bytes = 0;
    while bytes < length {
        match body.next().await {
            Some(Ok(piece)) => {
                bytes += piece.len() as u64;
                head.push(Ok(piece));
            }
            end => return (stream::iter(head.into_iter().chain(end)).boxed(), false),
        }
    }
    (stream::iter(head).chain(body).boxed(), true)
}

/// Has a backend expect the request's client. `None` means that the coordinator takes the request, and also gives
/// any reason for refusing it.
pub(crate) async fn redirect(
    txns: &Arc<TxnManager>,
    request: &StreamLoad,
    is_secure: bool,
) -> Option<Redirect> {
    let group = group_for_redirect(txns, request)?;
    let member = group.next_answering().await?;
    let is_local_client = request.client.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback());
    if !member.suits_client(is_secure, is_local_client) {
        return None;
    }
    let redirect = Redirect::to(&member, txns.core.admit_load().ok()?).await;
    redirect.inspect_err(|error| tracing::warn!("cannot redirect a Stream Load: {error}")).ok()
}

/// It rules out the common loads that stay on the coordinator. A rarer one has its body fetched back.
fn group_for_redirect(txns: &Arc<TxnManager>, request: &StreamLoad) -> Option<ComputeGroup> {
    let core = &txns.core;
    let table = find_table(txns, &request.user, &request.database, &request.table).ok()?;
    let mut headers = request.options.clone();
    super::drop_blanks(&mut headers);
    let length: Option<u64> = headers.take_number("content-length").ok()?;
    if length.is_some_and(|bytes| bytes < fewest_bytes(core))
        || GroupMode::choose(headers.get("group_commit"), &table.def).ok()?.is_some()
        || draws_ids(&table.def)
    {
        return None;
    }
    ComputeGroup::of(core, &planner_for(txns, request, core.time_zone(), &mut headers).backends().ok()?)
}
