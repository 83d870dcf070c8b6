use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::files::{TABLE, TOTALS, csv, totals};
use crate::support::http::Request;
use crate::support::kafka::Kafka;
use crate::support::scripted_broker::ScriptedBroker;
use crate::support::services::{Service, services};
use crate::support::{Server, assert_has, output, wait_until};

fn start(partitions: i32) -> (Server, Kafka) {
    let server = Server::start();
    server.sql(TABLE);
    (server, Kafka::mock(partitions))
}

impl Server {
    pub(crate) fn routine(&self, column: &str) -> String {
        self.field("SHOW ALL ROUTINE LOAD FOR job", column)
    }

    pub(crate) fn statistic(&self, name: &str) -> Value {
        serde_json::from_str::<Value>(&self.routine("Statistic")).unwrap()[name].clone()
    }

    pub(crate) fn await_state(&self, state: &str) {
        wait_until(&format!("the job is {state}"), || self.routine("State") == state);
    }

    #[track_caller]
    pub(crate) fn await_rows(&self, query: &str, expected: &str) {
        let mut last = String::new();
        wait_until(&format!("{query} gives {expected}"), || {
            let now = format!("{} {}", self.sql(query), self.routine("ReasonOfStateChanged"));
            if std::mem::replace(&mut last, now) != last {
                eprintln!("{last}");
            }
            self.sql(query) == expected
        });
    }
}

