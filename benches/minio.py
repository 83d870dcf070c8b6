"""The MinIO server of scripts/services."""

import shlex
import subprocess
from pathlib import Path

SETTINGS = ("ENDPOINT", "ACCESS_KEY", "SECRET_KEY")


class Minio:
    def __init__(self) -> None:
        script = Path(__file__).parent.parent / "scripts" / "services"
        exports = subprocess.run([script, "up", "s3"], check=True, stdout=subprocess.PIPE, text=True).stdout
        found = dict(word.removeprefix("QS_S3_").split("=", 1) for word in shlex.split(exports) if "=" in word)
        self.pid = int(found["PID"])
        self.url, self.uri = f"{found['ENDPOINT']}/{found['BUCKET']}", f"s3://{found['BUCKET']}"
        self.account = f"{found['ACCESS_KEY']}:{found['SECRET_KEY']}"
        self.storage_flags = [f"--storage-{name.lower().replace('_', '-')}={found[name]}" for name in SETTINGS]
        self.properties = ", ".join(f"'s3.{name.lower()}' = '{found[name]}'" for name in SETTINGS)

    def upload(self, paths: list[Path], folder: str) -> None:
        transfers = "".join(f'upload-file = "{path}"\nurl = "{self.url}/{folder}/{path.name}"\n' for path in paths)
        signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "-u", self.account]
        unsigned_body = ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        command = ["curl", "-fsS", "--fail-early", "--noproxy", "*", "-Z", "--no-progress-meter", "--config", "-"]
        subprocess.run([*command, *signing, *unsigned_body], input=transfers, text=True, check=True)
