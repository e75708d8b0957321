"""The console, in headless Chromium. With CALVE_SCREENSHOTS, pictures of its pages are saved in that folder."""

import contextlib
import csv
import http.client
import os
import re
import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest
from playwright.sync_api import expect, sync_playwright

import calve
from harness.process import find
from harness.waiting import until

SCREENSHOTS = os.environ.get("CALVE_SCREENSHOTS")
ENDLESS = "SELECT max(a.value + b.value) FROM range(3000000) a, range(3000000) b"

expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def browser():
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    # Every name but this one fails, so that the browser reaches nothing else.
    names = "--host-resolver-rules=MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find("chromium"), args=[*quiet, names, "--no-proxy-server"])


@pytest.fixture
def page(browser):
    """It fails a test in which a script fails, or asks another host for anything."""
    faults = []
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        context.set_default_timeout(90_000)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("request", lambda it: re.match(r"http://(127\.0\.0\.1|rebound\.test):", it.url) or faults.append(it))
        yield page
    assert faults == []


@pytest.fixture
def console(page, server, con):
    page.goto(server.http)
    run(page, f"USE {con.adbc_current_catalog}")
    expect(page.get_by_text(f"in {con.adbc_current_catalog}.public")).to_be_visible()
    return page


def run(page, sql, keys="Control+Enter"):
    page.get_by_role("link", name="SQL", exact=True).click()
    expect(page.get_by_role("button", name="Run", exact=True)).to_be_enabled()
    page.get_by_label("SQL", exact=True).fill(sql)
    page.keyboard.press(keys)


def cells(page):
    return page.get_by_label("Rows", exact=True).locator("tbody td")


def sign_in(page, user, password):
    page.get_by_label("User").fill(user)
    page.get_by_label("Password or token").fill(password)
    page.keyboard.press("Enter")


def picture(page, name):
    if SCREENSHOTS:
        for scheme in ("dark", "light"):
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=Path(SCREENSHOTS) / f"{name}-{scheme}.png")


def test_a_user_signs_in_loads_a_file_queries_it_and_opens_its_history(page, guarded, tmp_path):
    page.goto(guarded.http)
    sign_in(page, "admin", "wrong")
    expect(page.get_by_role("alert")).to_contain_text("password")
    picture(page, "sign-in")
    sign_in(page, "admin", guarded.password)
    page.get_by_role("link", name="Load a file", exact=True).click()
    (tmp_path / "Taxi Trips.csv").write_text("city;fare;day\nOslo;10.5;2026-01-01\nLima;4;2026-01-02\n")
    page.locator("input[type=file]").set_input_files(tmp_path / "Taxi Trips.csv")
    expect(page.get_by_role("cell")).to_have_text(["city", "STRING", "fare", "DOUBLE", "day", "DATE"])
    picture(page, "load")
    page.get_by_role("button", name="Create the table").click()
    expect(page.get_by_role("status")).to_contain_text("Loaded 2 rows")
    page.get_by_role("button", name="Query it").click()
    expect(page.get_by_label("SQL", exact=True)).to_be_focused()
    page.keyboard.press("Control+Enter")
    expect(cells(page)).to_have_text(["Oslo", "10.5", "2026-01-01", "Lima", "4.0", "2026-01-02"])
    page.get_by_label("Catalog", exact=True).get_by_role("link", name="taxi_trips").click()
    page.get_by_role("link", name="history").click()
    expect(page.locator(".timeline li")).to_have_text(re.compile(r"append\+2 rows, 1 new file branch main\d+"))
    page.get_by_role("link", name="Workers and jobs").click()
    expect(page.get_by_role("row").filter(has_text="taxi_trips")).to_contain_text("succeeded")
    picture(page, "work")
    page.reload()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Password or token")).to_be_visible()


