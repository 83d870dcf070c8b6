"""The web page in Chromium, at one width. `page.rs` starts the server and says what the arguments are.

Everything is done by keyboard, apart from a dropped file and one click.
"""

import argparse
import contextlib
import datetime
import gzip
import os
import secrets
import signal
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psycopg
from browser import CONTROL, ENTER, ESCAPE, FOUND, Browser, chromium, wait_until
from http_api import Server

COLUMNS = "(id BIGINT, name VARCHAR(20))"
LABELS = "#history:not([aria-busy]) td:first-child"
SEARCH = "#loads [name=search]"
SCRIPT = "#sql textarea"
# Five and a half hours from UTC all year, so a time that is left unconverted cannot pass.
ZONE = "Asia/Kolkata"


@dataclass
class Scene:
    browser: Browser
    server: Server
    arguments: argparse.Namespace

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server.port}/"

    def log_in(self, user: str, password: str) -> None:
        self.browser.fill("[name=user]", user)
        self.browser.fill("[name=password]", password + ENTER)

    def visit(self, address: str = "", user: str = "root", password: str = "") -> None:
        self.browser.call("/url", url="about:blank")
        self.browser.call("/url", url=self.url + address)
        self.log_in(user, password)
        self.browser.wait_for("#health", "^live$")

    def go_to(self, view: str) -> None:
        self.browser.activate("header nav a", f"^{view}$")

    def assert_fits(self) -> None:
        self.browser.assert_fits(self.arguments.width)

    def assert_no_markup(self) -> None:
        assert self.browser.evaluate("document.querySelectorAll('body :is(img, script, b, i)').length") == 0

    def wait_for_fact(self, name: str, pattern: str) -> None:
        self.browser.wait_for("dl > div", f"^{name} {pattern}$")

    def wait_for_row(self, place: str, *patterns: str) -> None:
        self.browser.wait_for(f"{place} tbody tr", " ".join(patterns))

    def wait_for_samples(self, count: int) -> None:
        """Until the chart of throughput has been drawn again so many times."""
        line = "document.querySelector('polyline').getAttribute('points')"
        for _ in range(count):
            drawn = self.browser.evaluate(line)
            self.browser.wait("another sample", lambda drawn=drawn: self.browser.evaluate(line) != drawn)

    def write_file(self, name: str, content: str) -> None:
        path = self.arguments.files / name
        path.parent.mkdir(exist_ok=True)
        draft = path.with_suffix(".tmp")
        draft.write_text(content)
        draft.rename(path)

    def run_sql(self, script: str) -> None:
        self.browser.fill(SCRIPT, script)
        self.browser.press(ENTER, holding=CONTROL)


def rows(count: int) -> str:
    return "".join(f"{number}\tn{number}\n" for number in range(count))


def a_failure_is_found_among_later_loads(scene: Scene, browser: Browser, server: Server) -> None:
    server.sql(f"CREATE TABLE many {COLUMNS}")
    reason = server.load("many", "it's 100%_\\\tx\n", label="needle")["Message"].split("]", 1)[1]
    later = [f"hay{number:02}" for number in range(60)]
    for label in later:
        server.load("many", rows(1), label=label)
    later.reverse()
    scene.visit()
    browser.wait_for_texts(LABELS, later[:25])
    scene.assert_fits()

    # The link keeps the focus from page to page, and a new load does not shift a page.
    browser.activate(".pager a", "Older")
    browser.wait_for_texts(LABELS, later[25:50])
    server.sql("INSERT INTO many WITH LABEL newest VALUES (1, 'a')")
    browser.press(ENTER)
    browser.wait_for(LABELS, "needle")
    assert browser.texts(LABELS)[:11] == [*later[50:], "needle"]
    browser.activate(".pager a", "Newer")
    browser.wait_for_texts(LABELS, later[25:50])

    browser.fill(SEARCH, "D.MANY")
    browser.wait_for_texts(LABELS, ["newest", *later[:24]])
    browser.choose("#loads [name=method]", "Insert")
    browser.wait_for_texts(LABELS, ["newest"])
    browser.choose("#loads [name=method]", "Any")
    browser.choose("#loads [name=hours]", "Last hour")
    browser.choose("#loads [name=state]", "Failed")
    browser.wait_for_texts(LABELS, ["needle"])
    assert browser.texts("#history td:is(.state, .prose)") == ["failed", reason]
    scene.assert_fits()

    browser.choose("#loads [name=state]", "Any")
    for text in ("'OR'1'='1", "\\'OR(1)#", "h_y%"):
        browser.fill(SEARCH, text + ENTER)
        browser.wait_for("#history", "^No load matches.$")
        browser.fill(SEARCH, "it's 100%_\\" + ENTER)
        browser.wait_for_texts(LABELS, ["needle"])

    # Back returns to the search, and to the row that was opened.
    browser.activate("#history a", "needle")
    browser.wait_for_texts("#load .notice", [reason])
    browser.call("/back")
    browser.wait_for_texts("#history a:focus", ["needle"])
    assert browser.evaluate("document.querySelector(arguments[0]).value", SEARCH) == "it's 100%_\\"


