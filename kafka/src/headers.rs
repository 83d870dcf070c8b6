//! A message's headers, from librdkafka itself, because rdkafka panics on a name that is not UTF-8.

use std::ffi::CStr;
use std::{ptr, slice};

use rdkafka::bindings as c;
use rdkafka::message::BorrowedMessage;

use crate::Header;

pub(crate) fn of<'a>(message: &'a BorrowedMessage) -> Vec<Header<'a>> {
    let mut headers = Vec::new();
    let mut list = ptr::null_mut();
    let mut name = ptr::null();
    let mut value = ptr::null();
    let mut size = 0;
    // SAFETY: the list, and each name and value in it, belong to the message and last as long as it does. A call
    // that returns no error has set what it was given, and a name ends in a zero.
    unsafe {
        if c::rd_kafka_message_headers(message.ptr(), &mut list) as i32 != 0 {
            return headers;
        }
        while c::rd_kafka_header_get_all(list, headers.len(), &mut name, &mut value, &mut size) as i32 == 0 {
            let bytes = (!value.is_null()).then(|| slice::from_raw_parts(value.cast::<u8>(), size));
            headers.push((CStr::from_ptr(name).to_bytes(), bytes));
        }
    }
    headers
}
