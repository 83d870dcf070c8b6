//! Decides which property values may be shown.
//!
//! Storage systems have many spellings for their keys, and each new one would slip past a list of secrets.
//! So the lists here name what is harmless, and every other value is hidden. A final `*` matches any ending.

/// What is shown in place of a secret.
pub const HIDDEN: &str = "*XXX";

/// Each of these may stand before the name of an object store's property.
const VENDOR_PREFIXES: &[&str] = &[
    "s3.", "oss.", "cos.", "obs.", "bos.", "gs.", "azure.", "minio.", "aws.", "aws_", "fs.s3a.", "fs.oss.",
    "fs.obs.", "fs.bos.",
];

/// Shown without any credentials that are written into them.
const ADDRESSES: &[&str] = &[
    "confluent.schema.registry.url",
    "dfs.namenode.rpc-address.*",
    "endpoint",
    "file_path",
    "fs.cosn.bucket.endpoint_suffix",
    "fs.defaultfs",
    "fs.gs.storage.root.url",
    "kafka_broker_list",
    "uri",
];

const STORAGE: &[&str] = &[
    "backend_id",
    "bucket",
    "connection.maximum",
    "connection.request.timeout",
    "connection.timeout",
    "connection_timeout_ms",
    "credentials_provider_type",
    "dfs.client.failover.*",
    "dfs.client.use.datanode.hostname",
    "dfs.data.transfer.protection",
    "dfs.ha.namenodes.*",
    "dfs.namenode.kerberos.principal",
    "dfs.nameservices",
    "endpoint.region",
    "force_parsing_by_standard_uri",
    "fs.cosn.bucket.region",
    "fs.hdfs.support",
    "fs.local.support",
    "fs.s3.support",
    "hadoop.kerberos.principal",
    "hadoop.rpc.protection",
    "hadoop.security.authentication",
    "hadoop.username",
    "hdfs.authentication.kerberos.principal",
    "hdfs.authentication.type",
    "kerberos_principal",
    "max_connections",
    "path-style-access",
    "path.style.access",
    "provider",
    "region",
    "request_timeout_ms",
    "shared_storage",
    "use_path_style",
    "username",
];

const FORMATS: &[&str] = &[
    "allow_empty",
    "blank_rows",
    "column_separator",
    "compress_type",
    "csv_schema",
    "empty_field_as_null",
    "enable_mapping_varbinary",
    "enclose",
    "encoding",
    "envelope",
    "escape",
    "format",
    "fuzzy_parse",
    "json_paths",
    "json_root",
    "jsonpaths",
    "key_format",
    "line_delimiter",
    "null_format",
    "num_as_string",
    "number",
    "path_partition_keys",
    "read_json_by_line",
    "skip_lines",
    "title_lines",
    "strip_outer_array",
    "trim_double_quotes",
];

const LOADS: &[&str] = &[
    "columns",
    "comment",
    "compute_group",
    "delete",
    "desired_concurrent_number",
    "enable_profile",
    "exact_values",
    "exec_mem_limit",
    "function_column.*",
    "hidden_columns",
    "load_parallelism",
    "load_to_single_tablet",
    "max_batch_*",
    "max_error_number",
    "max_filter_ratio",
    "memtable_on_sink_node",
    "merge_type",
    "negative",
    "partial_columns",
    "partial_update_new_key_behavior",
    "partitions",
    "poll_interval",
    "priority",
    "send_batch_parallelism",
    "strict_mode",
    "temporary_partitions",
    "time_zone",
    "timeout",
    "timezone",
    "unique_key_update_mode",
    "unknown_fields",
    "where",
    "workload_group",
];

const JOBS: &[&str] = &[
    "database",
    "exclude_tables",
    "excluded_trigger_tables",
    "grace_period",
    "include_tables",
    "ingestion_mode",
    "max_interval",
    "offset",
    "publication_name",
    "schema",
    "session.*",
    "slot_name",
];

const TABLES: &[&str] = &[
    "dynamic_partition.*",
    "enable_unique_key_*",
    "group_commit_*",
    "replication_allocation",
    "replication_num",
];

const KAFKA: &[&str] = &[
    "allow.auto.create.topics",
    "api.version.*",
    "auto.commit.interval.ms",
    "auto.offset.reset",
    "broker.*",
    "check.crcs",
    "client.dns.lookup",
    "client.id",
    "client.rack",
    "connections.max.idle.ms",
    "coordinator.query.interval.ms",
    "enable.auto.commit",
    "enable.metrics.push",
    "enable.sasl.oauthbearer.unsecure.jwt",
    "enable.ssl.certificate.verification",
    "fetch.*",
    "group.id",
    "group.instance.id",
    "heartbeat.interval.ms",
    "isolation.level",
    "kafka_default_offsets",
    "kafka_offsets",
    "kafka_partitions",
    "kafka_topic",
    "log.connection.close",
    "max.in.flight*",
    "max.partition.fetch.bytes",
    "max.poll.*",
    "message.max.bytes",
    "metadata.max.age.ms",
    "metadata.recovery.*",
    "partition.assignment.strategy",
    "queued.*",
    "receive.message.max.bytes",
    "reconnect.*",
    "retry.*",
    "sasl.mechanism",
    "sasl.mechanisms",
    "sasl.username",
    "security.protocol",
    "session.timeout.ms",
    "socket.*",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.cipher.suites",
    "ssl.crl.location",
    "ssl.curves.list",
    "ssl.endpoint.identification.algorithm",
    "ssl.key.location",
    "ssl.keystore.location",
    "ssl.sigalgs.list",
    "topic.metadata.*",
];