def a_load_has_a_view_of_its_own(scene: Scene, browser: Browser, server: Server) -> None:
    server.sql(f"CREATE TABLE viewed {COLUMNS}")
    image, script = "<img src=x onerror=document.title=1>", "<script>document.title=2</script>"
    bad = "".join(f"bad{number}\tx\ty\n" for number in range(60))
    content = f"id\tname\t<b>extra\n1\ta\tx\n-1\tb\tx\n-2\tc\tx\n{image}\tn\t{script}\n{bad}"
    options = {"format": "csv_with_names", "unknown_fields": "ignore", "max_filter_ratio": "1", "where": "id > 0"}
    assert server.load("viewed", content, label="marked", comment="<i>note</i>", **options)["Status"] == "Success"
    scene.visit()
    browser.activate("#history a", "marked")
    browser.wait_for("#load h2", "Load marked finished")

    # Its address works in a new tab, by way of the login.
    scene.visit(browser.evaluate("location.hash"))
    facts = {"Loaded": "1", "Rejected": "61", "Unselected by a filter": "2", "Ignored fields": "<b>extra"}
    for name, value in (facts | {"Comment": "<i>note</i>"}).items():
        scene.wait_for_fact(name, value)
    [[started]] = server.sql("SELECT started_at FROM information_schema.loads WHERE label = 'marked'")
    local = datetime.datetime.fromisoformat(started) + datetime.timedelta(hours=5.5)
    scene.wait_for_fact("Started", rf"{local:%Y-%m-%d %H:%M:%S} GMT\+5:30")
    assert browser.texts("#load mark") == [image, *(f"bad{number}" for number in range(49))]
    assert script in browser.texts("#load code")[0]
    scene.assert_no_markup()
    scene.assert_fits()
    browser.activate(".pager a", "Next")
    browser.wait_for_texts("#load mark", [f"bad{number}" for number in range(49, 60)])
    fetched = browser.evaluate("performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert fetched and all(url.startswith(scene.url) for url in fetched), fetched

    scene.write_file("pair/a.csv", rows(2))
    scene.write_file("pair/b.csv", rows(3))
    server.sql("INSERT INTO viewed WITH LABEL pair SELECT * FROM LOCAL('file_path' = 'pair/*.csv', 'format' = 'csv')")
    scene.visit("#load?database=d&label=pair")
    scene.wait_for_row("#load", r"pair/a\.csv", "2")
    scene.wait_for_row("#load", r"pair/b\.csv", "3")
    scene.visit("#load?id=0%20OR%20true")
    browser.wait_for("#load", "no such load")


def a_resend_is_no_failure(scene: Scene, browser: Browser, server: Server) -> None:
    server.sql(f"CREATE TABLE twice {COLUMNS}")
    statuses = [server.load("twice", rows(1), label="again")["Status"] for _ in range(2)]
    assert statuses == ["Success", "Label Already Exists"]
    scene.visit("#loads?search=d.twice")
    browser.wait_for_texts("#history td.state", ["resent", "finished"])
    assert browser.texts("#history .bad") == []
    browser.activate("#history a", "again")
    browser.wait_for("#load .notice", "nothing was loaded again. The first load is finished")
    assert browser.texts("#load .bad") == []
    browser.activate("#load a", "The first load")
    browser.wait_for("#load h2", "again finished")
    scene.visit("#loads?search=d.twice&state=FAILED")
    browser.wait_for("#history", "^No load matches.$")


def a_running_load_disturbs_nothing(scene: Scene, browser: Browser, server: Server) -> None:
    server.sql(f"CREATE TABLE live {COLUMNS}")
    server.load("live", rows(1), label="earlier")
    scene.visit("#loads?search=d.live")
    with server.open_load("live", label="open", max_filter_ratio="1") as send:

        def feed_until(what: str, is_done: Callable[[], bool]) -> None:
            """The server counts rows only once it has a batch of them."""
            browser.wait(what, lambda: send(rows(5000)) or is_done())

        def loaded() -> list[str]:
            return browser.texts("#history tr:has(progress) [data-heading=Loaded]")

        send("first\tx\n")
        feed_until("a count of rows", lambda: loaded() not in ([], ["0"]))
        browser.tab_to("#history a", "earlier")
        browser.evaluate("getSelection().selectAllChildren(document.activeElement)")
        counted = loaded()
        server.load("live", rows(1), label="later")
        browser.wait_for_texts(LABELS, ["open", "later", "earlier"])
        feed_until("a higher count", lambda: loaded() != counted)
        assert browser.texts("a:focus") == ["earlier"]
        assert browser.evaluate("getSelection().toString()") == "earlier"

        # The button goes down on a row, a new load arrives, and some refreshes later the button comes up.
        browser.evaluate("getSelection().removeAllRanges()")
        target = browser.evaluate(FOUND, "#history a", "later")
        browser.mouse({"type": "pointerMove", "origin": target, "x": 0, "y": 0}, {"type": "pointerDown", "button": 0})
        server.load("live", rows(1), label="latest")
        scene.wait_for_samples(3)
        browser.mouse({"type": "pointerUp", "button": 0}, {"type": "pointerMove", "x": 0, "y": 0})
        browser.wait_for("#load h2", "Load later")

        browser.call("/back")
        browser.activate("#history a", "open")
        browser.wait_for_texts("#load mark", ["first"])
        browser.evaluate("getSelection().selectAllChildren(document.querySelector('#load mark'))")
        send("second\tx\n")
        feed_until("the second rejected row", lambda: browser.texts("#load mark") == ["first", "second"])
        assert browser.evaluate("getSelection().toString()") == "first"
        send("third\tx\n")
    browser.wait_for("#load h2", "open finished")
    browser.wait_for_texts("#load mark", ["first", "second", "third"])

    # A row that leaves its list keeps the focus until the reader moves on.
    with server.open_load("live", label="brief") as send:
        send(rows(1))
        scene.visit("#loads?state=RUNNING")
        browser.tab_to("#history a", "brief")
    browser.wait_for_texts("#history .gone a:focus", ["brief"])
    browser.tab_to(SEARCH)
    browser.wait_for("#history", "^No load matches.$")


def a_user_sees_only_their_own(scene: Scene, browser: Browser, server: Server) -> None:
    server.sql(f"CREATE TABLE mine {COLUMNS}; CREATE TABLE theirs {COLUMNS}")
    server.sql("CREATE USER narrow; GRANT LOAD_PRIV ON d.mine TO narrow")
    scene.visit(user="narrow")
    browser.wait_for("#history", "^No loads yet")
    browser.wait_for("#rate", "^0$")
    server.load("theirs", rows(50_000))
    scene.wait_for_samples(2)
    browser.wait_for("#peak", "peak 0 in")
    server.load("mine", rows(50_000), label="own")
    browser.wait_for("#peak", "peak [1-9]")
    browser.wait_for("#rate", "^0$")
    browser.wait_for_texts(LABELS, ["own"])
    scene.go_to("Server")
    browser.wait_for_texts("#tables a", ["d.mine"])
    scene.go_to("Jobs")
    browser.wait_for("#job-list", "^No jobs")

    # A missing privilege does not end the login.
    scene.go_to("SQL")
    scene.run_sql("SELECT * FROM d.theirs")
    browser.wait_for("#sql-outcome .bad", "denied")
    assert browser.texts("#login") == []


def a_new_password_is_asked_for(scene: Scene, browser: Browser, server: Server) -> None:
    server.sql("CREATE USER changing IDENTIFIED BY 'old'; CREATE USER next")
    scene.visit("#sql", "changing", "old")
    browser.fill(SCRIPT, "SELECT 'draft'")
    draft = "document.querySelector('#sql textarea').value"
    server.sql("SET PASSWORD FOR changing = PASSWORD('sésame')")
    browser.wait_for("#refusal", "no longer accepts this login")
    assert browser.texts("main") == []
    # Longer than any poll's interval. A slow machine can only make this pass.
    browser.evaluate("(window.sent = 0, window.fetch = ((send) => (...all) => (sent++, send(...all)))(fetch), 0)")
    time.sleep(6)
    assert browser.evaluate("sent") == 0

    scene.log_in("changing", "old")
    browser.wait_for("#refusal", "Access denied")
    scene.log_in("changing", "sésame")
    browser.wait_for("#sql h2")
    assert browser.evaluate(draft) == "SELECT 'draft'"

    server.sql("DROP USER changing")
    browser.wait_for("#refusal", "no longer accepts this login")
    scene.log_in("next", "")
    browser.wait_for("#user", "next")
    assert browser.evaluate(draft) == ""


def a_hung_server_is_noticed(scene: Scene, browser: Browser, server: Server) -> None:
    scene.visit()
    os.kill(scene.arguments.server_pid, signal.SIGSTOP)
    try:
        browser.wait_for("#problem", r"has not answered since [\d :-]+ GMT\+5:30")
        browser.wait_for("#health", "^not live$")
        scene.assert_fits()
    finally:
        os.kill(scene.arguments.server_pid, signal.SIGCONT)
    browser.wait_for("#health", "^live$")


def a_bad_file_among_sixty_is_named(scene: Scene, browser: Browser, server: Server) -> None:
    for number in range(60):
        scene.write_file(f"inbox/{number:02}.csv", "oops\tx\n" if number == 37 else rows(2))
    pattern = scene.arguments.files / "inbox/*.csv"
    server.sql(f"CREATE TABLE filed {COLUMNS}")
    description = f"DATA INFILE ('file://{pattern}') INTO TABLE filed"
    server.sql(f"CREATE FILE LOAD inbox ({description}) WITH LOCAL () PROPERTIES ('poll_interval' = '1')")
    loaded = "SELECT count(*) FROM filed"
    wait_until(lambda: server.sql(loaded) == [[118]], lambda: f"the job has loaded {server.sql(loaded)}")
    scene.write_file("inbox/05.csv", rows(3))
    scene.visit()
    browser.wait_for("#attention", "d.inbox has 1 failed file")
    scene.go_to("Jobs")
    scene.wait_for_row("#jobs", r"d\.inbox running files .*37\.csv: too many .*oops.*05\.csv: Changed after")
    scene.assert_fits()

    browser.activate("#jobs a", "^d.inbox$")
    browser.wait_for_texts("#ledger td.state", ["failed", "changed"] + ["loaded"] * 48)
    scene.assert_fits()
    browser.fill("#ledger [name=search]", "/3")
    browser.choose("#ledger [name=state]", "Failed")
    browser.wait_for_texts("#ledger td.state", ["failed"])
    browser.activate("#ledger a", r"37\.csv")
    browser.wait_for_texts("#load mark", ["oops"])
    browser.activate("#load dd a", "^inbox$")
    browser.wait_for("#job h2", "d.inbox running")
    server.sql("STOP FILE LOAD FOR inbox")
    browser.wait_for("#job", "no such job")


def kafka_lag_is_shown(scene: Scene, browser: Browser, server: Server) -> None:
    scene.visit()
    browser.activate("#attention a", "d.feed is paused")
    browser.wait_for("#job .notice", "max_error_number")
    scene.wait_for_fact("Lag", "at least 2 messages")
    scene.wait_for_row("#job", "Partition 0", "none", "2")
    scene.assert_fits()
    scene.go_to("Jobs")
    scene.wait_for_row("#jobs", "d.feed", "paused", "Kafka", "at least 2 messages", ".*max_error_number")
    server.sql("ALTER ROUTINE LOAD FOR feed PROPERTIES ('max_error_number' = '9'); RESUME ROUTINE LOAD FOR feed")
    scene.wait_for_row("#jobs", "d.feed", "running", "Kafka", "0 messages$")
    server.sql("PAUSE ROUTINE LOAD FOR feed")
    scene.wait_for_row("#jobs", "d.feed", "paused", "Kafka", "at least 0 messages$")


def created_jobs_show_their_lag(scene: Scene, browser: Browser, server: Server) -> None:
    scene.write_file("stream/good.csv", rows(2))
    scene.write_file("stream/torn.csv", "oops\tx\n")
    files = "LOCAL('file_path' = 'stream/*.csv', 'format' = 'csv')"
    server.sql(f"""
        CREATE TABLE fed {COLUMNS};
        CREATE MATERIALIZED VIEW summary BUILD IMMEDIATE REFRESH ON MANUAL AS SELECT count(*) AS total FROM fed;
        CREATE JOB nightly ON SCHEDULE EVERY 1 DAY STARTS '2099-01-01 03:00:00' DO INSERT INTO fed VALUES (1, 'a')""")
    scene.visit("#jobs")
    scene.wait_for_row("#jobs", "nightly", "running", "scheduled", r"next run 2099-01-01 08:30:00 GMT\+5:30")
    scene.wait_for_row("#jobs", "d.summary", "running", "materialized view", "up to date")
    server.sql(
        f"CREATE JOB tail PROPERTIES ('max_interval' = '1') ON STREAMING DO INSERT INTO fed SELECT * FROM {files}"
    )
    scene.wait_for_row("#jobs", "tail", "running", "each new file", "no file waiting", r".*torn\.csv: .*oops")
    scene.wait_for_row("#jobs", "d.summary", "running", "materialized view", "behind its tables")
    scene.assert_fits()
    browser.activate("#jobs a", "^tail$")
    browser.wait_for_texts("#ledger td.state", ["failed", "loaded"])
    server.sql("DROP JOB WHERE jobName = 'tail'")
    scene.visit("#job?kind=view&database=d&name=summary")
    browser.activate("#job a", "Its loads")
    browser.activate("#history a", "^job_")
    browser.wait_for("#load h2", "finished")
    server.sql("DROP TABLE fed")
    with contextlib.suppress(AssertionError):
        server.sql("REFRESH MATERIALIZED VIEW summary COMPLETE")
    scene.go_to("Jobs")
    scene.wait_for_row("#jobs", "d.summary", "running", "materialized view", ".*fed")


def a_followed_database_shows_its_lag(scene: Scene, browser: Browser, server: Server) -> None:
    port, user, password = (os.environ[f"QS_POSTGRES_{part}"] for part in ("PORT", "USER", "PASSWORD"))
    login = {"host": "127.0.0.1", "port": port, "user": user, "password": password, "autocommit": True}
    database = f"followed_{secrets.token_hex(4)}"
    source = (
        f"'jdbc_url' = 'jdbc:postgresql://127.0.0.1:{port}/{database}', 'user' = '{user}', 'password' = '{password}'"
    )
    with psycopg.connect(dbname="postgres", **login) as administrator:
        administrator.execute(f"CREATE DATABASE {database}")
        try:
            with psycopg.connect(dbname=database, **login) as postgres:
                postgres.execute("CREATE TABLE followed (id int PRIMARY KEY, day date)")
                server.sql(f"CREATE JOB mirror ON STREAMING FROM POSTGRES ({source}) TO DATABASE d")
                scene.visit("#jobs")
                scene.wait_for_row("#jobs", "mirror", "running", "follows PostgreSQL", "caught up")
                postgres.execute("INSERT INTO followed VALUES (1, 'infinity')")
                scene.wait_for_row("#jobs", "mirror", "paused", "follows PostgreSQL", "unknown", ".*infinity")
                scene.assert_fits()
        finally:
            server.sql("DROP JOB IF EXISTS WHERE jobName = 'mirror'")
            administrator.execute(f"DROP DATABASE {database} (FORCE)")


def the_sql_box_runs_and_cancels(scene: Scene, browser: Browser, server: Server) -> None:
    scene.visit()
    scene.go_to("SQL")
    browser.choose("#sql select", "d")
    scene.run_sql(f"CREATE TABLE typed {COLUMNS};\nINSERT INTO typed VALUES (9007199254740993, '<b>x'), (2, NULL)")
    browser.wait_for("#sql-outcome", "2 rows affected")
    scene.run_sql("SELECT id AS `<i>`, name, repeat('wide ', 80) AS wide FROM typed ORDER BY 1 DESC")
    browser.wait_for("#sql-outcome", "^2 rows in")
    assert browser.texts("#sql :is(th, td):not(:last-child)") == [
        "<i>",
        "name",
        "9007199254740993",
        "<b>x",
        "2",
        "NULL",
    ]
    browser.tab_to("#sql .grid")
    scene.assert_no_markup()
    scene.assert_fits()
    scene.run_sql("SELECT * FROM numbers('number' = '1500')")
    browser.wait_for("#sql-outcome", "1,500 rows in .* The first 1,000 are shown")
    scene.run_sql("SELECT * FROM missing")
    browser.wait_for("#sql-outcome .bad", "missing")
    assert browser.texts("#sql table") == []

    scene.run_sql("SELECT sleep(3000)")
    sleeping = "SELECT count(*) FROM information_schema.processlist WHERE info LIKE 'SELECT sleep%'"
    browser.wait("the statement to start", lambda: server.sql(sleeping) == [[1]])
    browser.press(ESCAPE)
    browser.wait_for("#sql-outcome", "Cancelled")
    browser.wait("the statement to end", lambda: server.sql(sleeping) == [[0]])

    browser.activate("#sql-earlier button", "numbers")
    browser.activate("#sql button", "Run")
    browser.wait_for("#sql-outcome", "1,500 rows")


def a_dropped_file_is_previewed_and_loads_once(scene: Scene, browser: Browser, server: Server) -> None:
    server.sql(f"CREATE TABLE dropped {COLUMNS}; CREATE TABLE `<b>bold?` {COLUMNS}")
    stored, load = "SELECT * FROM dropped ORDER BY 1", "#upload [name=load]"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "dropped.東京 <i>'\nlabel: x.csv")
        path.write_text('name;id\n"Zoë; ""Z""";1\nb;two\nc;3\n')
        scene.visit()
        browser.drop(str(path))
        chosen = "document.querySelector('#upload [name=table]').selectedOptions[0]?.text"
        browser.wait("the table of the file's name", lambda: browser.evaluate(chosen) == "d.dropped")
        assert browser.texts(load) == []
        browser.activate("#upload button", "Preview")
        browser.wait_for("#upload-outcome", "The load would fail: too many filtered rows")
        assert browser.texts("#upload mark") == ["two"]
        assert browser.texts(load) == []

        browser.choose("[name=max_filter_ratio]", "Leave out any number")
        browser.activate("#upload button", "Preview")
        browser.wait_for("#upload-outcome", "2 rows would go into d.dropped, leaving out 1 bad row")
        assert browser.texts("#upload .grid td") == ["1", 'Zoë; "Z"', "3", "c"]
        scene.assert_fits()

        # Any change needs a new preview, and no option can make a preview load.
        browser.activate("#upload summary")
        browser.fill("[name=more]", "Dry_Run: false")
        assert browser.texts(load) == []
        browser.activate("#upload button", "Preview")
        browser.wait_for("#upload-outcome", "The page sets Dry_Run itself")
        browser.fill("[name=more]", "where: name != '東京'")
        browser.activate("#upload button", "Preview")
        browser.tab_to(load, "Load 2 rows")
        assert server.sql(stored) == []

        # The first attempt commits, but its reply is lost.
        browser.evaluate("""void (XMLHttpRequest.prototype.send = ((send) => function (body) {
            XMLHttpRequest.prototype.send = send;
            this.onload = this.onerror;
            send.call(this, body);
        })(XMLHttpRequest.prototype.send))""")
        browser.press(ENTER)
        browser.wait_for("#upload-outcome", "may or may not have committed")
        browser.press(ENTER)
        browser.activate("#upload-outcome a", "has been loaded already")
        scene.wait_for_fact("Comment", "dropped.東京 <i>' label: x.csv")
        scene.assert_no_markup()

        # Nor does it go in again from a new tab, under another name.
        copy = path.rename(Path(folder, "dropped.txt"))
        scene.visit()
        browser.drop(str(copy))
        browser.wait("the table of the file's name", lambda: browser.evaluate(chosen) == "d.dropped")
        browser.activate("#upload button", "Preview")
        browser.wait_for("#upload-outcome", "has been loaded already")
        assert browser.texts(load) == []
        assert server.sql(stored) == [[1, 'Zoë; "Z"'], [3, "c"]]

        # WebDriver stands in for the system's dialog.
        packed = Path(folder, "other.json.gz")
        packed.write_bytes(gzip.compress(b'[{"id": 7, "name": "g"}]'))
        browser.tab_to("[name=file]")
        [field] = browser.evaluate("document.activeElement").values()
        browser.call(f"/element/{field}/value", text=str(packed))
        browser.wait("the format", lambda: browser.evaluate("document.querySelector('[name=format]').value") == "json")
        browser.choose("#upload [name=table]", "d.<b>bold?")
        browser.activate("#upload button", "Preview")
        browser.tab_to(load, "Load 1 row")
        browser.press(ENTER * 2)
        browser.wait_for("#upload-outcome", r"Loaded 1 row into d\.<b>bold\?")
        assert server.sql("SELECT * FROM `<b>bold?`") == [[7, "g"]]
        scene.assert_no_markup()


