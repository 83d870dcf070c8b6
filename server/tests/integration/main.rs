//! Tests of the built binary and the embedded API. Those that need other programs are ignored unless
//! `--include-ignored` is given, and each says what it needs.

mod access;
mod broker_scenarios;
mod clients;
mod connectors;
mod course_lab;
mod durability;
mod embedded;
mod formats;
mod group_commit;
mod jobs;
mod model;
mod multi_load;
mod operation;
mod providers;
mod routine_load;
mod s3;
mod stream_load;
mod support;
mod tools;
mod two_phase;