/// A property's value as listings, logs and messages may show it.
pub fn redact_value(key: &str, value: &str) -> String {
    let key = key.to_lowercase();
    let mut prefixes = VENDOR_PREFIXES.iter().chain(&["property."]);
    let name = prefixes.find_map(|prefix| key.strip_prefix(prefix)).unwrap_or(&key);
    let is_in = |list: &[&str]| {
        list.iter()
            .any(|known| known.strip_suffix('*').map_or(name == *known, |start| name.starts_with(start)))
    };
    if is_in(ADDRESSES) {
        redact_uri(value)
    } else if [STORAGE, FORMATS, LOADS, JOBS, TABLES, KAFKA].into_iter().any(is_in) {
        value.to_owned()
    } else {
        HIDDEN.to_owned()
    }
}

/// An address without its `user:password@`, and without a query, which may be a signature.
///
/// A URL parser will not do: paths hold wildcards, and Hadoop users write keys with slashes before the `@`.
pub fn redact_uri(uri: &str) -> String {
    let (scheme, rest) = uri.split_at(uri.find("://").map_or(0, |at| at + "://".len()));
    let (login, rest) = match rest.rsplit_once('@') {
        Some((login, host)) if has_password(login) => (format!("{HIDDEN}@"), host),
        _ => (String::new(), rest),
    };
    match rest.match_indices('?').find(|(at, _)| is_secret_query(&rest[at + 1..])) {
        Some((at, _)) => format!("{scheme}{login}{}?{HIDDEN}", &rest[..at]),
        None => format!("{scheme}{login}{rest}"),
    }
}

/// Whether the text before an `@` is `user:password`, and not `host:port/path` or Azure's container.
fn has_password(text: &str) -> bool {
    let (authority, has_path) =
        text.split_once('/').map_or((text, false), |(authority, _)| (authority, true));
    authority.rsplit_once(':').is_some_and(|(_, after)| !has_path || after.parse::<u16>().is_err())
}

/// Whether the text after a `?` is `name=value`, and not the rest of a pattern or an object's version.
fn is_secret_query(text: &str) -> bool {
    let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    text.split_once('=')
        .is_some_and(|(name, rest)| is_name(name) && (name != "versionId" || rest.contains('&')))
}

/// Takes secrets out of another system's message. A short one is hidden only where it is a word by itself.
pub fn hide_secrets(message: &str, secrets: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    /// A secret of this many bytes does not occur inside a word by chance.
    const DISTINCT: usize = 12;
    let hide = |message: String, secret: &str| {
        let mut shown = String::new();
        let mut copied = 0;
        for (start, _) in message.match_indices(secret) {
            let end = start + secret.len();
            let is_in_word = message[..start].ends_with(char::is_alphanumeric)
                || message[end..].starts_with(char::is_alphanumeric);
            if secret.len() >= DISTINCT || !is_in_word {
                shown.extend([&message[copied..start], HIDDEN]);
                copied = end;
            }
        }
        shown + &message[copied..]
    };
    let secrets = secrets.into_iter().filter(|secret| !secret.as_ref().is_empty());
    secrets.fold(message.to_owned(), |message, secret| hide(message, secret.as_ref()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_lose_their_credentials_and_nothing_else() {
        for (uri, shown) in [
            ("s3a://id:se/cret@bucket/a.csv", "s3a://*XXX@bucket/a.csv"),
            ("user:1234@host:9092", "*XXX@host:9092"),
            ("https://host/b/a?.csv?sv=1&sig=a/b", "https://host/b/a?.csv?*XXX"),
        ] {
            assert_eq!(redact_uri(uri), shown);
        }
        for uri in [
            "abfss://container@account.dfs.core.windows.net/a",
            "hdfs://host:8020/user/a@b/c",
            "s3://b/202?/day=1/a?.csv",
            "s3://b/a?versionId=7",
        ] {
            assert_eq!(redact_uri(uri), uri);
        }
    }

    #[test]
    fn a_short_secret_does_not_garble_words() {
        assert_eq!(hide_secrets("Expected a token, not 'p'", ["p", ""]), "Expected a token, not '*XXX'");
        assert_eq!(hide_secrets("token%3Dmade-up-token-1", ["made-up-token-1"]), "token%3D*XXX");
    }
}
