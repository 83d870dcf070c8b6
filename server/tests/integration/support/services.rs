//! Real servers, from `scripts/services`. They stay up for the next run.

use std::collections::HashMap;
use std::io::Write;
use std::process::Command;

use super::output;

pub(crate) fn services(arguments: &[&str]) -> String {
    output(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/services")).args(arguments))
}

pub(crate) struct Service {
    name: &'static str,
    exports: HashMap<String, String>,
}

impl Service {
    pub(crate) fn up(name: &'static str) -> Self {
        let lines = services(&["up", name]);
        let pairs = lines.lines().filter_map(|line| line.strip_prefix("export ")?.split_once('='));
        Self { name, exports: pairs.map(|(name, value)| (name.into(), value.replace('\\', ""))).collect() }
    }

    pub(crate) fn get(&self, name: &str) -> &str {
        &self.exports[name]
    }

    /// For S3, `path` starts with the bucket.
    pub(crate) fn put(&self, path: &str, content: impl AsRef<[u8]>) {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(content.as_ref()).unwrap();
        let local = file.path().to_str().unwrap();
        if self.name != "s3" {
            services(&["put", self.name, local, path]);
            return;
        }
        let keys = format!("{}:{}", self.get("QS_S3_ACCESS_KEY"), self.get("QS_S3_SECRET_KEY"));
        let mut curl = Command::new("curl");
        curl.args([
            "-fsS",
            "--noproxy",
            "*",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "-u",
            &keys,
            "-T",
            local,
        ]);
        curl.args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
        output(curl.arg(format!("{}/{path}", self.get("QS_S3_ENDPOINT"))));
    }

    pub(crate) fn s3_properties(&self) -> String {
        let [endpoint, id, secret] =
            ["QS_S3_ENDPOINT", "QS_S3_ACCESS_KEY", "QS_S3_SECRET_KEY"].map(|name| self.get(name));
        format!("'s3.endpoint' = '{endpoint}', 's3.access_key' = '{id}', 's3.secret_key' = '{secret}'")
    }
}
