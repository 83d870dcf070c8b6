//! AES and SM4, with MySQL's way of making a key from any text. The dialect supplies the session's mode to a call that
//! names none, as its variant.

use aes::cipher::block_padding::Pkcs7;
use aes::cipher::{BlockModeDecrypt, BlockModeEncrypt, KeyInit, KeyIvInit, StreamCipher};
use aes::{Aes128, Aes192, Aes256};
use aes_gcm::aead::consts::U12;
use aes_gcm::aead::{Aead, Payload};
use quayside_types::{Result, bail};
use sm4::Sm4;

use crate::definition::{BYTES, Definition, Row, TEXT, attempt, bytes, define_varying, text};

/// What a shorter initialization vector is filled up with.
const DEFAULT_VECTOR: [u8; 16] = *b"DORISDORISDORIS_";
const NONCE_BYTES: usize = 12;

struct Request<'a> {
    encrypts: bool,
    chaining: &'a str,
    input: &'a [u8],
    key: Vec<u8>,
    vector: [u8; 16],
    /// What GCM authenticates besides the input.
    associated: &'a [u8],
}

/// Defines a function that gives `None` if the input does not decrypt. The modes' bounds are too many to write for any cipher.
macro_rules! cipher {
    ($name:ident, $cipher:ty) => {
        fn $name(
            Request { encrypts, chaining, input, key, vector, associated: aad }: Request,
        ) -> Option<Vec<u8>> {
            let mut output = input.to_vec();
            match (chaining, encrypts) {
                ("ECB", true) => {
                    output = ecb::Encryptor::<$cipher>::new_from_slice(&key)
                        .ok()?
                        .encrypt_padded_vec::<Pkcs7>(input)
                }
                ("ECB", false) => {
                    output = ecb::Decryptor::<$cipher>::new_from_slice(&key)
                        .ok()?
                        .decrypt_padded_vec::<Pkcs7>(input)
                        .ok()?
                }
                ("CBC", true) => {
                    output = cbc::Encryptor::<$cipher>::new_from_slices(&key, &vector)
                        .ok()?
                        .encrypt_padded_vec::<Pkcs7>(input)
                }
                ("CBC", false) => {
                    output = cbc::Decryptor::<$cipher>::new_from_slices(&key, &vector)
                        .ok()?
                        .decrypt_padded_vec::<Pkcs7>(input)
                        .ok()?
                }
                ("CFB8", true) => {
                    cfb8::Encryptor::<$cipher>::new_from_slices(&key, &vector).ok()?.encrypt(&mut output)
                }
                ("CFB8", false) => {
                    cfb8::Decryptor::<$cipher>::new_from_slices(&key, &vector).ok()?.decrypt(&mut output)
                }
                ("CTR", _) => ctr::Ctr128BE::<$cipher>::new_from_slices(&key, &vector)
                    .ok()?
                    .apply_keystream(&mut output),
                ("OFB", _) => {
                    ofb::Ofb::<$cipher>::new_from_slices(&key, &vector).ok()?.apply_keystream(&mut output)
                }
                ("GCM", _) => {
                    let cipher = aes_gcm::AesGcm::<$cipher, U12>::new_from_slice(&key).ok()?;
                    let (nonce, msg) = if encrypts {
                        (&vector[..NONCE_BYTES], input)
                    } else {
                        input.split_at_checked(NONCE_BYTES)?
                    };
                    let (array, payload) = (&nonce.try_into().ok()?, Payload { msg, aad });
                    output = if encrypts {
                        [nonce, &cipher.encrypt(array, payload).ok()?].concat()
                    } else {
                        cipher.decrypt(array, payload).ok()?
                    };
                }
                (_, true) => {
                    cfb_mode::Encryptor::<$cipher>::new_from_slices(&key, &vector).ok()?.encrypt(&mut output)
                }
                (_, false) => {
                    cfb_mode::Decryptor::<$cipher>::new_from_slices(&key, &vector).ok()?.decrypt(&mut output)
                }
            }
            Some(output)
        }
    };
}

