//! Logging in.

use std::io;
use std::net::SocketAddr;

use quayside::{Done, MYSQL_VERSION, Proof, Result};
use quayside_types::error;
use rand::Rng;

use super::handshake::{CAPABILITIES, LOCAL_FILES, MULTI_STATEMENTS, NATIVE, Response, SSL, parse};
use super::packet::Packets;
use super::{AUTOCOMMIT, Client, reply};
use crate::connection::{Backend, Connection};
use crate::socket::PATIENCE;

const CACHING_SHA2: &str = "caching_sha2_password";

const FAST_AUTH_SUCCESS: [u8; 2] = [1, 3];

fn greeting(id: u32, salt: &[u8; 20], offers_tls: bool) -> Vec<u8> {
    let (id, [a, b, c, d]) =
        (id.to_le_bytes(), (CAPABILITIES | if offers_tls { SSL } else { 0 }).to_le_bytes());
    let parts: [&[u8]; 12] = [
        &[10],
        MYSQL_VERSION.as_bytes(),
        &[0],
        &id,
        &salt[..8],
        &[0, a, b, reply::UTF8MB4],
        &AUTOCOMMIT.to_le_bytes(),
        &[c, d, 21],
        &[0; 10],
        &salt[8..],
        &[0],
        NATIVE.as_bytes(),
    ];
    [&parts.concat()[..], &[0]].concat()
}

async fn handshake(
    packets: &mut Packets,
    address: SocketAddr,
    backend: &Backend,
) -> Result<(Connection, Response)> {
    let (id, salt): (_, [u8; 20]) =
        (backend.engine.new_connection_id(), std::array::from_fn(|_| rand::rng().random_range(b'!'..=b'~')));
    packets.write(&greeting(id, &salt, backend.tls.is_some())).await?;
    let mut packet = packets.read_login().await?;
    let wants_tls =
        packet.first_chunk().is_some_and(|flags| u32::from_le_bytes(*flags) & SSL != 0) && packet.len() == 32;
    if wants_tls {
        packets
            .start_tls(
                backend
                    .tls
                    .as_ref()
                    .ok_or_else(|| error!(Invalid, "Bad handshake: this server has no TLS certificate"))?,
            )
            .await?;
        packet = packets.read_login().await?;
    }
    backend.check_transport(wants_tls)?;
    let mut response = parse(&packet)
        .ok_or_else(|| error!(Invalid, "Bad handshake: clients older than MySQL 4.1 are not supported"))?;
    // A client that prefers another plugin sends no proof at first, whether or not it has a password.
    if response.plugin != NATIVE {
        let plugin = if response.plugin == CACHING_SHA2 { CACHING_SHA2 } else { NATIVE };
        packets.write(&[&[0xFE], plugin.as_bytes(), &[0], &salt, &[0]].concat()).await?;
        response.proof = packets.read_login().await?;
    }
    // Every plugin proves an empty password by sending nothing, or one zero byte.
    let (salt, proof) = (&salt[..], if response.proof == [0] { &[] } else { &response.proof[..] });
    let is_sha2 = response.plugin == CACHING_SHA2;
    let user = backend.engine.authenticate(
        &response.user,
        address.ip(),
        if is_sha2 { Proof::MysqlSha2 { salt, proof } } else { Proof::MysqlNative { salt, proof } },
    )?;
    if is_sha2 && !proof.is_empty() {
        packets.write(&FAST_AUTH_SUCCESS).await?;
    }
    let mut session = backend.engine.connect(&user, id, address)?;
    if !response.database.is_empty() {
        session.use_database(&response.database)?;
    }
    let connection = Connection::new(backend, session);
    Ok((connection, response))
}

/// `None` if the client was refused.
pub(super) async fn log_in(
    mut packets: Packets,
    address: SocketAddr,
    backend: &Backend,
) -> io::Result<Option<Client>> {
    let outcome = tokio::time::timeout(PATIENCE, handshake(&mut packets, address, backend)).await?;
    packets
        .write(&outcome.as_ref().map_or_else(reply::login_error, |_| reply::ok(&Done::default(), AUTOCOMMIT)))
        .await?;
    packets.flush().await?;
    Ok(outcome.ok().map(|(connection, response)| Client {
        packets,
        connection,
        statements: super::Statements::default(),
        multi_statements: response.capabilities & MULTI_STATEMENTS != 0,
        sends_files: response.capabilities & LOCAL_FILES != 0,
    }))
}
