//! The loading lab of Doris's own course, step by step, through PyMySQL and curl over generated events.

use std::process::Command;
use std::sync::Arc;

use quayside::datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use quayside::datafusion::parquet::arrow::ArrowWriter;
use serde_json::{Value, json};

use crate::support::kafka::Kafka;
use crate::support::services::Service;
use crate::support::{Server, assert_has, output, wait_until};

const COLUMNS: [&str; 7] =
    ["event_time", "event_id", "user_id", "event_type", "region", "product_id", "revenue"];
const RUN: &str = r#"
import json, sys, pymysql
db = pymysql.connect(host="127.0.0.1", port=int(sys.argv[1]), user="root", autocommit=True)
cursor = db.cursor(pymysql.cursors.DictCursor)
cursor.execute("USE doris_course")
print(json.dumps({"affected": cursor.execute(sys.argv[2]), "rows": cursor.fetchall()}, default=str))
"#;

fn event(id: u32) -> [String; 7] {
    let time = format!("2031-02-03 04:{:02}:{:02}", id / 60, id % 60);
    let kind = ["view", "purchase"][id as usize % 2].to_owned();
    [
        time,
        id.to_string(),
        (id % 97).to_string(),
        kind,
        format!("r{}", id % 5),
        (id % 31).to_string(),
        format!("{}.25", id % 8),
    ]
}

