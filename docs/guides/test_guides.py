"""Runs the code blocks of the walk-throughs and of the README's first screen, and checks what they print.

A page's blocks run in order, in an empty folder, with the binary in `QUAYSIDE_DB_BINARY` as `quayside`. Their output
goes to a terminal, as a reader's does. The words after a fence's language, which a reader does not see, say what to do:

    sh              Run it in bash. Every command must succeed. Exported variables and functions last for the page.
    sh status=3     It must end with that status.
    sh retry        Run it again until its output is right, for something that happens in the background.
    sh server       Stop any running server, start this one as if in another terminal, and wait until it is ready.
    sh stop         Stop the server before running it.
    text            All that the block before it prints. `...` stands for any part of a line, or alone for any lines.
    LANG file=NAME  Save it as that file.
    LANG skip       Leave it out, because it installs something or needs a system that the tests lack.

The pages show the default ports. Free ones take their place, both in the commands and in the expected output.
"""

import contextlib
import difflib
import os
import pty
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import termios
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import pytest

GUIDES = Path(__file__).resolve().parent
CHECKOUT = GUIDES.parents[1]
PAGES = [CHECKOUT / "README.md", *sorted(GUIDES.glob("*.md"))]
DEFAULT_PORTS = {"pg_port": "5432", "mysql_port": "9030", "http_port": "8030", "be_http_port": "8040"}
TIMEOUT_SECONDS = 30
FENCE = re.compile(r"^```(?P<info>[^\n]*)\n(?P<body>.*?)^```$", re.MULTILINE | re.DOTALL)


@dataclass
class Block:
    place: str
    language: str
    options: dict[str, str]
    body: str
    expected_output: str | None = None


def read_blocks(name: str, markdown: str) -> list[Block]:
    """The page's code blocks, each with the `text` block that follows it."""
    blocks: list[Block] = []
    for fence in FENCE.finditer(markdown):
        line = markdown.count("\n", 0, fence.start()) + 1
        place = f"{name}:{line}"
        language, *words = fence["info"].split() or [""]
        options = dict(word.partition("=")[::2] for word in words)
        if unknown := options.keys() - {"status", "retry", "server", "stop", "file", "skip"}:
            pytest.fail(f"{place}: unknown options {sorted(unknown)}")
        if language == "sh" or options.keys() & {"file", "skip"}:
            blocks.append(Block(place, language, options, fence["body"]))
        elif language == "text" and blocks and _awaits_output(blocks[-1]):
            blocks[-1].expected_output = fence["body"]
        else:
            pytest.fail(f"{place}: nothing would check this block")
    if len(re.findall(r"^\s*```", markdown, re.MULTILINE)) != 2 * len(FENCE.findall(markdown)):
        pytest.fail(f"{name}: a fence is indented or not closed")
    return blocks


def _awaits_output(block: Block) -> bool:
    return block.expected_output is None and not block.options.keys() & {"file", "skip"}


def matches(expected: str, printed: str) -> bool:
    """Spaces at the end of a line, and empty lines at the end, do not count."""
    pattern = ""
    for line in expected.rstrip().splitlines():
        if line.strip() == "...":
            pattern += r"(?:.*\n)*"
        else:
            pattern += ".*".join(map(re.escape, line.rstrip().split("..."))) + r"\n"
    lines = printed.rstrip().splitlines()
    return re.fullmatch(pattern, "".join(f"{line.rstrip()}\n" for line in lines)) is not None