def test_a_load_replaces_rows_or_fails_with_its_cause(console, con, tmp_path):
    con.execute("CREATE TABLE t AS SELECT 1 AS n")
    (tmp_path / "bad.csv").write_text("n\n5\nsix\n")
    pyarrow.parquet.write_table(pa.table({"n": [7, 8]}), tmp_path / "good.parquet")
    console.evaluate("hash => location.hash = hash", f"#/load/{con.adbc_current_catalog}/public/t")
    for name, outcome, rows in [
        ("bad.csv", "Nothing was loaded.*six", [(1,)]),
        ("good.parquet", "Loaded", [(7,), (8,)]),
    ]:
        console.locator("input[type=file]").set_input_files(tmp_path / name)
        console.get_by_label("Its rows").select_option("overwrite")
        console.get_by_role("button", name="Replace all rows of t").click()
        expect(console.locator(".page")).to_contain_text(re.compile(outcome))
        assert con.execute("SELECT n FROM t ORDER BY n").fetchall() == rows


def test_a_load_is_made_once_and_only_as_its_button_says(console, con):
    con.execute("CREATE TABLE t AS SELECT 1 AS n")
    con.execute("CREATE TABLE u AS SELECT 1 AS n")
    console.get_by_role("link", name="Load a file", exact=True).click()
    console.locator("input[type=file]").set_input_files({"name": "t.csv", "mimeType": "", "buffer": b"n\n2\n"})
    console.get_by_label("Its rows").select_option("overwrite")
    console.get_by_text("How the file is read").click()
    console.get_by_label("Text for null").fill("2")
    console.keyboard.press("Enter")
    expect(console.get_by_role("cell")).to_have_text(["n", "STRING"])
    console.get_by_label("Text for null").fill("")

    console.get_by_label("Table", exact=True).fill("late")
    expect(console.get_by_role("cell")).to_have_text(["n", "BIGINT"])
    con.execute("CREATE TABLE late AS SELECT 1 AS n")
    console.get_by_role("button", name="Create the table").click()
    expect(console.get_by_role("alert")).to_contain_text("already exists")
    console.get_by_role("button", name="Try again").click()

    console.get_by_label("Table", exact=True).fill("u")
    console.route("**/console/load?*", lambda route: (route.fetch(post_data=b"n\n2\n"), route.abort()), times=1)
    for outcome in ("did not answer", "Loaded 1 row"):
        console.get_by_role("button", name="Add to u").click()
        expect(console.locator(".page")).to_contain_text(outcome)
    sums = [con.execute(f"SELECT sum(n) FROM {name}").fetchall() for name in ("t", "late", "u")]
    assert sums == [[(1,)], [(1,)], [(3,)]]


def drop(page, target, *files):
    make = """files => files.reduce((all, [name, text]) => (all.items.add(new File([text], name)), all),
        new DataTransfer())"""
    target.dispatch_event("drop", {"dataTransfer": page.evaluate_handle(make, files)})


def test_a_dropped_file_is_loaded_as_its_errors_advise(console, con):
    drop(console, console.get_by_label("SQL", exact=True), ["a.csv", "n"], ["b.csv", "n"])
    expect(console.get_by_role("alert")).to_contain_text("2 files")
    drop(console, console.locator("header"), ["sales.txt", "Sales\n\ncity;fare\nOslo;1.031,5\nLima;4,25\n"])
    expect(console.get_by_role("alert")).to_contain_text("--format")
    console.get_by_label("--format").select_option("CSV")
    expect(console.get_by_role("alert")).to_contain_text("--skip-rows 2")
    picture(console, "advice")
    console.get_by_label("--skip-rows").fill("2")
    console.keyboard.press("Enter")
    console.get_by_label("Decimals").select_option("true")
    expect(console.get_by_role("cell")).to_have_text(["city", "STRING", "fare", "DOUBLE"])
    console.get_by_role("button", name="Create the table").click()
    expect(console.get_by_role("button", name="Query it")).to_be_focused()
    assert con.execute("FROM sales ORDER BY 1").fetchall() == [("Lima", 4.25), ("Oslo", 1031.5)]

    drop(console, console.locator("header"), ["sales.csv", "City,tip\nPune,1\n"])
    expect(console.locator(".page")).to_contain_text(re.compile(r"Not in the table: tip\..*defaults: fare\."))
    run(console, "SELECT 1")
    expect(console.get_by_label("SQL", exact=True)).to_have_text("SELECT 1")
    console.get_by_role("link", name="Load a file", exact=True).click()
    expect(console.locator(".drop")).to_contain_text("sales.csv")


