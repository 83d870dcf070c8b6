//! Hashes and checksums. Users store them, so each gives Doris's values.

use quayside_types::ColumnType;
use sha1::{Digest, Sha1};

use crate::definition::{BYTES, Definition, INT, MANY, TEXT, define, define_varying, int, text};

/// MurmurHash3, the 32-bit x86 variant.
pub(crate) fn murmur3(bytes: &[u8], seed: u32) -> u32 {
    let scramble = |word: u32| word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
    let (words, tail) = bytes.as_chunks();
    let mix = |hash: u32, word: &[u8; 4]| {
        (hash ^ scramble(u32::from_le_bytes(*word))).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
    };
    let hash = words.iter().fold(seed, mix)
        ^ scramble(tail.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte)))
        ^ bytes.len() as u32;
    let hash = (hash ^ hash >> 16).wrapping_mul(0x85eb_ca6b);
    let hash = (hash ^ hash >> 13).wrapping_mul(0xc2b2_ae35);
    hash ^ hash >> 16
}

const MURMUR_FACTORS: [u64; 2] = [0x87c3_7b91_1142_53d5, 0x4cf5_ad43_2745_937f];

/// Up to eight bytes, as one of the two lanes of the 128-bit variant takes them in.
fn scrambled(bytes: &[u8], lane: usize) -> u64 {
    let word = bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    word.wrapping_mul(MURMUR_FACTORS[lane]).rotate_left([31, 33][lane]).wrapping_mul(MURMUR_FACTORS[1 - lane])
}

fn avalanche(hash: u64) -> u64 {
    let hash = (hash ^ hash >> 33).wrapping_mul(0xff51_afd7_ed55_8ccd);
    let hash = (hash ^ hash >> 33).wrapping_mul(0xc4ce_b9fe_1a85_ec53);
    hash ^ hash >> 33
}

/// Doris's own variant, which is the first lane of the 128-bit one by itself.
pub(crate) fn murmur3_64(bytes: &[u8], seed: u64) -> u64 {
    let (words, tail) = bytes.as_chunks::<8>();
    let mix = |hash: u64, word: &[u8; 8]| {
        (hash ^ scrambled(word, 0)).rotate_left(27).wrapping_mul(5).wrapping_add(0x52dc_e729)
    };
    avalanche(words.iter().fold(seed, mix) ^ scrambled(tail, 0) ^ bytes.len() as u64)
}

/// The low half of the 128-bit x64 variant.
fn murmur3_128(bytes: &[u8], seed: u64) -> u64 {
    let (blocks, tail) = bytes.as_chunks::<16>();
    let (mut low, mut high) = (seed, seed);
    for block in blocks {
        low = (low ^ scrambled(&block[..8], 0))
            .rotate_left(27)
            .wrapping_add(high)
            .wrapping_mul(5)
            .wrapping_add(0x52dc_e729);
        high = (high ^ scrambled(&block[8..], 1))
            .rotate_left(31)
            .wrapping_add(low)
            .wrapping_mul(5)
            .wrapping_add(0x3849_5ab5);
    }
    let (first, second) = tail.split_at(tail.len().min(8));
    let high = high ^ scrambled(second, 1) ^ bytes.len() as u64;
    let low = (low ^ scrambled(first, 0) ^ bytes.len() as u64).wrapping_add(high);
    avalanche(low).wrapping_add(avalanche(high.wrapping_add(low)))
}

/// Each argument's hash is the seed of the next.
fn chained(name: &'static str, returns: ColumnType, seed: u64, hash: fn(&[u8], u64) -> u64) -> Definition {
    let is_narrow = returns == ColumnType::Int;
    define_varying(name, 1, MANY, &[BYTES], returns).by_row(move |row| {
        let hash = (0..row.len()).fold(seed, |seed, part| hash(row.bytes(part), seed));
        int(if is_narrow { i64::from(hash as i32) } else { hash as i64 })
    })
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        define("md5", &[BYTES], TEXT).by_row(|row| text(hex::encode(md5::Md5::digest(row.bytes(0))))).doc(
            "The MD5 digest in hexadecimal",
            "left(md5('abc'), 8)",
            "90015098",
        ),
        define_varying("md5sum", 1, MANY, &[BYTES], TEXT)
            .by_row(|row| {
                text(hex::encode(
                    (0..row.len())
                        .fold(md5::Md5::new(), |all, at| all.chain_update(row.bytes(at)))
                        .finalize(),
                ))
            })
            .doc("`md5` of the arguments end to end", "left(md5sum('a', 'bc'), 8)", "90015098"),
        define_varying("sm3", 1, MANY, &[BYTES], TEXT)
            .by_row(|row| {
                text(hex::encode(
                    (0..row.len())
                        .fold(sm3::Sm3::new(), |all, at| all.chain_update(row.bytes(at)))
                        .finalize(),
                ))
            })
            .aliases(&["sm3sum"])
            .doc("The SM3 digest of the arguments end to end", "left(sm3('abc'), 8)", "66c7f0f4"),
        define("crc32", &[BYTES], INT).by_row(|row| int(crc32fast::hash(row.bytes(0)))).doc(
            "zlib's checksum",
            "crc32('abc')",
            "891568578",
        ),
        define("password", &[BYTES], TEXT)
            .by_row(|row| match row.bytes(0) {
                [] => text(""),
                bytes => text(format!("*{}", hex::encode_upper(Sha1::digest(Sha1::digest(bytes))))),
            })
            .doc("MySQL's hash of a password", "left(password('abc'), 9)", "*0D3CED9B"),
        chained("murmur_hash3_32", ColumnType::Int, 104_729, |bytes, seed| {
            murmur3(bytes, seed as u32).into()
        })
        .doc(
            "The 32-bit MurmurHash3 of the arguments, each seeding the next",
            "murmur_hash3_32('hello')",
            "1321743225",
        ),
        chained("murmur_hash3_64", INT, 0, murmur3_64).doc(
            "Likewise, Doris's own variant of 64 bits",
            "murmur_hash3_64('hello')",
            "-3215607508166160593",
        ),
        chained("murmur_hash3_64_v2", INT, 0, murmur3_128).doc(
            "Likewise, the low half of the standard 128 bits",
            "murmur_hash3_64_v2('hello')",
            "-3758069500696749310",
        ),
        chained("xxhash_32", ColumnType::Int, 0, |bytes, seed| {
            twox_hash::XxHash32::oneshot(seed as u32, bytes).into()
        })
        .doc("Likewise, XXH32", "xxhash_32('hello')", "-83855367"),
        chained("xxhash_64", INT, 0, |bytes, seed| twox_hash::XxHash3_64::oneshot_with_seed(seed, bytes))
            .doc("Likewise, XXH3", "xxhash_64('hello')", "-7685981735718036227"),
    ]
}