def a_dead_backend_is_noticed(scene: Scene, browser: Browser, server: Server) -> None:
    backend = scene.arguments.backend
    server.sql(f"ALTER SYSTEM ADD BACKEND '{backend}'")
    scene.visit("#server")
    scene.wait_for_row("#backends", backend, "alive")
    os.kill(scene.arguments.backend_pid, signal.SIGKILL)
    scene.go_to("Loads")
    browser.activate("#attention a", f"backend {backend} is down")
    scene.wait_for_row("#backends", backend, "down", r".*GMT\+5:30", r"\w+")
    scene.assert_fits()


SCENARIOS: list[Callable[[Scene, Browser, Server], None]] = [
    kafka_lag_is_shown,
    a_failure_is_found_among_later_loads,
    a_load_has_a_view_of_its_own,
    a_resend_is_no_failure,
    a_running_load_disturbs_nothing,
    a_user_sees_only_their_own,
    a_new_password_is_asked_for,
    a_bad_file_among_sixty_is_named,
    created_jobs_show_their_lag,
    a_followed_database_shows_its_lag,
    the_sql_box_runs_and_cancels,
    a_dropped_file_is_previewed_and_loads_once,
    a_hung_server_is_noticed,
]


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("--port", "--width", "--server-pid", "--backend-pid"):
        parser.add_argument(name, type=int)
    parser.add_argument("--files", type=Path)
    parser.add_argument("--backend")
    arguments = parser.parse_args()
    server = Server(arguments.port)
    with chromium() as browser:
        browser.resize(arguments.width, 800)
        browser.devtools("Emulation.setTimezoneOverride", timezoneId=ZONE)
        for scenario in [a_dead_backend_is_noticed] if arguments.backend else SCENARIOS:
            scenario(Scene(browser, server, arguments), browser, server)
            errors = browser.script_errors()
            assert errors == [], f"{scenario.__name__}: {errors}"


if __name__ == "__main__":
    main()
