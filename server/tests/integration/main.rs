//! Tests of the built binary and the embedded API. Those that need other programs are ignored unless
//! `--include-ignored` is given, and each says what it needs.

mod access;
mod broker_scenarios;
mod clients;
mod cluster;
mod connectors;
mod course_lab;
mod crashes;
mod durability;
mod embedded;
mod false_sizes;
mod file_jobs;
mod formats;
mod group_commit;
mod history;
mod jobs;
mod limits;
mod load_command;
mod messy_files;
mod model;
mod multi_load;
mod operation;
mod page;
mod providers;
mod races;
mod rejects;
mod routine_load;
mod s3;
mod segments_on_s3;
mod stored_data;
mod stream_load;
mod support;
mod tools;
mod two_phase;
