//! The web page, in a browser.

use std::process::Command;

use crate::support::files::{TABLE, csv};
use crate::support::http::{Request, assert_loaded};
use crate::support::kafka::Kafka;
use crate::support::{PASSWORD, Server, output, wait_until};

#[test]
#[ignore = "needs chromium, chromedriver and python3: run with --include-ignored"]
fn it_shows_loads_and_keeps_markup_as_text() {
    let (server, kafka) = (Server::start(), Kafka::mock(1));
    server.sql(&format!("{TABLE}; CREATE TABLE `<b>bold` (k INT); CREATE USER stranger"));
    let rows = "1\tn1\n<img src=x onerror=document.title=1>\t<script>document.title=2</script>\n";
    assert_loaded(
        &server.load("t", &["label: marked", "max_filter_ratio: 0.5", "comment: <i>note</i>"], rows),
        1,
    );
    // The job pauses at the bad message, with both of them ahead of it.
    kafka.send(0, ["bad", "2\tn2"]);
    server.sql(&format!("CREATE ROUTINE LOAD feed ON t {}", kafka.whole_topic()));
    let open = Request::load(server.http_port, "t", &["label: open"]).chunk(csv(0..100_000));
    wait_until("the load has begun", || server.label_state("open") == "PREPARE");
    server.sql(&format!("SET PASSWORD = PASSWORD('{PASSWORD}')"));
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/with_browser.py");
    output(Command::new("python3").args(["-B", script, &server.http_port.to_string(), PASSWORD]));
    assert_loaded(&open.finish(), 100_000);
}
