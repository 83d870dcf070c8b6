//! The web page, in a browser. The scenarios are in `clients/with_browser.py`.

use std::process::Command;

use crate::support::backend::{Backend, SECRET};
use crate::support::files::TABLE;
use crate::support::kafka::Kafka;
use crate::support::services::Service;
use crate::support::{Server, output};

const DESKTOP_WIDTH: u32 = 1280;
const PHONE_WIDTH: u32 = 360;

fn browser(server: &Server, width: u32) -> Command {
    let mut command = Command::new("python3");
    command.args(["-B", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/with_browser.py")]);
    command.arg(format!("--port={}", server.http_port)).arg(format!("--width={width}"));
    command
}

fn use_every_view(width: u32) {
    let server = Server::start();
    let kafka = Kafka::mock(1);
    let postgres = Service::up("postgres");
    // The job pauses at the bad message, with both of them ahead of it.
    kafka.send(0, ["bad", "2\tn2"]);
    server.sql(&format!("{TABLE}; CREATE ROUTINE LOAD feed ON t {}", kafka.whole_topic()));
    let login = ["QS_POSTGRES_PORT", "QS_POSTGRES_USER", "QS_POSTGRES_PASSWORD"];
    output(
        browser(&server, width)
            .arg(format!("--server-pid={}", server.pid()))
            .arg("--files")
            .arg(server.data().with_file_name("files"))
            .envs(login.map(|name| (name, postgres.get(name)))),
    );
}

#[test]
#[ignore = "needs chromium, chromedriver, python3 and PostgreSQL: run with --include-ignored"]
fn every_view_works_on_a_desktop() {
    use_every_view(DESKTOP_WIDTH);
}

#[test]
#[ignore = "needs chromium, chromedriver, python3 and PostgreSQL: run with --include-ignored"]
fn every_view_works_on_a_phone() {
    use_every_view(PHONE_WIDTH);
}

#[test]
#[ignore = "needs chromium, chromedriver, python3 and MinIO: run with --include-ignored"]
fn a_dead_backend_shows_at_both_widths() {
    let (_, storage) = Service::up("s3").storage();
    let server = Server::on_storage(&storage, &[SECRET]);
    for width in [DESKTOP_WIDTH, PHONE_WIDTH] {
        let backend = Backend::start();
        output(
            browser(&server, width)
                .arg(format!("--backend={}", backend.address))
                .arg(format!("--backend-pid={}", backend.pid())),
        );
    }
}