fn parquet(ids: std::ops::Range<u32>) -> Vec<u8> {
    let column = |at: usize| {
        Arc::new(StringArray::from_iter_values(ids.clone().map(|id| event(id)[at].clone()))) as ArrayRef
    };
    let batch = RecordBatch::try_from_iter(COLUMNS.into_iter().zip((0..).map(column))).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

#[test]
#[ignore = "needs MinIO, curl and python3 with PyMySQL: run with --include-ignored"]
fn all_twelve_steps() {
    let (server, s3, kafka) = (Server::start(), Service::up("s3"), Kafka::mock(1));
    server.sql("CREATE DATABASE doris_course");
    let run = |statement: &str| -> Value {
        let printed =
            output(Command::new("python3").args(["-c", RUN, &server.mysql_port.to_string(), statement]));
        serde_json::from_str(&printed).unwrap()
    };
    let row = |statement: &str| run(statement)["rows"][0].clone();
    let check = |table: &str| {
        row(&format!(
            "SELECT COUNT(*) AS n, COUNT(DISTINCT event_id) AS ids, MIN(event_time) AS first, MAX(event_time) AS last, \
             SUM(revenue) AS revenue, COUNT(DISTINCT event_type) AS kinds FROM {table} WHERE event_type IN ('view', 'purchase')"
        ))
    };
    let whole = json!({"n": 1024, "ids": 1024, "first": "2031-02-03 04:00:00", "last": "2031-02-03 04:17:03", "revenue": "3840.00", "kinds": 2});
    let curl =
        |arguments: &[&str]| output(Command::new("curl").args(["-sS", "--noproxy", "*"]).args(arguments));
    let load = |table: &str, label: &str, ratio: &str, body: &str| -> Value {
        let columns = "columns: raw_time, event_id, user_id, event_type, region, product_id, raw_revenue, \
            event_time=str_to_date(raw_time,'%Y-%m-%d %H:%i:%s'), revenue=cast(raw_revenue as decimal(12,2))";
        let (label, ratio) = (format!("label:{label}"), format!("max_filter_ratio:{ratio}"));
        let headers = [
            "Expect:100-continue",
            &label,
            "format:csv",
            "column_separator:|",
            "strict_mode:true",
            &ratio,
            columns,
        ];
        let (file, url) = (
            server.write_file("body", body),
            format!("http://127.0.0.1:{}/api/doris_course/{table}/_stream_load", server.http_port),
        );
        let mut arguments = vec!["--location-trusted", "-uroot:", "-T", file.to_str().unwrap(), &url];
        arguments.extend(headers.iter().flat_map(|header| ["-H", header]));
        serde_json::from_str(&curl(&arguments)).unwrap()
    };
    let counts = |reply: &Value| {
        ["Total", "Loaded", "Filtered", "Unselected"]
            .map(|kind| reply[format!("Number{kind}Rows")].as_u64().unwrap())
    };
    let lines = |count: u32| (0..count).map(|id| event(id).join("|") + "\n").collect::<String>();

    // 1 and 2: the tables.
    let tables = ["events_routine", "events_s3", "events_stream"];
    tables.iter().for_each(|table| _ = run(&format!("DROP TABLE IF EXISTS {table}")));
    run(
        r#"CREATE TABLE events_stream (event_time DATETIME NOT NULL, event_id BIGINT NOT NULL, user_id BIGINT NOT NULL,
        event_type VARCHAR(32) NOT NULL, region VARCHAR(16) NOT NULL, product_id BIGINT NOT NULL, revenue DECIMAL(12, 2) NOT NULL DEFAULT "0.00")
        DUPLICATE KEY(event_time, event_id, user_id) DISTRIBUTED BY RANDOM BUCKETS 1 PROPERTIES ("replication_num" = "1")"#,
    );
    tables[..2].iter().for_each(|table| _ = run(&format!("CREATE TABLE {table} LIKE events_stream")));
    let union = tables
        .map(|table| format!("SELECT '{table}' AS target_table, COUNT(*) AS n FROM {table}"))
        .join(" UNION ALL ");
    assert_eq!(
        run(&format!("{union} ORDER BY target_table"))["rows"],
        json!(tables.map(|table| json!({"target_table": table, "n": 0})))
    );

    // 3 to 6: Stream Load, its repeat, and a bad file.
    run("TRUNCATE TABLE events_stream");
    let reply = load("events_stream", "lab", "0", &lines(1024));
    assert_eq!((&reply["Status"], counts(&reply)), (&json!("Success"), [1024, 1024, 0, 0]));
    assert_eq!(load("events_stream", "lab", "0", &lines(1024))["Status"], "Label Already Exists");
    let bad = lines(9) + "2031-02-03 05:00:00|9|9|view|r1|9|not-a-number\n";
    let reply = load("events_stream", "bad", "0", &bad);
    assert_eq!((&reply["Status"], counts(&reply)), (&json!("Fail"), [10, 0, 1, 0]));
    assert_has(curl(&[reply["ErrorURL"].as_str().unwrap()]), "|r1|9|not-a-number]");
    assert_eq!(check("events_stream"), whole);

    // 7 and 8: forty Parquet files in a public bucket.
    (0..40).for_each(|part| {
        s3.put(&format!("public/lab/part-{part}.parquet"), parquet(part * 26..(part * 26 + 26).min(1024)))
    });
    let files = format!(
        r#"S3("uri" = "s3://public/lab/*.parquet", "s3.endpoint" = "{}", "s3.region" = "us-east-1", "s3.credentials_provider_type" = "ANONYMOUS",
        "s3.connection.timeout" = "10000", "s3.connection.request.timeout" = "60000", "format" = "parquet")"#,
        s3.get("QS_S3_ENDPOINT")
    );
    let columns = COLUMNS.join(", ");
    assert_eq!(run(&format!("SELECT {columns} FROM {files} LIMIT 5"))["affected"], 5);
    assert_eq!(check("events_s3")["n"], 0);
    run("TRUNCATE TABLE events_s3");
    assert_eq!(
        run(&format!("INSERT INTO events_s3 ({columns}) SELECT {columns} FROM {files}"))["affected"],
        1024
    );
    assert_eq!(check("events_s3"), whole);

    // 9 to 11: Routine Load.
    run("TRUNCATE TABLE events_routine");
    run(&format!(
        r#"CREATE ROUTINE LOAD doris_course.module3_events_json ON events_routine
        COLUMNS(raw_time, event_id, user_id, raw_type, revenue, raw_region, product_id,
            event_time = STR_TO_DATE(raw_time, '%Y-%m-%dT%H:%i:%s'), event_type = LOWER(raw_type), region = raw_region)
        PROPERTIES ("format" = "json", "desired_concurrent_number" = "1", "max_batch_interval" = "5", "strict_mode" = "true", "max_filter_ratio" = "0",
            "jsonpaths" = "[\"$.meta.occurred_at\",\"$.meta.event_id\",\"$.actor.user_id\",\"$.event.type\",\"$.event.revenue\",\"$.geo.region\",\"$.product_id\"]") {}"#,
        kafka.source(
            r#", "property.kafka_default_offsets" = "OFFSET_BEGINNING", "property.group.id" = "lab""#
        )
    ));
    let job = |all: &str| row(&format!("SHOW {all} ROUTINE LOAD FOR `module3_events_json`"));
    wait_until("the job runs", || job("")["State"] == "RUNNING" && job("")["CurrentTaskNum"] == 1);
    let message = |id| {
        let [time, id, user, kind, region, product, revenue] = event(id);
        json!({"meta": {"occurred_at": time.replace(' ', "T"), "event_id": id}, "actor": {"user_id": user},
            "event": {"type": kind.to_uppercase(), "revenue": revenue}, "geo": {"region": region}, "product_id": product})
        .to_string()
    };
    for batch in 0..4 {
        kafka.send(0, (batch * 256..(batch + 1) * 256).map(message));
        wait_until("the batch is visible", || check("events_routine")["n"] == (batch + 1) * 256);
    }
    let shown = job("");
    let statistic: Value = serde_json::from_str(shown["Statistic"].as_str().unwrap()).unwrap();
    assert_eq!(
        ["total", "loaded", "error", "unselected"]
            .map(|kind| statistic[format!("{kind}Rows")].as_u64().unwrap()),
        [1024, 1024, 0, 0]
    );
    assert_eq!([&shown["ReasonOfStateChanged"], &shown["ErrorLogUrls"]], ["", ""]);
    for (verb, state) in [("PAUSE", "PAUSED"), ("RESUME", "RUNNING"), ("STOP", "STOPPED")] {
        run(&format!("{verb} ROUTINE LOAD FOR module3_events_json"));
        wait_until(state, || job("ALL")["State"] == state);
    }
    assert_eq!(check("events_routine"), whole);

    // 12: a ratio equal to the limit passes.
    run("CREATE TABLE practice LIKE events_stream");
    let reply = load("practice", "practice", "0.1", &bad);
    assert_eq!((&reply["Status"], counts(&reply)), (&json!("Success"), [10, 9, 1, 0]));
    run("DROP TABLE practice");
}
