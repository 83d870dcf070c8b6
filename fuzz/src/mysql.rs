//! MySQL's framing, and the packets that have a structure: the login, and those of prepared statements.
#![no_main]
#![allow(dead_code)]

#[path = "../../server/src/mysql/fields.rs"]
mod fields;
#[path = "../../server/src/mysql/handshake.rs"]
mod handshake;
#[path = "../../server/src/mysql/prepared.rs"]
mod prepared;

#[path = "../../server/src/mysql/packet.rs"]
mod packet;
#[path = "../../server/src/socket.rs"]
mod socket;

mod reply {
    pub(crate) use self::too_large as out_of_memory;

    pub(crate) fn too_large(error: &quayside_types::Error) -> Vec<u8> {
        error.to_string().into()
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut framed =
        packet::Packets::new(tokio::io::join(std::io::Cursor::new(input.to_vec()), tokio::io::sink()));
    let mut unread = input.len();
    while let Ok(payload) = futures::executor::block_on(framed.read_login()) {
        unread = unread.checked_sub(4 + payload.len()).expect("no byte is read twice");
    }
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
