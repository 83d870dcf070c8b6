//! Users and roles.

use std::collections::BTreeSet;

use quayside_types::{Privileges, Scope};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Grantee {
    pub id: i64,
    pub name: String,
    /// The addresses that a user may log in from, as a LIKE pattern. `None` for a role.
    pub host: Option<String>,
    pub password: Option<Verifiers>,
    pub roles: BTreeSet<i64>,
    pub grants: Vec<(Scope, Privileges)>,
    pub compute_group: Option<String>,
}

impl Grantee {
    pub const ROOT: i64 = 1;

    /// The users `root` and `admin`, and their roles.
    pub fn is_built_in(&self) -> bool {
        self.id <= 4
    }
}

impl std::fmt::Display for Grantee {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.host {
            Some(host) => write!(f, "'{}'@'{host}'", self.name),
            None => write!(f, "role '{}'", self.name),
        }
    }
}

/// What each login protocol needs in order to check a password. None of it is enough to log in with.
#[derive(Clone, Serialize, Deserialize)]
pub struct Verifiers {
    pub double_sha1: [u8; 20],
    pub double_sha256: [u8; 32],
    pub scram_salt: [u8; 16],
    pub scram_iterations: u32,
    pub scram_stored_key: [u8; 32],
    pub scram_server_key: [u8; 32],
}

impl std::fmt::Debug for Verifiers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Verifiers")
    }
}
