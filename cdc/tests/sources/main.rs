//! Copies and follows real servers, from `scripts/services`.

mod mysql;
mod options;
mod postgres;
mod support;
mod tls;
