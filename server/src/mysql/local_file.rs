//! `LOAD DATA LOCAL INFILE`: the server asks for the file, and the client's packets become the body of a load.

use std::sync::Arc;

use quayside::{Outcome, Result, Unparsed};
use quayside_types::bail;

use super::Client;
use crate::upload::Upload;

const SEND_FILE: u8 = 0xFB;

impl Client {
    pub(super) async fn load_local_file(&mut self, statement: Unparsed, file: &str) -> Result<Outcome> {
        if !self.sends_files {
            bail!(
                Invalid,
                "the client does not allow LOAD DATA LOCAL: connect with --local-infile or allowLoadLocalInfile"
            );
        }
        self.packets.write(&[&[SEND_FILE], file.as_bytes()].concat()).await?;
        self.packets.flush().await?;
        let mut upload =
            Upload::start(&self.connection.backend, Arc::clone(&self.connection.session), statement);
        // The client reads no answer until it has sent the whole file, and then an empty packet.
        loop {
            match self.packets.read_command().await? {
                piece if piece.is_empty() => return upload.finish().await,
                piece => upload.add(&piece).await,
            }
        }
    }
}