#[test]
fn a_job_loads_pauses_resumes_and_stops() {
    let (server, kafka) = start(3);
    kafka.send(0, ["-1\tbefore the job"]);
    let create = format!("CREATE ROUTINE LOAD job ON t {} COMMENT 'mine'", kafka.source(""));
    server.sql(&create);
    assert_has(server.error(&create), "already used");
    server.await_state("RUNNING");
    kafka.send(0, csv(0..10).lines());
    kafka.send(1, [csv(10..20), String::new()]);
    server.await_rows(TOTALS, &totals(20));
    wait_until("the lag is known", || server.routine("Lag") == r#"{"0":0,"1":0,"2":0}"#);
    assert_eq!(server.routine("Progress"), r#"{"0":"10","1":"1","2":"OFFSET_ZERO"}"#);
    assert_eq!(
        server.sql("SHOW ROUTINE LOAD TASK WHERE JobName = 'job'").lines().count().to_string(),
        server.routine("CurrentTaskNum")
    );
    assert_has(server.error("ALTER ROUTINE LOAD FOR job PROPERTIES ('max_error_number' = '1')"), "PAUSED");

    server.sql("PAUSE ALL ROUTINE LOAD");
    kafka.send(2, csv(20..30).lines());
    let server = server.crash();
    assert_eq!((server.routine("State"), server.sql(TOTALS)), ("PAUSED".to_owned(), totals(20)));
    server.sql("RESUME ROUTINE LOAD FOR d.job");
    server.await_rows(TOTALS, &totals(30));
    assert_eq!(server.statistic("loadedRows"), 30);

    let again = server.field("SHOW CREATE ROUTINE LOAD FOR job", "CreateStmt");
    server.sql("STOP ROUTINE LOAD FOR job");
    assert_has(server.error("RESUME ROUTINE LOAD FOR job"), "no operable");
    assert_eq!(
        (server.sql("SHOW ROUTINE LOAD"), server.routine("State")),
        (String::new(), "STOPPED".to_owned())
    );
    kafka.send(0, csv(30..40).lines());
    server.sql(&again);
    server.await_rows(TOTALS, &totals(40));
    server.sql("DROP TABLE t");
    server.await_state("CANCELLED");
}

#[test]
fn kills_at_any_moment_keep_each_message_once() {
    let (mut server, kafka) = start(3);
    server.sql(&format!("CREATE ROUTINE LOAD job ON t {}", kafka.whole_topic()));
    for round in 0..12 {
        for partition in 0..3 {
            let first = i64::from(round * 3 + partition) * 1000;
            kafka.send(partition, csv(first..first + 1000).lines());
        }
        // Every third kill comes just after a commit, and the others before or during one.
        let before = server.statistic("committedTaskNum");
        wait_until("a task commits", || round % 3 != 0 || server.statistic("committedTaskNum") != before);
        std::thread::sleep(std::time::Duration::from_millis(round as u64 % 3 * round as u64 * 15));
        server = server.crash();
    }
    server.await_rows("SELECT count(DISTINCT id) FROM t", "36000");
    assert_eq!((server.sql(TOTALS), server.statistic("loadedRows")), (totals(36_000), 36_000.into()));
}

#[test]
fn bad_rows_pause_the_job_and_are_read_again() {
    let (server, kafka) = start(1);
    kafka.send(0, ["0,n0", "x,bad", "1,\"never closed", "1,\"n1\"\r\n"]);
    server.sql(&format!(
        "CREATE ROUTINE LOAD job ON t COLUMNS TERMINATED BY ',' PROPERTIES ('enclose' = '\"') {}",
        kafka.whole_topic()
    ));
    server.await_state("PAUSED");
    assert_has(server.routine("ReasonOfStateChanged"), "offset 1 of partition 0");
    let path = format!("GET /api/{}", server.routine("ErrorLogUrls").split_once("/api/").unwrap().1);
    let (_, log) = Request::new(server.http_port, &path, &[]).response();
    ["[x,bad]", "never closed: check enclose"].iter().for_each(|part| assert_has(&log, part));
    assert_eq!(server.sql("SELECT count(*) FROM t"), "0");

    server
        .sql("ALTER ROUTINE LOAD FOR job PROPERTIES ('max_error_number' = '2'); RESUME ROUTINE LOAD FOR job");
    server.await_rows(TOTALS, &totals(2));
    assert_eq!(server.statistic("errorRows"), 2);
    kafka.send(0, ["one too many", "2,n2"]);
    server.await_state("PAUSED");
    server.sql("ALTER ROUTINE LOAD FOR job FROM KAFKA ('kafka_partitions' = '0', 'kafka_offsets' = '5'); RESUME ROUTINE LOAD FOR job");
    server.await_rows(TOTALS, &totals(3));
}

#[test]
fn json_goes_through_every_mapping_clause() {
    let (server, kafka) = start(2);
    server.sql("CREATE TABLE u (k INT, v STRING, at INT) UNIQUE KEY(k) PROPERTIES ('function_column.sequence_col' = 'at')");
    let event = |k, v, at, gone| {
        format!("{{\"head\": {{\"k\": {k}, \"at\": {at}}},\n \"v\": \"{v}\", \"gone\": {gone}}}")
    };
    kafka.send(
        0,
        [
            event(9, "before the offset", 1, 0),
            event(1, "new", 5, 0),
            event(1, "old", 4, 0),
            event(2, "b", 1, 0),
        ],
    );
    kafka.send(
        0,
        [event(2, "b", 2, 1), "{\"head\": ".to_owned(), event(3, "skip", 1, 0), event(400, "big", 1, 0)],
    );
    kafka.send(1, [event(8, "other partition", 1, 0)]);
    server.sql(&format!(
        r#"CREATE ROUTINE LOAD job ON u WITH MERGE COLUMNS (k, at, raw, gone, v = upper(raw)), PRECEDING FILTER raw != 'skip',
        WHERE k < 100, DELETE ON gone = 1, ORDER BY at
        PROPERTIES ('format' = 'json', 'jsonpaths' = '["$.head.k", "$.head.at", "$.v", "$.gone"]', 'max_error_number' = '1') {}"#,
        kafka.source(", 'kafka_partitions' = '0', 'kafka_offsets' = '1'")
    ));
    server.await_rows("SELECT * FROM u", "1|NEW|5");
    assert_eq!(
        ["loadedRows", "errorRows", "unselectedRows"].map(|name| server.statistic(name)),
        [4, 1, 2].map(Value::from)
    );
}

#[test]
fn one_job_feeds_the_tables_that_its_messages_name() {
    let (server, kafka) = start(1);
    kafka.send(0, ["t|0\tn0", "late|7", "t|1\tn1"]);
    server.sql(&format!("CREATE ROUTINE LOAD job {}", kafka.whole_topic()));
    wait_until("the job names the table", || server.routine("ReasonOfStateChanged").contains("[late]"));
    assert_eq!(server.sql("SELECT count(*) FROM t"), "0");
    server.sql("CREATE TABLE late (n INT)");
    server.await_rows("SELECT * FROM late", "7");
    assert_eq!((server.sql(TOTALS), server.routine("TableName")), (totals(2), "multi-table".to_owned()));
}

#[test]
fn an_outage_passes_by_itself_and_new_partitions_are_read_whole() {
    let (server, kafka) = start(2);
    server.sql(&format!("CREATE ROUTINE LOAD job ON t {}", kafka.source("")));
    server.await_state("RUNNING");
    // The mock cannot add partitions.
    kafka.replace_topic();
    kafka.send(3, csv(0..10).lines());
    server.await_rows(TOTALS, &totals(10));
    kafka.cluster().broker_down(1).unwrap();
    wait_until("the outage shows", || server.routine("ReasonOfStateChanged").contains("Kafka topic events"));
    kafka.cluster().broker_up(1).unwrap();
    kafka.send(0, csv(10..20).lines());
    server.await_rows(TOTALS, &totals(20));
}

#[test]
fn an_offset_that_is_gone_pauses_the_job_until_it_is_altered() {
    let (server, kafka) = start(1);
    server.sql(&format!("CREATE ROUTINE LOAD job ON t {}", kafka.whole_topic()));
    server.await_state("RUNNING");
    server.sql("PAUSE ROUTINE LOAD FOR job");
    kafka.send(0, ["-1\tlost to retention"]);
    kafka.send(0, csv(0..5).lines());
    kafka.delete_before(0, 1);
    server.sql("RESUME ROUTINE LOAD FOR job");
    server.await_state("PAUSED");
    assert_has(server.routine("ReasonOfStateChanged"), "Offset out of range: partition 0");
    server.sql("ALTER ROUTINE LOAD FOR job FROM KAFKA ('kafka_partitions' = '0', 'kafka_offsets' = 'OFFSET_BEGINNING'); RESUME ROUTINE LOAD FOR job");
    server.await_rows(TOTALS, &totals(5));
}

/// Runs the ALTER that the job's reason for pausing suggests, and resumes it.
fn follow_advice(server: &Server) {
    let reason = server.routine("ReasonOfStateChanged");
    assert_has(&reason, "the topic was deleted and made again");
    let clause = &reason[reason.find("FROM KAFKA").unwrap()..reason.find(", then RESUME").unwrap()];
    server.sql(&format!("ALTER ROUTINE LOAD FOR job {clause}; RESUME ROUTINE LOAD FOR job"));
}

fn await_lasting_pause(server: &Server) {
    wait_until("the job pauses for good", || {
        server.routine("ReasonOfStateChanged").contains("errCode = 105")
    });
}

#[test]
fn a_topic_that_is_made_again_pauses_the_job_and_is_then_read_whole() {
    let (server, kafka) = start(5);
    kafka.send(0, csv(0..3).lines());
    kafka.send(4, csv(3..5).lines());
    server.sql(&format!("CREATE ROUTINE LOAD job ON t {}", kafka.whole_topic()));
    server.await_rows(TOTALS, &totals(5));
    server.sql("PAUSE ROUTINE LOAD FOR job");
    kafka.replace_topic();
    kafka.new_producer().send(0, csv(5..20).lines());
    let server = server.crash();
    server.sql("RESUME ROUTINE LOAD FOR job");
    await_lasting_pause(&server);

    // An offset for one partition leaves the others in the old topic.
    server.sql("ALTER ROUTINE LOAD FOR job FROM KAFKA ('kafka_partitions' = '4', 'kafka_offsets' = '0'); RESUME ROUTINE LOAD FOR job");
    await_lasting_pause(&server);
    assert_eq!(server.sql(TOTALS), totals(5));
    follow_advice(&server);
    server.await_rows(TOTALS, &totals(20));
}

#[test]
fn a_topic_that_is_made_again_under_a_running_job_loses_and_doubles_nothing() {
    let (server, kafka) = start(4);
    kafka.send(0, csv(0..3).lines());
    server.sql(&format!("CREATE ROUTINE LOAD job ON t {}", kafka.whole_topic()));
    server.await_rows(TOTALS, &totals(3));
    // The first new topic is longer than the old one, and the second is shorter.
    for ids in [3..20, 20..22] {
        kafka.replace_topic();
        kafka.new_producer().send(0, csv(ids.clone()).lines());
        await_lasting_pause(&server);
        assert_eq!(server.sql(TOTALS), totals(ids.start));
        follow_advice(&server);
        server.await_rows(TOTALS, &totals(ids.end));
    }
}

#[test]
fn a_batch_that_fails_its_crc_is_neither_loaded_nor_skipped() {
    let server = Server::start();
    let kafka = ScriptedBroker::start();
    csv(0..3).lines().for_each(|line| kafka.send(None, &[Some(line)]));
    kafka.damage(1);
    server.sql(&format!("{TABLE}; CREATE ROUTINE LOAD job ON t {}", kafka.whole_topic("")));
    wait_until("the damage shows", || server.routine("ReasonOfStateChanged").contains("CRC"));
    assert_eq!(server.sql("SELECT count(*) FROM t WHERE id > 0"), "0");
    kafka.damage(1);
    server.await_rows(TOTALS, &totals(3));
}

#[test]
fn what_is_published_after_create_loads_even_if_kafka_was_out_of_reach() {
    let kafka = ScriptedBroker::start();
    kafka.send(None, &[Some("-1\tbefore the job")]);
    kafka.set_down(true);
    let server = Server::start();
    let from_end = kafka.whole_topic("").replace("OFFSET_BEGINNING", "OFFSET_END");
    server.sql(&format!("{TABLE}; CREATE ROUTINE LOAD job ON t {from_end}"));
    kafka.send(None, &[Some("0\tn0"), Some("1\tn1")]);
    kafka.set_down(false);
    server.await_rows(TOTALS, &totals(2));
}

/// Changes the text of the one stored job, and its table's checksum with it.
fn rewrite_stored_job(data: &Path, change: impl FnOnce(&mut Value)) {
    let catalog = rusqlite::Connection::open(data.join("catalog.db")).unwrap();
    let (id, body): (i64, String) =
        catalog.query_row("SELECT id, body FROM routines", (), |row| row.try_into()).unwrap();
    let mut job = serde_json::from_str(&body).unwrap();
    change(&mut job);
    let body = job.to_string();
    let mut crc = flate2::Crc::new();
    crc.update(&[&id.to_le_bytes()[..], &[0], body.as_bytes(), &[0]].concat());
    catalog.execute("UPDATE routines SET body = ?", [body]).unwrap();
    catalog.execute("UPDATE seals SET total = ? WHERE name = 'routines'", [crc.sum()]).unwrap();
}

#[test]
fn a_stored_job_with_a_refused_setting_pauses_until_that_is_removed() {
    let (server, kafka) = start(1);
    kafka.send(0, csv(0..3).lines());
    server.sql(&format!("CREATE ROUTINE LOAD job ON t {}", kafka.whole_topic()));
    server.await_rows(TOTALS, &totals(3));
    let server = server.crash_and(|data| {
        rewrite_stored_job(&data, |job| {
            job["source"]["property.internal.termination.signal"] = "9".into();
            job["source"]["property.sasl.oauthbearer.extensions"] = "hush".into();
            job["progress"].as_object_mut().unwrap().remove("topic_id").unwrap();
        })
    });
    await_lasting_pause(&server);
    assert_has(
        server.routine("ReasonOfStateChanged"),
        "property.internal.termination.signal is not supported",
    );
    assert!(!server.sql("SHOW ROUTINE LOAD; SHOW CREATE ROUTINE LOAD FOR job").contains("hush"));
    kafka.send(0, csv(3..6).lines());
    server.sql(
        "ALTER ROUTINE LOAD FOR job FROM KAFKA ('property.internal.termination.signal' = '', \
         'property.sasl.oauthbearer.extensions' = ''); RESUME ROUTINE LOAD FOR job",
    );
    server.await_rows(TOTALS, &totals(6));
}

#[test]
fn gaps_are_passed_and_aborted_messages_never_load() {
    let (server, kafka) = (Server::start(), ScriptedBroker::start());
    kafka.skip(3);
    kafka.send(None, &[None, Some("0\tn0"), None, Some("1\tn1"), None]);
    kafka.skip(10);
    kafka.send(Some(7), &[Some("-1\taborted")]);
    kafka.send(Some(8), &[Some("2\tn2")]);
    kafka.end_transaction(7, false);
    kafka.end_transaction(8, true);
    kafka.send(Some(7), &[Some("-2\tstill open")]);
    kafka.send(None, &[Some("3\tn3")]);
    server.sql(&format!("{TABLE}; CREATE ROUTINE LOAD job ON t {}", kafka.whole_topic("")));
    server.await_rows(TOTALS, &totals(3));

    let server = server.crash();
    kafka.end_transaction(7, false);
    server.await_rows(TOTALS, &totals(4));
    wait_until("the job has passed the last marker", || server.routine("Progress") == r#"{"0":"24"}"#);
    assert_eq!(server.routine("Lag"), r#"{"0":0}"#);

    // The aborted messages are there for a consumer that asks for them.
    let careless = kafka.whole_topic(", 'property.isolation.level' = 'read_uncommitted'");
    server.sql(&format!(
        "CREATE TABLE everything LIKE t; CREATE ROUTINE LOAD careless ON everything {careless}"
    ));
    server.await_rows("SELECT count(*), min(id) FROM everything", "6|-2");
}

#[test]
fn wrong_jobs_are_refused_by_name_and_secrets_stay_hidden() {
    let (server, kafka) = start(1);
    for (middle, more, cause) in [
        ("ON t PROPERTIES ('max_batch_rows' = '5')", "", "max_batch_rows"),
        ("ON t PROPERTIES ('format' = 'parquet')", "", "csv, json or avro"),
        ("ON t PROPERTIES ('skip_lines' = '1')", "", "skip_lines"),
        ("ON t COLUMNS (id, name = absent)", "", "absent"),
        ("ON t PARTITION (p9)", "", "p9"),
        ("COLUMNS (id)", "", "multi-table"),
        ("ON t", ", 'kafka_partitions' = '0,1', 'kafka_offsets' = '0'", "an entry for each"),
        ("ON t", ", 'property.kafka_default_offsets' = 'soon'", "soon"),
        ("ON t", ", 'property.plugin.library.paths' = 'x'", "plugin.library.paths"),
        ("ON t", ", 'property.internal.termination.signal' = '28'", "signal is not supported"),
        ("ON t", ", 'property.topic.auto.offset.reset' = 'latest'", "reset is not supported"),
        ("ON t", ", 'property.debug' = 'all'", "debug is not supported"),
        ("ON t", ", 'property.sasl.pasword' = 'hush'", "sasl.pasword"),
    ] {
        let error = server.error(&format!("CREATE ROUTINE LOAD job {middle} {}", kafka.source(more)));
        assert!(error.contains(cause) && !error.contains("hush"), "{error}");
    }
    let sasl = ", 'property.security.protocol' = 'SASL_SSL', 'property.sasl.mechanism' = 'SCRAM-SHA-256', \
        'property.sasl.username' = 'u', 'property.sasl.oauthbearer.config' = 'hush', 'property.sasl.password' = 'hush'";
    server.sql(&format!("CREATE ROUTINE LOAD job ON t {}", kafka.source(sasl)));
    wait_until("the mock refuses TLS", || server.routine("ReasonOfStateChanged").contains("sasl_ssl://"));
    assert!(
        !(server.sql("SHOW ROUTINE LOAD; SHOW CREATE ROUTINE LOAD FOR job") + &server.log()).contains("hush")
    );
}

#[test]
#[ignore = "needs Tansu, which takes 15 minutes to build: run with --include-ignored"]
fn tansu_is_read_from_a_time() {
    let (tansu, server, topic) =
        (Service::up("kafka"), Server::start(), format!("events{}", std::process::id()));
    services(&["topic", &topic, "2"]);
    let kafka = Kafka::at(tansu.get("QS_KAFKA_BROKERS"), &topic);
    (0..2).for_each(|partition| kafka.send(partition, ["-1\ttoo early"]));
    std::thread::sleep(std::time::Duration::from_millis(20));
    let time = output(Command::new("date").args(["-u", "+%F %T.%3N"]));
    std::thread::sleep(std::time::Duration::from_millis(20));
    (0..2).for_each(|partition| {
        kafka.send(partition, csv(i64::from(partition) * 500..i64::from(partition) * 500 + 500).lines())
    });
    let start = format!(", 'property.kafka_default_offsets' = '{}'", time.trim());
    server.sql(&format!("{TABLE}; CREATE ROUTINE LOAD job ON t {}", kafka.source(&start)));
    server.await_rows(TOTALS, &totals(1000));
    let server = server.crash();
    kafka.send(0, csv(1000..1100).lines());
    server.await_rows(TOTALS, &totals(1100));
}