def test_a_line_over_time_is_in_order_and_to_scale(console):
    days = "('2026-01-11', 3), ('2026-01-01', 1), (NULL, 9), ('2026-01-02', 2)"
    run(console, f"SELECT d::DATE AS day, n FROM (VALUES {days}) v(d, n)")
    console.get_by_role("button", name="Chart").click()
    expect(console.locator(".chart")).to_contain_text("Left out as NULL, NaN or infinite: 1 row.")
    path = console.locator(".plot path").get_attribute("d")
    (x1, y1), (x2, y2), (x3, y3) = (map(float, it) for it in re.findall(r"[ML]([\d.]+) ([\d.]+)", path))
    assert (x3 - x1) / (x2 - x1) == pytest.approx(10)
    assert y1 > y2 > y3


def test_a_failing_pipeline_shows_its_errors(console, con, server, tmp_path):
    (tmp_path / "bad.csv").write_text("seven\n")
    con.execute("CREATE TABLE t (n INT)")
    con.execute(f"CREATE STAGE inbox URL = '{tmp_path.as_uri()}/'")
    con.execute("CREATE PIPE feed AS COPY INTO t FROM @inbox")
    con.execute("ALTER PIPE feed REFRESH")
    con.execute("CREATE TASK keep SCHEDULE = '1 hour' AS INSERT INTO t SELECT 'eight'::INT")
    con.execute("ALTER TASK keep RESUME")
    with contextlib.suppress(calve.Error):
        con.execute("EXECUTE TASK keep")
    errors = "SELECT count(error_message) FROM information_schema.task_history"
    until("the task to fail", lambda: con.execute(errors).fetchall() == [(1,)])
    console.get_by_role("link", name="Pipelines").click()
    expect(console.locator(".graph .failed")).to_have_text([re.compile("feed"), re.compile("failing.*keep.*ran")])
    expect(console.locator(".listing tbody tr")).to_have_text([re.compile("seven"), re.compile("eight")])
    picture(console, "failing")
    con.execute("DROP TASK keep")


def test_the_statement_that_runs_is_the_one_that_was_meant(console, con):
    con.execute("CREATE TABLE t AS SELECT 1 AS n")
    console.get_by_label("SQL", exact=True).fill("DELETE FROM t;\n-- all of them\nFROM t;")
    console.keyboard.press("ArrowUp")
    console.keyboard.press("Control+Enter")
    expect(cells(console)).to_have_text(["1"])

    run(console, "SET BRANCH = 'dev';\n")
    expect(console.get_by_text("branch dev")).to_be_visible()
    run(console, "BEGIN")
    expect(console.get_by_text("transaction open")).to_be_visible()
    # As a duplicate of the tab would.
    console.evaluate("""fetch("console/sql", { method: "POST", body: "ROLLBACK",
        headers: { "x-calve-console": "1", authorization: sessionStorage["calve.editing"] } })""")
    run(console, "DELETE FROM t")
    expect(console.get_by_role("alert")).to_contain_text("nothing was run")
    assert con.execute("FROM t").fetchall() == [(1,)]


