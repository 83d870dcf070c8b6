//! Text in the encoding that the user names, as UTF-8.

use encoding_rs::{DecoderResult, Encoding};
use futures::{StreamExt, stream};
use quayside_types::{bail, error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::ByteStream;

pub(crate) fn to_utf8(encoding: &'static Encoding, input: ByteStream) -> ByteStream {
    let (mut decoder, mut offset) = (encoding.new_decoder(), 0);
    let pieces = input.map(Some).chain(stream::iter([None]));
    let decoded = pieces.map(move |piece| {
        let (is_last, bytes) = (piece.is_none(), piece.transpose()?.unwrap_or_default());
        let room = decoder.max_utf8_buffer_length_without_replacement(bytes.len());
        let mut text =
            String::with_capacity(room.ok_or_else(|| error!(Limit, "a piece of text is too long"))?);
        let (outcome, read) = decoder.decode_to_string_without_replacement(&bytes, &mut text, is_last);
        offset += read;
        if outcome != DecoderResult::InputEmpty {
            bail!(
                Invalid,
                "the data is not valid {} near byte {offset}: check encoding",
                decoder.encoding().name()
            );
        }
        Ok(text.into())
    });
    decoded.boxed()
}

pub(crate) fn serialize<S: Serializer>(
    encoding: &Option<&'static Encoding>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    encoding.map(Encoding::name).serialize(serializer)
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<&'static Encoding>, D::Error> {
    let find = |name: String| {
        Encoding::for_label(name.as_bytes()).ok_or_else(|| serde::de::Error::custom("unknown encoding"))
    };
    Option::deserialize(deserializer)?.map(find).transpose()
}
