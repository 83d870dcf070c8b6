"""Headless Chromium, over WebDriver. It is worked by real key presses, so what a test reaches, a keyboard reaches."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from typing import Any

TAB, ENTER, SHIFT, CONTROL, ESCAPE, BACKSPACE = "\ue004", "\ue007", "\ue008", "\ue009", "\ue00c", "\ue003"
HOME, DOWN = "\ue011", "\ue015"
PATIENCE = 180

# The first element on show that matches the selector arguments[0], and whose text matches arguments[1].
FOUND = """[...document.querySelectorAll(arguments[0])]
    .find((node) => node.checkVisibility() && new RegExp(arguments[1]).test(node.innerText))"""


def wait_until(is_done: Callable[[], Any], failure: Callable[[], str]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not is_done():
        assert time.monotonic() < deadline, failure()
        time.sleep(0.1)


class Browser:
    def __init__(self, port: str) -> None:
        self.url = f"http://127.0.0.1:{port}/session"
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--disable-component-update"]
        flags += ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        # Chromium will not start as root with its sandbox on.
        flags += ["--no-sandbox"] if os.geteuid() == 0 else []
        options = {
            "goog:chromeOptions": {"binary": shutil.which("chromium"), "args": flags},
            "goog:loggingPrefs": {"browser": "SEVERE"},
        }
        self.url += "/" + self.call("", capabilities={"alwaysMatch": options})["sessionId"]

    def call(self, path: str, method: str = "POST", **body: Any) -> Any:
        data = json.dumps(body).encode() if method == "POST" else None
        request = urllib.request.Request(self.url + path, data, method=method)
        with self.opener.open(request, timeout=PATIENCE) as reply:
            return json.load(reply)["value"]

    def devtools(self, command: str, **parameters: Any) -> Any:
        return self.call("/goog/cdp/execute", cmd=command, params=parameters)

    def resize(self, width: int, height: int) -> None:
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600}
        self.devtools("Emulation.setDeviceMetricsOverride", **metrics)

    def evaluate(self, expression: str, *arguments: Any) -> Any:
        return self.call("/execute/sync", script=f"return {expression}", args=arguments)

    def texts(self, selector: str) -> list[str]:
        """Of the elements on show, with single spaces, so that they read the same in every layout."""
        nodes = "[...document.querySelectorAll(arguments[0])].filter((node) => node.checkVisibility())"
        return [" ".join(text.split()) for text in self.evaluate(f"{nodes}.map((node) => node.innerText)", selector)]

    def wait(self, what: str, is_done: Callable[[], Any]) -> None:
        wait_until(is_done, lambda: f"gave up waiting for {what}: {self.texts('body')}")

    def wait_for(self, selector: str, pattern: str = "") -> None:
        self.wait(f"{pattern} in {selector}", lambda: any(re.search(pattern, text) for text in self.texts(selector)))

    def wait_for_texts(self, selector: str, texts: list[str]) -> None:
        self.wait(f"{texts} in {selector}", lambda: self.texts(selector) == texts)

    def press(self, keys: str, holding: str = "") -> None:
        strokes = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        if holding:
            strokes = [{"type": "keyDown", "value": holding}, *strokes, {"type": "keyUp", "value": holding}]
        self.call("/actions", actions=[{"type": "key", "id": "keyboard", "actions": strokes}])

    def tab_to(self, selector: str, pattern: str = "") -> None:
        self.wait_for(selector, pattern)
        for _ in range(200):
            position = self.evaluate(f"document.activeElement.compareDocumentPosition({FOUND})", selector, pattern)
            if position == 0:
                return
            is_before = position & 2
            self.press(TAB, holding=SHIFT if is_before else "")
        raise AssertionError(f"Tab does not reach {pattern} in {selector}")

    def activate(self, selector: str, pattern: str = "") -> None:
        self.tab_to(selector, pattern)
        self.press(ENTER)

    def fill(self, selector: str, text: str) -> None:
        self.tab_to(selector)
        self.press("a", holding=CONTROL)
        self.press(BACKSPACE + text.replace("\n", ENTER))

    def choose(self, selector: str, text: str) -> None:
        self.wait_for(selector, re.escape(text))
        self.tab_to(selector)
        texts = self.evaluate("[...document.activeElement.options].map((option) => option.text)")
        self.press(HOME + DOWN * texts.index(text))

    def mouse(self, *actions: dict[str, Any]) -> None:
        self.call("/actions", actions=[{"type": "pointer", "id": "mouse", "actions": actions}])

    def drop(self, path: str) -> None:
        data = {"items": [], "files": [path], "dragOperationsMask": 1}
        for step in ("dragEnter", "dragOver", "drop"):
            self.devtools("Input.dispatchDragEvent", type=step, x=100, y=200, data=data)

    def assert_fits(self, width: int) -> None:
        """No text of the page lies beyond the screen's sides, or is cut short, apart from labels and comments."""
        astray = """[...document.querySelectorAll('header *, main :is(.list td, .notice, dd, h2, input, select)')]
            .filter((node) => node.checkVisibility())
            .filter((node) => node.getBoundingClientRect().right > arguments[0]
                || (node.matches('td:not(.clipped), .notice, dd') && node.scrollWidth > node.clientWidth + 1))
            .map((node) => node.outerHTML)"""
        assert self.evaluate(astray, width) == [], self.evaluate(astray, width)
        assert self.evaluate("document.documentElement.scrollWidth") <= width

    def script_errors(self) -> list[str]:
        """Exceptions and breaches of the page's policy, since the last call."""
        return [entry["message"] for entry in self.call("/se/log", type="browser") if entry["source"] != "network"]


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