def test_grants_hold_and_a_disabled_user_is_signed_out(page, guarded):
    with guarded.session("seen") as admin:
        admin.run("""
            CREATE TABLE shown AS SELECT 1 AS n;
            CREATE TABLE hidden AS SELECT 2 AS n;
            CREATE USER viewer PASSWORD = 'pä:ss';
            GRANT USAGE ON DATABASE seen TO USER viewer;
            GRANT USAGE ON SCHEMA public TO USER viewer;
            GRANT SELECT ON TABLE shown TO USER viewer;
        """)
        page.goto(f"{guarded.http}/#/table/seen/public/shown")
        sign_in(page, "viewer", "pä:ss")
        expect(page.get_by_label("Catalog", exact=True).get_by_role("link")).to_have_text(["shown"])
        run(page, "FROM seen.public.hidden")
        expect(page.get_by_role("alert")).to_contain_text("denied")
        page.get_by_role("link", name="Load a file", exact=True).click()
        page.locator("input[type=file]").set_input_files({"name": "a.csv", "mimeType": "", "buffer": b"n\n1\n"})
        expect(page.locator(".page").get_by_role("alert")).to_contain_text("denied")
        run(page, "SELECT 1", keys="End")
        admin.query("ALTER USER viewer SET DISABLED = TRUE")
        page.keyboard.press("Control+Enter")
        expect(page.get_by_label("Password or token")).to_be_visible()


@pytest.mark.parametrize("where", ["editor", "queries"])
def test_a_query_is_cancelled(console, con, where):
    sql = f"{ENDLESS} -- {uuid.uuid4()}"

    def is_running():
        return any(row[-1] == sql for row in con.execute("SHOW QUERIES").fetchall())

    run(console, sql)
    until("it to run", is_running)
    if where == "queries":
        console.get_by_role("link", name="Queries").click()
        console.get_by_role("row").filter(has_text=sql).get_by_role("button", name="Cancel").click()
        console.get_by_role("link", name="SQL", exact=True).click()
    else:
        console.get_by_role("button", name="Cancel").click()
    expect(console.get_by_role("alert")).to_contain_text(re.compile("cancelled", re.IGNORECASE))
    until("it to stop", lambda: not is_running())


def test_the_console_s_mark_hides_only_lookups(console, con):
    name = f"t{uuid.uuid4().hex}"
    for sql in (f"CREATE TABLE {name} AS SELECT 1 AS n", f"DESCRIBE {name}", f"SELECT n FROM {name}"):
        con.execute(f"{sql} /* console */").fetchall()
    console.get_by_role("link", name="Queries").click()
    listed = console.locator(".page").get_by_role("link").filter(has_text=name)
    expect(listed).to_have_text([re.compile("^SELECT"), re.compile("^CREATE")])


def test_names_and_values_stay_text_in_the_page_and_in_a_download(console, con, tmp_path):
    name, values = '<img src=x onerror="throw 1">/\'%', ["<script>throw 2</script>", "=1+1", " @x", 'a,"b"\n', None]
    con.write(calve.quote(name), pa.table({"=<b>": values, "n": [-1, 2**63 - 1, 0, 1, 2]}))
    run(console, f"FROM {calve.quote(name)}")
    expect(cells(console).first).to_have_text(values[0])
    with console.expect_download() as download:
        console.get_by_role("button", name="Download CSV").click()
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file)) == [
            ["'=<b>", "n"],
            [values[0], "-1"],
            ["'=1+1", str(2**63 - 1)],
            ["' @x", "0"],
            [values[3], "1"],
            ["", "2"],
        ]
    tree = console.get_by_label("Catalog", exact=True)
    tree.get_by_role("button", name="Refresh the catalog").click()
    tree.get_by_role("link", name=name).click()
    expect(console.get_by_role("heading", level=1)).to_have_text(name)
    for tab, text in {"columns": "=<b>", "history": "+5 rows", "files": "Up to", "health": "Manifests"}.items():
        console.get_by_role("link", name=tab, exact=True).click()
        expect(console.locator(".page")).to_contain_text(text)
    assert console.locator("body img, body script, body b").count() == 0


