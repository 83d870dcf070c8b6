"""Drives the web page in headless Chromium, over WebDriver. Arguments: the HTTP port and root's password."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from typing import Any


class Browser:
    def __init__(self, port: str) -> None:
        self.url = f"http://127.0.0.1:{port}/session"
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--disable-component-update"]
        flags += ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        # Chromium will not start as root with its sandbox on.
        flags += ["--no-sandbox"] if os.geteuid() == 0 else []
        options = {"goog:chromeOptions": {"binary": shutil.which("chromium"), "args": flags}}
        self.url += "/" + self.call("", capabilities={"alwaysMatch": options})["sessionId"]

    def call(self, path: str, method: str = "POST", **body: Any) -> Any:
        data = json.dumps(body).encode() if method == "POST" else None
        with self.opener.open(urllib.request.Request(self.url + path, data, method=method), timeout=120) as reply:
            return json.load(reply)["value"]

    def evaluate(self, expression: str, *arguments: str) -> Any:
        return self.call("/execute/sync", script=f"return {expression}", args=arguments)

    def texts(self, selector: str) -> list[str]:
        return self.evaluate("[...document.querySelectorAll(arguments[0])].map((node) => node.innerText)", selector)

    def wait_for(self, selector: str, pattern: str) -> None:
        deadline = time.monotonic() + 120
        while not any(re.search(pattern, text) for text in self.texts(selector)):
            assert time.monotonic() < deadline, f"no {pattern} in {selector}: {self.texts('body')}"
            time.sleep(0.1)

    def click(self, selector: str) -> None:
        self.evaluate("document.querySelector(arguments[0]).click()", selector)

    def log_in(self, user: str, password: str) -> None:
        for name, value in (("user", user), ("password", password)):
            self.evaluate("document.forms.login[arguments[0]].value = arguments[1]", name, value)
        self.click("#login button")


@contextlib.contextmanager
def chromium() -> Iterator[Browser]:
    with subprocess.Popen(["chromedriver", "--port=0"], stdout=subprocess.PIPE, text=True) as driver:
        try:
            ports = (re.search(r"successfully on port (\d+)", line) for line in driver.stdout)
            browser = Browser(next(filter(None, ports))[1])
            try:
                yield browser
            finally:
                browser.call("", "DELETE")
        finally:
            driver.terminate()


def main(port: str, password: str) -> None:
    page = f"http://127.0.0.1:{port}/"
    with chromium() as browser:
        browser.call("/url", url=page)
        browser.log_in("root", "wrong")
        browser.wait_for("#problem", "Access denied")
        assert browser.texts("main tr") == []

        browser.log_in("root", password)
        browser.wait_for("#loads tr", r"marked\td.t\tstream load\tfinished\t1\t1\t.*<i>note</i>")
        browser.wait_for("#loads tr:has(progress)", r"open\td.t\tstream load\t\s*[1-9][\d,]+\t")
        browser.wait_for("#tables tr", "d.<b>bold\t0\t0 B")
        browser.wait_for("#backends tr", "in process\tdefault\talive")
        browser.wait_for("#kafka tr", "d.feed\tpaused\t2\t")
        browser.wait_for("#peak", r"in the last [2-9] s|in the last \d\d")
        assert browser.evaluate("document.querySelector('#chart').points.length") > 3

        row = "[...document.querySelectorAll('#loads tr')].find((row) => row.cells[1].innerText == 'marked')"
        browser.evaluate(f"{row}.querySelector('button').click()")
        browser.wait_for("#rejects code", "<script>document.title=2</script>")
        assert browser.texts("#rejects mark") == ["<img src=x onerror=document.title=1>"]
        assert browser.texts("main img, main script, main b, main i") == []
        assert browser.evaluate("document.title") == "Quayside"
        fetched = browser.evaluate("performance.getEntriesByType('resource').map((entry) => entry.name)")
        assert fetched and all(url.startswith(page) for url in fetched), fetched

        browser.call("/url", url=page)
        browser.log_in("stranger", "")
        browser.wait_for("#loads div", "^None$")
        browser.wait_for("#tables div", "^None$")


if __name__ == "__main__":
    main(*sys.argv[1:])
