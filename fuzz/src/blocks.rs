//! Hadoop's and lzop's framing, with the blocks inside.
#![no_main]

use std::io::Read;

use quayside_tvf::Codec;

#[path = "../../tvf/src/codec/blocks.rs"]
mod blocks;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, mut body)) = input.split_first() else { return };
    _ = match [Codec::Lz4Block, Codec::SnappyBlock, Codec::Lzo].get(usize::from(choice % 4)) {
        Some(&codec) => blocks::hadoop(codec, &mut body).map(drop),
        None => blocks::lzop(&mut b"\x89LZO\0\r\n\x1a\n".chain(body))
            .and_then(|mut lzop| lzop.read_to_end(&mut Vec::new()))
            .map(drop),
    };
});
