//! Who has sent a request.

use std::net::{IpAddr, SocketAddr};

use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};
use quayside::{Proof, Result, Session, User};
use quayside_types::{bail, error};
use tokio_util::task::TaskTracker;

use super::expect::expects_continue;
use crate::connection::{Backend, basic_credentials};

#[derive(Clone)]
pub(super) struct Visitor {
    pub(super) backend: Backend,
    pub(super) client: SocketAddr,
    /// An error if the login is missing or wrong. Only some endpoints need one.
    pub(super) user: Result<User>,
    /// The server as the client knows it.
    pub(super) authority: Authority,
    pub(super) scheme: &'static str,
    /// Set if the client waits to be asked for its body, and so can be sent elsewhere with it.
    pub(super) awaits_continue: bool,
    /// The loads that this connection has sent to backends, which outlast it.
    pub(super) redirected: TaskTracker,
}

impl Visitor {
    pub(super) fn new(
        backend: &Backend,
        client: SocketAddr,
        is_secure: bool,
        headers: &HeaderMap,
        redirected: &TaskTracker,
    ) -> Self {
        let named = headers
            .get(header::HOST)
            .map(|host| Authority::try_from(host.as_bytes()).unwrap_or(Authority::from_static("invalid")));
        let authority = named.unwrap_or(Authority::from_static("127.0.0.1"));
        let user = backend
            .check_transport(is_secure)
            .and_then(|()| log_in(backend, client.ip(), &authority, headers));
        Self {
            backend: backend.clone(),
            client,
            user,
            authority,
            scheme: if is_secure { "https" } else { "http" },
            awaits_continue: expects_continue(headers),
            redirected: redirected.clone(),
        }
    }

    pub(super) fn session(&self) -> Result<Session> {
        let engine = &self.backend.engine;
        engine.connect(&self.user.clone()?, engine.new_connection_id(), self.client)
    }
}

fn log_in(backend: &Backend, client: IpAddr, authority: &Authority, headers: &HeaderMap) -> Result<User> {
    // A browser adds saved logins to a request by itself, whichever page makes it.
    let is_own_page = |origin: &str| origin.split_once("://").is_some_and(|(_, origin)| *authority == origin);
    if headers.get(header::ORIGIN).is_some_and(|origin| !origin.to_str().is_ok_and(is_own_page)) {
        bail!(AccessDenied, "Access denied: the request comes from a web page of another site");
    }
    let credentials = || basic_credentials(headers.get(header::AUTHORIZATION)?.to_str().ok()?);
    let (user, password) = credentials()
        .ok_or_else(|| error!(AccessDenied, "no valid Basic authorization: with curl, add -u root:"))?;
    // A page can point its own site's name at this machine, and so pass the test above.
    let host = authority.host().trim_matches(['[', ']']);
    if password.is_empty() && host.parse::<IpAddr>().is_err() && !host.eq_ignore_ascii_case("localhost") {
        bail!(
            AccessDenied,
            "Access denied: without a password, call the server localhost or use its IP address"
        );
    }
    backend.engine.authenticate(&user, client, Proof::Password(password.as_bytes()))
}
