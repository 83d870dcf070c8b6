//! The handshake.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use quayside::{Done, MYSQL_VERSION, Result};
use quayside_types::error;
use rand::Rng;

use super::packet::Packets;
use super::{AUTOCOMMIT, Client, reply};
use crate::connection::{Backend, Connection};

const LONG_PASSWORD_AND_FLAGS: u32 = 0x5;
const CONNECT_WITH_DB: u32 = 0x8;
const PROTOCOL_41: u32 = 0x200;
const TRANSACTIONS: u32 = 0x2000;
const SECURE_CONNECTION: u32 = 0x8000;
const MULTI_STATEMENTS: u32 = 0x1_0000;
const MULTI_RESULTS: u32 = 0x2_0000;
const PLUGIN_AUTH: u32 = 0x8_0000;
const CAPABILITIES: u32 = LONG_PASSWORD_AND_FLAGS
    | CONNECT_WITH_DB
    | PROTOCOL_41
    | TRANSACTIONS
    | SECURE_CONNECTION
    | MULTI_STATEMENTS
    | MULTI_RESULTS
    | PLUGIN_AUTH;

const NATIVE: &str = "mysql_native_password";
const CACHING_SHA2: &str = "caching_sha2_password";
const PATIENCE: Duration = Duration::from_secs(30);

struct Response {
    capabilities: u32,
    user: String,
    proof: Vec<u8>,
    database: String,
    plugin: String,
}

fn greeting(salt: &[u8; 20]) -> Vec<u8> {
    static CONNECTIONS: AtomicU32 = AtomicU32::new(1);
    let (id, [a, b, c, d]) =
        (CONNECTIONS.fetch_add(1, Ordering::Relaxed).to_le_bytes(), CAPABILITIES.to_le_bytes());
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

fn parse(packet: &[u8]) -> Option<Response> {
    let capabilities = u32::from_le_bytes(*packet.first_chunk()?) & CAPABILITIES;
    let mut rest = packet
        .get(32..)
        .filter(|_| capabilities & PROTOCOL_41 != 0 && capabilities & SECURE_CONNECTION != 0)?;
    let text = |rest: &mut &[u8]| {
        let mut parts = rest.splitn(2, |&byte| byte == 0);
        let text = String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned();
        *rest = parts.next().unwrap_or_default();
        text
    };
    let user = text(&mut rest);
    let (&length, after) = rest.split_first()?;
    let (proof, mut rest) = after.split_at_checked(length.into())?;
    let database = if capabilities & CONNECT_WITH_DB != 0 { text(&mut rest) } else { String::new() };
    let plugin = if capabilities & PLUGIN_AUTH != 0 { text(&mut rest) } else { NATIVE.to_owned() };
    Some(Response { capabilities, user, proof: proof.to_vec(), database, plugin })
}

async fn handshake(packets: &mut Packets, backend: &Backend) -> Result<(Connection, Response)> {
    let salt: [u8; 20] = std::array::from_fn(|_| rand::rng().random_range(b'!'..=b'~'));
    packets.write(&greeting(&salt)).await?;
    let packet = packets.read_login().await?;
    let mut response = parse(&packet).ok_or_else(|| {
        error!(Invalid, "Bad handshake: TLS and clients older than MySQL 4.1 are not supported")
    })?;
    // A client that prefers another plugin sends no proof at first, whether or not it has a password.
    if response.plugin != NATIVE {
        let plugin = if response.plugin == CACHING_SHA2 { CACHING_SHA2 } else { NATIVE };
        packets.write(&[&[0xFE], plugin.as_bytes(), &[0], &salt, &[0]].concat()).await?;
        response.proof = packets.read_login().await?;
    }
    // Every plugin proves an empty password by sending nothing, or one zero byte.
    let connection = Connection::log_in(
        backend,
        &response.user,
        if response.proof == [0] { &[] } else { &response.proof },
    )?;
    if !response.database.is_empty() {
        connection.session.lock().await.use_database(&response.database)?;
    }
    Ok((connection, response))
}

/// `None` if the client was refused.
pub(super) async fn log_in(mut packets: Packets, backend: &Backend) -> io::Result<Option<Client>> {
    let outcome = tokio::time::timeout(PATIENCE, handshake(&mut packets, backend)).await?;
    packets
        .write(&outcome.as_ref().map_or_else(reply::error, |_| reply::ok(&Done::default(), AUTOCOMMIT)))
        .await?;
    packets.flush().await?;
    Ok(outcome.ok().map(|(connection, response)| Client {
        packets,
        connection,
        user: response.user,
        multi_statements: response.capabilities & MULTI_STATEMENTS != 0,
    }))
}
