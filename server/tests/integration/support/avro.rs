//! Avro's bytes, made by hand.

use serde_json::{Value, json};

pub(crate) const MARKER: &[u8] = b"0123456789abcdef";

pub(crate) fn long(number: i64) -> Vec<u8> {
    let mut zigzag = ((number << 1) ^ (number >> 63)) as u64;
    let mut bytes = Vec::new();
    while zigzag >= 0x80 {
        bytes.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    bytes.push(zigzag as u8);
    bytes
}

/// A string, or bytes.
pub(crate) fn text(content: impl AsRef<[u8]>) -> Vec<u8> {
    [&long(content.as_ref().len() as i64), content.as_ref()].concat()
}

pub(crate) fn record(name: &str, fields: &[(&str, Value)]) -> Value {
    let fields = fields.iter().map(|(name, of)| json!({"name": name, "type": of}));
    json!({"type": "record", "name": name, "fields": Value::from_iter(fields)})
}

pub(crate) fn header(schema: &Value, codec: &str) -> Vec<u8> {
    let entries = [text("avro.schema"), text(schema.to_string()), text("avro.codec"), text(codec)].concat();
    [b"Obj\x01", &long(2)[..], &entries, &long(0), MARKER].concat()
}

/// A file with one block, which claims `count` records.
pub(crate) fn file(schema: &Value, count: i64, block: &[u8]) -> Vec<u8> {
    [header(schema, "null"), long(count), text(block), MARKER.to_vec()].concat()
}

/// A message in Confluent's framing.
pub(crate) fn framed(schema_id: u32, values: &[Vec<u8>]) -> Vec<u8> {
    [&[0][..], &schema_id.to_be_bytes(), &values.concat()].concat()
}

/// Fields of every type, one record of them, and a table for it.
pub(crate) fn every_type() -> (Value, Vec<u8>, &'static str) {
    let logical = |base: &str, name: &str| json!({"type": base, "logicalType": name});
    let fixed =
        |name: &str, size: u32| json!({"type": "fixed", "name": name, "size": size, "logicalType": name});
    let decimal = json!({"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 9});
    let point = record("point", &[("x", json!("int")), ("y", json!(["null", "string"]))]);
    let fields = [
        ("id", json!("long"), long(i64::MAX)),
        ("ok", json!("boolean"), vec![1]),
        ("f", json!("float"), 0.1_f32.to_le_bytes().to_vec()),
        ("g", json!("double"), f64::NEG_INFINITY.to_le_bytes().to_vec()),
        ("s", json!(["string", "null"]), [long(0), text("é \"\\N")].concat()),
        ("price", decimal, text((-12345678901234567890123456789012345678_i128).to_be_bytes())),
        ("day", logical("int", "date"), long(-1)),
        ("instant", logical("long", "timestamp-micros"), long(-1)),
        ("wall", logical("long", "local-timestamp-millis"), long(86_400_250)),
        ("clock", logical("int", "time-millis"), long(45_000_250)),
        ("suit", json!({"type": "enum", "name": "suit", "symbols": ["A", "B"]}), long(1)),
        ("u", fixed("uuid", 16), (0..16).collect()),
        ("span", fixed("duration", 12), [14_u32, 3, 1500].map(u32::to_le_bytes).concat()),
        ("either", json!(["null", "int", "string"]), [long(1), long(7)].concat()),
        ("tags", json!({"type": "array", "items": "int"}), [-2, 2, 1, 2, 1, 3, 0].map(long).concat()),
        ("m", json!({"type": "map", "values": "long"}), [long(1), text("k"), long(5), long(0)].concat()),
        ("p", point, [long(4), long(1), text("up")].concat()),
        ("q", json!(["null", "point"]), long(0)),
    ];
    let types = fields.clone().map(|(name, of, _)| (name, of));
    let table = "CREATE TABLE every (id BIGINT, ok BOOLEAN, f FLOAT, g DOUBLE, s STRING, price DECIMAL(38,9), day DATE, \
        instant DATETIME(6), wall DATETIME(3), clock STRING, suit STRING, u STRING, span STRING, either STRING, \
        tags ARRAY<INT>, m MAP<STRING,BIGINT>, p STRUCT<x:INT,y:STRING>, q STRUCT<x:INT,y:STRING>) DUPLICATE KEY(id)";
    (record("every", &types), fields.map(|(.., bytes)| bytes).concat(), table)
}

/// That record, loaded in the zone +08:00.
pub(crate) const EVERY_VALUE: &str = "9223372036854775807|t|0.1|-Infinity|é \"\\N|-12345678901234567890123456789.012345678|\
    1969-12-31|1970-01-01 07:59:59.999999|1970-01-02 00:00:00.250|12:30:00.250|B|00010203-0405-0607-0809-0a0b0c0d0e0f|\
    P14M3DT1.500S|7|[1, 2, 3]|{\"k\":5}|{\"x\":4, \"y\":\"up\"}|NULL";
