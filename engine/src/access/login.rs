//! Passwords, and the proofs of them that each protocol sends.

use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;

use datafusion::arrow::array::StringArray;
use datafusion::arrow::compute::kernels::comparison::like;
use quayside_catalog::{Edit, Grantee, Verifiers};
use quayside_types::{Result, bail, error, excerpt};
use ring::{hmac, pbkdf2};
use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::User;
use crate::engine::Engine;

const SCRAM_ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();

/// An empty one stands for no password.
#[derive(Clone, Copy)]
pub enum Proof<'a> {
    Password(&'a [u8]),
    MysqlNative { salt: &'a [u8], proof: &'a [u8] },
    MysqlSha2 { salt: &'a [u8], proof: &'a [u8] },
    Scram { transcript: &'a [u8], proof: &'a [u8] },
}

pub struct ScramSalt {
    pub salt: [u8; 16],
    pub iterations: u32,
}

fn sign(key: &[u8], message: &[u8]) -> [u8; 32] {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message);
    std::array::from_fn(|index| tag.as_ref()[index])
}

/// `None` for the empty password.
pub(super) fn verifiers(password: &str) -> Option<Verifiers> {
    let (salt, mut salted): ([u8; 16], _) = (rand::random(), [0; 32]);
    // Postgres clients use the password as it is if it cannot be normalised.
    let normalised = stringprep::saslprep(password).unwrap_or(password.into());
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, SCRAM_ITERATIONS, &salt, normalised.as_bytes(), &mut salted);
    (!password.is_empty()).then(|| Verifiers {
        double_sha1: Sha1::digest(Sha1::digest(password)).into(),
        double_sha256: Sha256::digest(Sha256::digest(password)).into(),
        scram_salt: salt,
        scram_iterations: SCRAM_ITERATIONS.get(),
        scram_stored_key: Sha256::digest(sign(&salted, b"Client Key")).into(),
        scram_server_key: sign(&salted, b"Server Key"),
    })
}

/// Whether the proof, once unmasked, hashes to what is stored. The time taken does not say how nearly.
fn unmasks_to<Hash: Digest>(proof: &[u8], mask: &[u8], stored: &[u8]) -> bool {
    let secret: Vec<u8> = proof.iter().zip(mask).map(|(a, b)| a ^ b).collect();
    proof.len() == mask.len()
        && Hash::digest(secret).iter().zip(stored).fold(0, |differs, (a, b)| differs | a ^ b) == 0
}

impl Proof<'_> {
    fn is_empty(self) -> bool {
        let (Self::Password(proof)
        | Self::MysqlNative { proof, .. }
        | Self::MysqlSha2 { proof, .. }
        | Self::Scram { proof, .. }) = self;
        proof.is_empty()
    }

    fn matches(self, stored: &Verifiers) -> bool {
        let Verifiers { double_sha1, double_sha256, scram_stored_key, .. } = stored;
        match self {
            Self::Password(password) => {
                unmasks_to::<Sha256>(&Sha256::digest(password), &[0; 32], double_sha256)
            }
            Self::MysqlNative { salt, proof } => {
                unmasks_to::<Sha1>(proof, &Sha1::digest([salt, double_sha1].concat()), double_sha1)
            }
            Self::MysqlSha2 { salt, proof } => {
                unmasks_to::<Sha256>(proof, &Sha256::digest([double_sha256, salt].concat()), double_sha256)
            }
            Self::Scram { transcript, proof } => {
                unmasks_to::<Sha256>(proof, &sign(scram_stored_key, transcript), scram_stored_key)
            }
        }
    }
}

fn admits(host: &str, address: IpAddr) -> bool {
    let matches = || like(&StringArray::new_scalar(address.to_string()), &StringArray::new_scalar(host));
    host == "%" || host == "localhost" && address.is_loopback() || matches().is_ok_and(|found| found.value(0))
}

impl Engine {
    /// Of the accounts with this name that admit the address, the one whose host is most exact.
    fn account(&self, name: &str, address: IpAddr) -> Option<Arc<Grantee>> {
        let state = self.shared.catalog.state();
        let named = state.grantees.values().filter(|user| user.name == name);
        let admitting = named.filter_map(|user| {
            Some((user.host.as_ref().filter(|host| admits(host, address.to_canonical()))?, user))
        });
        admitting.max_by_key(|(host, _)| (!host.contains('%'), host.len())).map(|(_, user)| Arc::clone(user))
    }

    /// An account without a password can be used only from this machine.
    pub fn authenticate(&self, name: &str, address: IpAddr, proof: Proof) -> Result<User> {
        let is_right = |account: &Arc<Grantee>| match &account.password {
            Some(stored) => proof.matches(stored),
            None => proof.is_empty() && address.to_canonical().is_loopback(),
        };
        let Some(account) = self.account(name, address).filter(is_right) else {
            let (user, used) = (excerpt(name.as_bytes(), 64), if proof.is_empty() { "NO" } else { "YES" });
            tracing::warn!(user, %address, "a login was refused");
            bail!(AccessDenied, "Access denied for user '{user}'@'{address}' (using password: {used})");
        };
        Ok(User {
            id: account.id,
            name: account.name.clone(),
            host: account.host.clone().unwrap_or_default(),
        })
    }

    /// `None` if no password is needed. An unknown name gets a salt too, so that it cannot be told apart.
    pub fn scram_salt(&self, name: &str, address: IpAddr) -> Option<ScramSalt> {
        match self.account(name, address).map(|account| account.password.clone()) {
            Some(Some(stored)) => {
                Some(ScramSalt { salt: stored.scram_salt, iterations: stored.scram_iterations })
            }
            Some(None) if address.to_canonical().is_loopback() => None,
            _ => {
                let made_up = sign(self.shared.catalog.store_id().as_bytes(), name.as_bytes());
                Some(ScramSalt {
                    salt: std::array::from_fn(|index| made_up[index]),
                    iterations: SCRAM_ITERATIONS.get(),
                })
            }
        }
    }

    /// The server's own proof, which ends a SCRAM exchange.
    pub fn scram_signature(&self, user: &User, transcript: &[u8]) -> Result<[u8; 32]> {
        let state = self.shared.catalog.state();
        let stored = state.grantees.get(&user.id).and_then(|account| account.password.as_ref());
        Ok(sign(
            &stored.ok_or_else(|| error!(AccessDenied, "the password has changed"))?.scram_server_key,
            transcript,
        ))
    }

    /// Gives `root` and `admin` this password if they have none.
    pub async fn set_initial_password(&self, password: &str) -> Result<()> {
        let password = password.to_owned();
        let set = move |edit: &mut Edit| {
            for account in edit.state.grantees.values_mut() {
                if account.is_built_in() && account.host.is_some() && account.password.is_none() {
                    Arc::make_mut(account).password = verifiers(&password);
                }
            }
            Ok(())
        };
        self.shared.catalog.change((), set).await
    }
}