def test_the_editor_completes_marks_an_error_and_remembers(console, con):
    con.execute('CREATE TABLE orders AS SELECT 1 AS "Unit Price"')
    console.get_by_role("button", name="Refresh the catalog").click()
    editor = console.get_by_label("SQL", exact=True)
    editor.fill("")
    for typed, offered in [("SELECT 1 FROM ord", "orders"), (" o WHERE o.un", "Unit Price")]:
        editor.press_sequentially(typed)
        expect(console.get_by_role("option", selected=True)).to_contain_text(offered)
        # A key that comes at once is not taken for a choice.
        console.wait_for_timeout(200)
        console.keyboard.press("Tab")
    expect(editor).to_have_text('SELECT 1 FROM orders o WHERE o."Unit Price"')

    run(console, "BEGIN; DELETE FROM orders; SELECT '😀' FROM ordrs; COMMIT", "Control+Shift+Enter")
    expect(console.get_by_role("alert")).to_contain_text(["Stopped after statement 3 of 4", "did you mean orders?"])
    expect(console.locator(".cm-lintRange-error")).to_have_text("ordrs")
    expect(console.get_by_text("transaction open")).to_be_visible()
    picture(console, "error")
    run(console, "ROLLBACK")
    expect(console.get_by_text("transaction open")).to_be_hidden()
    assert con.execute("FROM orders").fetchall() == [(1,)]
    run(console, "ALTER USER nobody SET PASSWORD = 'hunter2'")
    expect(console.get_by_role("alert")).to_contain_text("nobody")
    console.get_by_role("button", name="History").click()
    expect(console.locator(".listing button").first).to_have_text("ROLLBACK")
    assert "hunter2" not in console.evaluate("JSON.stringify([localStorage, sessionStorage])")


def test_a_result_that_breaks_off_shows_no_rows(console):
    run(console, "SELECT 1 / (value - 60000) FROM range(70000)")
    expect(console.get_by_role("alert")).to_have_text("division by zero")
    expect(cells(console)).to_have_count(0)


def test_a_million_rows_are_paged(console):
    run(console, "SELECT value FROM range(1000000)")
    expect(console.get_by_role("status")).to_contain_text(re.compile(r"1,000,000 rows · \d"))
    console.get_by_role("button", name="Last page").click()
    expect(cells(console)).to_have_text([str(n) for n in range(999_900, 1_000_000)])


