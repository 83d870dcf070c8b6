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
        self.request(path, &["-T", local]);
    }

    pub(crate) fn request(&self, path: &str, arguments: &[&str]) -> String {
        let keys = format!("{}:{}", self.get("QS_S3_ACCESS_KEY"), self.get("QS_S3_SECRET_KEY"));
        let mut curl = Command::new("curl");
        curl.args(["-fsS", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3", "-u", &keys])
            .args(arguments);
        curl.args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
        output(curl.arg(format!("{}/{path}", self.get("QS_S3_ENDPOINT"))))
    }

    /// The names of the segments in a folder of the bucket `private`.
    pub(crate) fn segments(&self, folder: &str) -> Vec<String> {
        let listing = self.request(&format!("private?list-type=2&prefix={folder}"), &[]);
        let names = listing
            .split("<Key>")
            .skip(1)
            .map(|rest| rest.split('<').next().unwrap().rsplit('/').next().unwrap());
        names.filter(|name| name.ends_with(".parquet")).map(str::to_owned).collect()
    }

    /// A new folder of the bucket `private`, and the variables that keep a server's segments there.
    pub(crate) fn storage(&self) -> (String, Vec<(&'static str, String)>) {
        let folder = format!("segments-{:016x}", rand::random::<u64>());
        let variables = vec![
            ("QUAYSIDE_STORAGE_URI", format!("s3://private/{folder}")),
            ("QUAYSIDE_STORAGE_ENDPOINT", self.get("QS_S3_ENDPOINT").to_owned()),
            ("QUAYSIDE_STORAGE_ACCESS_KEY", self.get("QS_S3_ACCESS_KEY").to_owned()),
            ("QUAYSIDE_STORAGE_SECRET_KEY", self.get("QS_S3_SECRET_KEY").to_owned()),
        ];
        (folder, variables)
    }

    pub(crate) fn s3_properties(&self) -> String {
        let [endpoint, id, secret] =
            ["QS_S3_ENDPOINT", "QS_S3_ACCESS_KEY", "QS_S3_SECRET_KEY"].map(|name| self.get(name));
        format!("'s3.endpoint' = '{endpoint}', 's3.access_key' = '{id}', 's3.secret_key' = '{secret}'")
    }
}
