//! The MySQL packets that have a structure: the login, and those of prepared statements.
#![no_main]
#![allow(dead_code)]

#[path = "../../server/src/mysql/fields.rs"]
mod fields;
#[path = "../../server/src/mysql/handshake.rs"]
mod handshake;
#[path = "../../server/src/mysql/prepared.rs"]
mod prepared;

mod packet {
    pub(crate) const MAX_COMMAND_BYTES: usize = 200;
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    handshake::parse(input);
    let mut statements = prepared::Statements::default();
    let statement = quayside_sql::split("SELECT ?, ?, ?", Default::default()).unwrap().remove(0);
    let id = statements.add(statement.number_parameters().unwrap()).unwrap().to_le_bytes();
    let mut packets = fields::Fields(input);
    while let (Some([kind]), Some(body)) = (packets.array(), packets.counted()) {
        let packet = [&id, body].concat();
        match kind % 4 {
            0 => statements.add_long_data(&packet),
            1 => _ = statements.reset(body),
            // A value must stay one value, whatever it holds.
            _ => _ = statements.bind(&packet).map(|bound| assert!(bound.parse().is_ok())),
        }
    }
});
