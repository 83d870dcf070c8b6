//! Routine Load's tasks on backends.

use super::Cluster;
use crate::support::avro::{EVERY_VALUE, every_type, framed};
use crate::support::backend::Backend;
use crate::support::files::{TOTALS, csv, totals};
use crate::support::kafka::Kafka;
use crate::support::registry::Registry;
use crate::support::{assert_has, wait_until};

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn tasks_run_on_backends_and_outlive_them() {
    let backends = [(); 2].map(|()| Backend::start());
    // So that the queries here do not meet a backend that has just been killed.
    let queries_stay = [("QUAYSIDE_MIN_ROWS_PER_SCANNER", "1000000")];
    let (cluster, kafka) = (Cluster::of(&backends, &queries_stay), Kafka::mock(2));
    let server = &cluster.server;
    let send = |first: i64| {
        kafka.send(0, csv(first..first + 500).lines());
        kafka.send(1, csv(first + 500..first + 1000).lines());
    };
    let written = || backends.each_ref().map(|backend| cluster.count(backend, "RowsWritten"));
    server.sql(&format!("CREATE ROUTINE LOAD job ON t {}", kafka.whole_topic()));
    for first in [0, 1000] {
        send(first);
        server.await_rows(TOTALS, &totals(first + 1000));
    }
    assert_eq!(
        (written(), server.routine("Progress")),
        ([1000, 1000], r#"{"0":"999","1":"999"}"#.to_owned())
    );
    let tasks = server.sql("SHOW ROUTINE LOAD TASK WHERE JobName = 'job'");
    backends
        .iter()
        .for_each(|backend| assert_has(&tasks, &format!("|{}|{{", cluster.field(backend, "BackendId"))));

    // The first leaves its task to the second, and the second to the coordinator.
    for (victim, first) in backends.iter().zip([2000, 3000]) {
        let pause = victim.pause_at("segment-synced");
        send(first);
        pause.reached();
        victim.signal("KILL");
        server.await_rows(TOTALS, &totals(first + 1000));
    }
    assert_eq!(written(), [1000, 2000]);
    assert_eq!(
        (server.routine("State"), server.statistic("loadedRows")),
        ("RUNNING".to_owned(), 4000.into())
    );
    assert_eq!(server.statistic("receivedBytes"), csv(0..4000).len() - 4000);

    let added = Backend::start();
    server.sql(&format!("ALTER SYSTEM ADD BACKEND '{}'", added.address));
    let id = format!("|{}|{{", cluster.field(&added, "BackendId"));
    wait_until("the job has moved", || {
        server.sql("SHOW ROUTINE LOAD TASK WHERE JobName = 'job'").matches(&id).count() == 2
    });
    send(4000);
    server.await_rows(TOTALS, &totals(5000));
    assert_eq!(cluster.count(&added, "RowsWritten"), 1000);
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn a_backend_applies_changes_follows_the_table_and_stops_at_bad_rows() {
    let backend = Backend::start();
    let (cluster, kafka) = (Cluster::of(std::slice::from_ref(&backend), &[]), Kafka::mock(1));
    let server = &cluster.server;
    server.sql("CREATE TABLE u (id BIGINT, name STRING) UNIQUE KEY(id) DISTRIBUTED BY HASH(id) BUCKETS 1");
    let put = |row: &str| format!(r#"{{"op":"c","before":null,"after":{{{row}}}}}"#);
    let delete = r#"{"op":"d","before":{"id":2,"name":"b"},"after":null}"#.to_owned();
    kafka.send(
        0,
        [put(r#""id":1,"name":"a""#), put(r#""id":2,"name":"b""#), put(r#""id":1,"name":"c""#), delete],
    );
    server.sql(&format!(
        "CREATE ROUTINE LOAD job ON u PROPERTIES ('format' = 'json', 'envelope' = 'debezium') {}",
        kafka.whole_topic()
    ));
    server.await_rows("SELECT * FROM u", "1|c");
    server.sql("ALTER TABLE u ADD COLUMN more INT");
    kafka.send(0, [put(r#""id":1,"name":"d","more":7"#)]);
    server.await_rows("SELECT * FROM u", "1|d|7");

    kafka.send(0, [put(r#""id":"x","name":"e","more":8"#), put(r#""id":3,"name":"f","more":9"#)]);
    server.await_state("PAUSED");
    assert_has(server.routine("ReasonOfStateChanged"), "offset 5 of partition 0");
    let before = cluster.count(&backend, "RowsWritten");
    server
        .sql("ALTER ROUTINE LOAD FOR job PROPERTIES ('max_error_number' = '1'); RESUME ROUTINE LOAD FOR job");
    server.await_rows("SELECT * FROM u ORDER BY id", "1|d|7\n3|f|9");
    assert_eq!(
        (server.statistic("errorRows"), cluster.count(&backend, "RowsWritten")),
        (1.into(), before + 1)
    );

    // Retention overtakes the job.
    server.sql("PAUSE ROUTINE LOAD FOR job");
    kafka.send(0, [put(r#""id":4"#), put(r#""id":5"#)]);
    kafka.delete_before(0, 8);
    server.sql("RESUME ROUTINE LOAD FOR job");
    wait_until("it pauses", || server.routine("ReasonOfStateChanged").contains("Offset out of range"));
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn a_backend_reads_avro_with_the_registry_and_a_job_for_many_tables_stays_on_the_coordinator() {
    let backend = Backend::start();
    let (cluster, kafka) = (Cluster::of(std::slice::from_ref(&backend), &[]), Kafka::mock(1));
    let server = &cluster.server;
    let registry = Registry::start();
    let (schema, row, table) = every_type();
    server.sql(table);
    registry.add(7, &schema);
    kafka.send(0, [framed(7, &[row])]);
    server.sql(&format!(
        "CREATE ROUTINE LOAD job ON every PROPERTIES ('format' = 'avro', 'timezone' = '+08:00') {}",
        kafka.source(&registry.properties())
    ));
    server.await_rows("SELECT * FROM every", EVERY_VALUE);

    let named = Kafka::mock(1);
    named.send(0, ["t|0\tn0", "t|1\tn1"]);
    server.sql(&format!("CREATE ROUTINE LOAD many {}", named.whole_topic()));
    server.await_rows(TOTALS, &totals(2));
    assert_eq!(cluster.count(&backend, "RowsWritten"), 1);
}