class Terminal:
    """A bash script in a process group of its own, whose output goes to a terminal of 100 columns."""

    def __init__(self, script: str, folder: Path, environment: dict[str, str]) -> None:
        screen, device = pty.openpty()
        termios.tcsetwinsize(device, (50, 100))
        self.process = subprocess.Popen(
            ["bash", "-euo", "pipefail", "-c", script],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=device,
            stderr=device,
            start_new_session=True,
        )
        os.close(device)
        self._printed = b""
        self._reader = threading.Thread(target=self._read, args=(screen,), daemon=True)
        self._reader.start()

    def _read(self, screen: int) -> None:
        # Linux reports the end of a terminal's output as an error.
        with contextlib.suppress(OSError):
            while chunk := os.read(screen, 65536):
                self._printed += chunk
        os.close(screen)

    @property
    def output(self) -> str:
        return self._printed.decode(errors="replace").replace("\r\n", "\n")

    def wait(self) -> int:
        """The script's status. One that takes too long is killed."""
        try:
            self.process.wait(TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(self.process.pid, signal.SIGKILL)
        self._reader.join(TIMEOUT_SECONDS)
        return self.process.wait()

    def press_ctrl_c(self) -> int:
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGINT)
        return self.wait()


def free_ports(count: int) -> list[str]:
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [str(listener.getsockname()[1]) for listener in listeners]


class Session:
    """What a reader has while following one page: a folder, a shell and at most one server."""

    def __init__(self, scratch: Path, binary: Path) -> None:
        self.folder = scratch / "work"
        self.folder.mkdir()
        programs = scratch / "bin"
        programs.mkdir()
        (programs / "quayside").symlink_to(binary)
        self._shell_state = scratch / "shell-state"
        self._shell_state.touch()
        self._server: Terminal | None = None
        self.replacements = dict(zip(DEFAULT_PORTS.values(), free_ports(len(DEFAULT_PORTS)), strict=True))
        # Nothing else is inherited, so no proxy, credential or setting of the caller's has an effect.
        self.environment = {
            "PATH": os.pathsep.join([str(programs), str(Path(sys.executable).parent), os.environ["PATH"]]),
            "HOME": str(scratch),
            "LANG": "C.UTF-8",
            "TZ": "UTC",
            # This turns off colours and progress bars.
            "TERM": "dumb",
            "PAGER": "cat",
            "QUAYSIDE_BIND_ADDRESS": "127.0.0.1",
        }
        for setting, port in DEFAULT_PORTS.items():
            self.environment[f"QUAYSIDE_{setting.upper()}"] = self.replacements[port]

    def follow(self, block: Block) -> None:
        if "skip" in block.options:
            return
        if "file" in block.options:
            (self.folder / block.options["file"]).write_text(self._substitute(block.body))
            return
        if block.options.keys() & {"server", "stop"}:
            self.stop_server()
        output = self._start_server(block) if "server" in block.options else self._run(block)
        if not self._is_expected(block, output):
            expected = self._substitute(block.expected_output or "")
            difference = difflib.unified_diff(expected.splitlines(), output.splitlines(), "page", "run", lineterm="")
            pytest.fail("\n".join([f"{block.place}: the output differs", *difference]), pytrace=False)

    def stop_server(self) -> None:
        server, self._server = self._server, None
        if server and (status := server.press_ctrl_c()) != 0:
            pytest.fail(f"the server ended with status {status}:\n{server.output}", pytrace=False)

    def _substitute(self, text: str) -> str:
        return re.sub(r"\w+", lambda word: self.replacements.get(word[0], word[0]), text)

    def _is_expected(self, block: Block, output: str) -> bool:
        return block.expected_output is None or matches(self._substitute(block.expected_output), output)

    def _start_server(self, block: Block) -> str:
        server = Terminal(self._substitute(block.body), self.folder, self.environment)
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not re.search(r"ready on .*\n", server.output):
            if server.process.poll() is not None or time.monotonic() > deadline:
                server.press_ctrl_c()
                pytest.fail(f"{block.place}: the server did not start:\n{server.output}", pytrace=False)
            time.sleep(0.02)
        self._server = server
        return server.output

    def _run(self, block: Block) -> str:
        state = f'"{self._shell_state}"'
        prelude = f"source {state}; trap '{{ export -p; declare -f; }} >{state}' EXIT\n"
        deadline = time.monotonic() + (TIMEOUT_SECONDS if "retry" in block.options else 0)
        while True:
            terminal = Terminal(prelude + self._substitute(block.body), self.folder, self.environment)
            status = terminal.wait()
            if status != int(block.options.get("status", 0)):
                pytest.fail(f"{block.place}: it ended with status {status}:\n{terminal.output}", pytrace=False)
            if self._is_expected(block, terminal.output) or time.monotonic() > deadline:
                return terminal.output
            time.sleep(0.2)