cipher!(aes_128, Aes128);
cipher!(aes_192, Aes192);
cipher!(aes_256, Aes256);
cipher!(sm4_128, Sm4);

fn run(row: Row, family: &str, encrypts: bool) -> Result<Option<Vec<u8>>> {
    let named = [row.text_or(3, ""), &row.arguments.variant].into_iter().find(|mode| !mode.is_empty());
    let mode = named.map_or_else(|| format!("{family}_128_ECB"), str::to_uppercase);
    let (size, chaining) = mode
        .strip_prefix(family)
        .and_then(|rest| rest.strip_prefix('_')?.split_once('_'))
        .unwrap_or_default();
    let is_known = ["ECB", "CBC", "CFB", "CFB8", "CFB128", "CTR", "OFB", "GCM"].contains(&chaining);
    let (cipher, key_bytes): (Cipher, usize) = match (family, size) {
        ("AES", "128") if is_known => (aes_128, 16),
        ("AES", "192") if is_known => (aes_192, 24),
        ("AES", "256") if is_known => (aes_256, 32),
        ("SM4", "128") if is_known => (sm4_128, 16),
        // The mode is not quoted, in case it is a key in the wrong place.
        _ => bail!(
            Unsupported,
            "the mode is not supported: it is like {family}_128_CBC, with ECB, CBC, CFB, CFB8, CFB128, CTR, OFB or GCM"
        ),
    };
    let optional = |at: usize| if at < row.len() { row.bytes(at) } else { &[] };
    let (mut key, mut vector) = (vec![0; key_bytes], DEFAULT_VECTOR);
    row.bytes(1).iter().enumerate().for_each(|(at, byte)| key[at % key_bytes] ^= byte);
    vector.iter_mut().zip(optional(2)).for_each(|(slot, byte)| *slot = *byte);
    crate::limits::reserve_value(row.bytes(0).len())?;
    let request = Request { encrypts, chaining, input: row.bytes(0), key, vector, associated: optional(4) };
    Ok(if request.input.is_empty() { None } else { cipher(request) })
}

fn pair([encrypt, decrypt]: [&'static str; 2], family: &'static str) -> [Definition; 2] {
    let wanted = [BYTES, BYTES, BYTES, TEXT, BYTES];
    [
        define_varying(encrypt, 2, 5, &wanted, BYTES)
            .by_row(move |row| attempt(run(row, family, true).map(|output| bytes(output?)))),
        define_varying(decrypt, 2, 5, &wanted, TEXT).by_row(move |row| {
            attempt(run(row, family, false).map(|output| text(String::from_utf8(output?).ok()?)))
        }),
    ]
}

pub(crate) fn definitions() -> Vec<Definition> {
    let [aes_encrypt, aes_decrypt] = pair(["aes_encrypt", "aes_decrypt"], "AES");
    let [sm4_encrypt, sm4_decrypt] = pair(["sm4_encrypt", "sm4_decrypt"], "SM4");
    vec![
        aes_encrypt.doc(
            "`aes_encrypt(text, key[, iv[, mode[, aad]]])`. The mode is `block_encryption_mode` unless given, and by default `AES_128_ECB`. Empty text gives NULL",
            "to_base64(aes_encrypt('text', 'F3229A0B371ED2D9441B830D21A390C3'))",
            "wr2JEDVXzL9+2XtRhgIloA==",
        ),
        aes_decrypt.doc("The text again, or NULL", "aes_decrypt(aes_encrypt('tug', 'k', 'v', 'AES_256_GCM'), 'k', 'v', 'AES_256_GCM')", "tug"),
        sm4_encrypt.doc("Likewise, with SM4", "to_base64(sm4_encrypt('text', 'F3229A0B371ED2D9441B830D21A390C3'))", "aDjwRflBrDjhBZIOFNw3Tg=="),
        sm4_decrypt.doc("The text again, or NULL", "sm4_decrypt(sm4_encrypt('tug', 'k'), 'k')", "tug"),
    ]
}

type Cipher = fn(Request) -> Option<Vec<u8>>;