def test_a_table_a_plan_and_a_pipeline_are_drawn(console, con, server):
    with server.session(con.adbc_current_catalog) as db:
        db.run("""
            CREATE TABLE trips (id BIGINT NOT NULL, day DATE, city STRING, fare DECIMAL(8,2)) PARTITION BY (city);
            CREATE TABLE cities AS FROM (VALUES ('Oslo', 'NO'), ('Lima', 'PE'), ('Pune', 'IN')) v(city, country);
            INSERT INTO trips SELECT value, DATE '2026-01-01' + value % 14, ['Oslo', 'Lima', 'Pune'][value % 3 + 1],
                5 + value * value % 23 FROM range(3000);
            ALTER TABLE trips CREATE TAG loaded;
            ALTER TABLE trips CREATE BRANCH audit;
            SET BRANCH = 'audit';
            DELETE FROM trips WHERE id < 10;
            UNSET BRANCH;
            UPDATE trips SET fare = 0 WHERE id = 11;
            CREATE STAGE inbox;
            CREATE PIPE feed AS COPY INTO trips FROM @inbox;
            CREATE STREAM news ON TABLE trips;
            CREATE TABLE log (id BIGINT);
            CREATE TASK keep SCHEDULE = '5 minutes' AS INSERT INTO log SELECT id FROM news;
            CREATE DYNAMIC TABLE fares TARGET_LAG = '1 hour' AS FROM trips JOIN cities USING (city);
        """)
    sql = "SELECT day, count(*) AS trips, sum(fare) AS fares\nFROM trips JOIN cities USING (city)\n"
    sql += "WHERE trips.city = 'Oslo'\nGROUP BY day ORDER BY day"
    run(console, sql)
    expect(cells(console)).to_have_count(42)
    picture(console, "sql")
    console.get_by_role("button", name="Chart").click()
    console.get_by_label("Draw").select_option("bars")
    expect(console.locator(".plot rect")).to_have_count(14)
    picture(console, "chart")

    console.evaluate("hash => location.hash = hash", f"#/table/{db.database}/public/trips")
    # The tree was listed before another client made this table.
    expect(console.get_by_label("Catalog", exact=True).locator("[aria-current=page]")).to_have_text("trips")
    for tab, text in {
        "columns": "BIGINT NOT NULL",
        "partitions": '{"city":"Oslo"}1,000',
        "history": "tag loaded",
        "files": "Up to",
        "health": "Delete files1",
        "grants": "OWNERSHIPuser admin",
        "connect": f"ENDPOINT '{server.http}'",
    }.items():
        console.get_by_role("link", name=tab, exact=True).click()
        expect(console.locator(".page")).to_contain_text(text)
        picture(console, tab)

    console.get_by_role("link", name="Queries").click()
    expect(console.get_by_role("link", name="SELECT day, count")).to_be_visible()
    picture(console, "queries")
    console.get_by_role("link", name="SELECT day, count").click()
    expect(console.locator(".stage p").filter(has_text="public.trips")).to_have_text(
        re.compile("1,000 rows.*1 file kept, 3 pruned")
    )
    picture(console, "plan")

    console.evaluate("hash => location.hash = hash", f"#/pipelines/{db.database}")
    nodes = console.locator(".graph section")
    expect(nodes.filter(has_text="dynamic table")).to_contain_text(re.compile(r"target: 1 hour[\d.]+ \w+ behind"))
    fed = [
        " ".join(sorted(text.split("From ")[1].split(", "))) for text in nodes.all_text_contents() if "From " in text
    ]
    assert sorted(fed) == ["cities trips", "feed", "inbox", "keep", "news", "trips"]
    picture(console, "pipelines")
    con.execute(f"DROP DATABASE {db.database} CASCADE")


def test_another_site_cannot_use_an_open_server(page, server, guarded, con):
    sql = f"CREATE TABLE {con.adbc_current_catalog}.public.planted (n INT)"
    attempts = """async ([http, sql]) => {
        const post = (route, more) => fetch(`${http}/${route}`, { method: "POST", ...more }).catch(() => null);
        await post("console/sql", { body: sql, mode: "no-cors" });
        await post("console/sql", { body: sql, headers: { "x-calve-console": "1" } });
        await post(`v1/${sql.split(/[ .]/)[2]}/namespaces`, { body: '{"namespace": ["planted"]}', mode: "no-cors" });
    }"""
    # A page on another port, and one whose name has been made to lead to the server.
    rebound = server.http.replace("127.0.0.1", "rebound.test")
    for site, target in [(guarded.http, server.http), (rebound, rebound)]:
        page.goto(f"{site}/healthz")
        page.evaluate(attempts, [target, sql])
    assert con.execute("SHOW TABLES").fetchall() == []
    assert [row[0] for row in con.execute("SHOW SCHEMAS").fetchall()] == ["public"]
    assert page.goto(rebound).status == 403

    page.goto(f"{server.http}/healthz")
    page.evaluate(attempts, [server.http, sql])
    assert (len(con.execute("SHOW TABLES").fetchall()), len(con.execute("SHOW SCHEMAS").fetchall())) == (1, 2)


@pytest.mark.parametrize("route", ["session", "close", "split", "sql", "running", "preview", "load", "job", "jobs"])
def test_every_call_needs_credentials(guarded, route):
    connection = http.client.HTTPConnection(guarded.http.removeprefix("http://"))
    connection.request("POST", f"/console/{route}", headers={"x-calve-console": "1"})
    assert connection.getresponse().status == 401