@pytest.fixture
def session() -> Iterator[Session]:
    binary = shutil.which(os.environ.get("QUAYSIDE_DB_BINARY", "quayside"))
    if binary is None:
        pytest.fail("set QUAYSIDE_DB_BINARY to the path of a quayside binary")
    # pytest would keep its own folders, and one page copies the binary.
    with tempfile.TemporaryDirectory(prefix="quayside-guide-") as scratch:
        session = Session(Path(scratch), Path(binary).resolve())
        yield session
        session.stop_server()


@pytest.fixture
def python_package(session: Session) -> None:
    """The installed package, or else the checkout's in its place."""
    session.environment["QUAYSIDE_DB_BINARY"] = "quayside"
    if not any(metadata.distributions(name="quayside-db")):
        session.environment["PYTHONPATH"] = str(CHECKOUT / "python")
        session.environment["PYTEST_PLUGINS"] = "quayside_db.fixtures"
        session.environment["PYTHONDONTWRITEBYTECODE"] = "1"


@pytest.fixture
def released_data(session: Session) -> None:
    """A data directory that release 0.1.0 wrote."""
    shutil.copytree(CHECKOUT / "server/tests/fixtures/format-4", session.folder / "data")


@pytest.fixture
def postgres_source(session: Session) -> Iterator[None]:
    """The tests' PostgreSQL in place of the one on port 5432. Others share it, so the page's names get a suffix."""
    exports = subprocess.check_output([CHECKOUT / "scripts/services", "up", "postgres"], text=True)
    source = dict(re.findall(r"export QS_POSTGRES_(\w+)=(.*)", exports))
    suffix = uuid.uuid4().hex[:8]
    database, role = f"store_{suffix}", f"follower_{suffix}"
    session.replacements |= {"5433": session.replacements["5432"], "5432": source["PORT"]}
    session.replacements |= {"store": database, "follower": role}
    session.environment |= {f"PG{name}": value for name, value in source.items()}
    session.environment |= {"PGHOST": "127.0.0.1", "PGDATABASE": "postgres"}
    yield
    # A slot that is in use would keep the database from being dropped.
    session.stop_server()
    statements = [f"-cDROP DATABASE IF EXISTS {database} WITH (FORCE)", f"-cDROP ROLE IF EXISTS {role}"]
    subprocess.run(["psql", "-q", *statements], env=session.environment, check=True)


PREREQUISITES = {"tests.md": "python_package", "upgrade.md": "released_data", "postgres.md": "postgres_source"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page(page: Path, session: Session, request: pytest.FixtureRequest) -> None:
    if page.name in PREREQUISITES:
        request.getfixturevalue(PREREQUISITES[page.name])
    blocks = read_blocks(page.name, page.read_text())
    assert any(block.expected_output for block in blocks), "the page shows no output"
    for block in blocks:
        session.follow(block)


@pytest.mark.parametrize(
    ("expected", "printed", "is_match"),
    [
        ("took ... ms", "took 12 ms \n", True),
        ("a\n...\nd", "a\nb\nc\nd\n", True),
        ("a...c", "a\nb\nc\n", False),
        ("1.5", "125\n", False),
        ("a", "a\nb\n", False),
        ("a", "", False),
    ],
)
def test_only_the_wildcard_allows_a_difference(expected: str, printed: str, is_match: bool) -> None:
    assert matches(expected, printed) == is_match
