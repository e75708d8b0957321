"""`calve sql` in a terminal, which pyte emulates."""

import contextlib
import re
import subprocess
import time

import pexpect
import pyte
import pytest

import harness.calve
from harness.process import environment

COLUMNS = 72
TABLES = """
CREATE TABLE orders AS SELECT 1 AS order_id, 'Ann' AS customer, 2.5 AS "Unit Price";
CREATE SCHEMA sales; CREATE TABLE sales.returns (order_id INT, reason STRING); CREATE VIEW top_orders AS FROM orders
"""


class Terminal:
    def __init__(self, *args, **variables):
        env = {name: value for name, value in environment(variables).items() if name != "NO_COLOR"} | variables
        command = str(harness.calve.binary())
        self.child = pexpect.spawn(command, list(args), env=env | {"TERM": "xterm"}, dimensions=(40, COLUMNS))
        self.screen = pyte.Screen(COLUMNS, 40)
        # The editor asks where the cursor is.
        self.screen.write_process_input = self.child.send
        self.stream = pyte.ByteStream(self.screen)

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def shows(self, pattern):
        deadline = time.monotonic() + 120
        while not (found := re.search(pattern, self.text)):
            assert time.monotonic() < deadline, self.text
            with contextlib.suppress(pexpect.TIMEOUT):
                try:
                    self.stream.feed(self.child.read_nonblocking(65536, 0.1))
                except pexpect.EOF:
                    pytest.fail(f"no {pattern} in\n{self.text}")
        return found

    def types(self, keys, then):
        self.child.send(keys)
        return self.shows(then)

    def clears(self):
        self.types("\x03", r"calve>\Z")
        self.types("\x0c", r"\Acalve>\Z")

    def runs(self, sql):
        """What a statement prints."""
        self.clears()
        return self.types(f"{sql}\r", r"(?s);\n(.*?)\n*calve>\Z")[1]


@pytest.fixture(scope="module", params=["embedded", "remote"])
def target(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("terminal")
    harness.calve.cli("sql", "--warehouse", folder / "w", TABLES)
    if request.param == "embedded":
        yield f"--warehouse={folder / 'w'}"
    else:
        with harness.calve.server("serve", "--warehouse", folder / "w", log=folder / "log") as server:
            yield f"--url={server.url}"


@pytest.fixture
def shell(target, tmp_path):
    terminal = Terminal("sql", target, CALVE_HISTORY=str(tmp_path / "history"))
    with terminal.child:
        terminal.shows("calve>")
        yield terminal


def test_tab_completes_keywords_tables_and_columns(shell):
    shell.types("SEL\t", r"SELECT\Z")
    shell.types("* from sa\t", r"SELECT \* from sales\Z")
    shell.types(".\t", r"sales\.returns\Z")
    shell.types(" r, orders o wher\t", r"where\Z")
    shell.types("r.re\t", r"r\.reason\Z")
    shell.clears()
    shell.types("SELECT * FROM top\t", r"top_orders\Z")
    shell.types(" WHERE un\t", r'"Unit Price" +unbounded')
    shell.types("\r", r'WHERE "Unit Price"\Z')
    shell.types(" > 1;\r", r"(?s)Ann.*1 row")
    shell.clears()
    shell.types("SELECT cu FROM orders;" + "\x02" * 13 + "\t", r"SELECT cu FROM orders;\ncustomer +current")
    shell.clears()
    shell.types("SELECT 1 AS zz\t", "NO RECORDS")
    shell.types(" ;\r", "1 row")
    shell.runs("CREATE TEMPORARY TABLE zebra (n INT);")
    shell.types("DESCRIBE z\t", r"DESCRIBE zebra\Z")


def test_a_statement_is_coloured_as_it_is_typed(shell):
    shell.types("select name, 12, 'from", "'from")
    line = shell.screen.buffer[shell.screen.cursor.y]
    colours = [line[len("calve> ") + column].fg for column in (0, 7, 13, 18)]
    assert colours == ["blue", "default", "magenta", "green"]


def test_an_error_points_at_its_place_and_suggests_the_near_name(shell):
    for sql, meant, line, word in [
        ("SELECT ordrs.order_id\rFROM ordrs;", "orders", "  2 | FROM ordrs", "ordrs"),
        ("SELECT * FROM returns;", "sales.returns", "  1 | SELECT * FROM returns", "returns"),
        ("SELECT '漢', custmer FROM orders;", "orders.customer", "  1 | SELECT '漢', custmer FROM orders", "custmer"),
        ("UPDATE orders SET custome = 'B';", "customer", "  1 | UPDATE orders SET custome = 'B'", "custome"),
        ("SELECT 1 FROM orders WHER order_id = 1;", "WHERE", "  1 | SELECT 1 FROM orders WHER order_id = 1", "WHER"),
    ]:
        *message, shown, marks = shell.runs(sql).splitlines()
        assert re.search(f"(?i:didyoumean)'?{meant}'?[?]", "".join(message).replace(" ", "")), message
        assert shown == line
        assert marks == " " * (line.rindex(word) + line.count("漢")) + "^" * len(word)
    assert shell.runs("FROM ordrs; SELECT 1; COMMIT;").endswith("the 2 statements after it were not run")
    assert "SHOW TABLES" in shell.runs(".tables;")
    assert "hunter2" not in shell.runs("CREATE USER ann PASSWORD = 'hunter2' DISABLD = TRUE;")


def test_wide_results_fit_the_window_and_lose_nothing(shell):
    wrapped = shell.runs("SELECT 1 AS n, repeat('word ', 30) AS text;").splitlines()[:-1]
    assert ({line[-1] for line in wrapped}, "".join(wrapped).count("word")) == ({"┐", "│", "┤", "┘"}, 30)
    stacked = shell.runs(f"SELECT {', '.join(f'{n}000000 AS c{n}' for n in range(1, 10))};")
    assert re.findall(r"(?m)^c(\d) │ (\d+)$", stacked) == [(str(n), f"{n}000000") for n in range(1, 10)]


def test_a_long_statement_shows_its_progress_until_it_ends(shell):
    shell.runs("CREATE TEMPORARY TABLE t AS SELECT value AS n FROM generate_series(1, 300000);")
    endless = "SELECT max(a.n + b.n) FROM t a, t b;\r"
    shell.types(endless, r"\d+% read .* of [\d.]+ .iB, \d+s")
    shell.types("\x03", r"cancelled\ncalve>\Z")
    shell.runs("SET STATEMENT_TIMEOUT_IN_SECONDS = 2;")
    assert shell.runs(endless.strip()).startswith("error: the statement reached its timeout")


def test_a_pipe_gets_an_error_without_the_statement(target):
    done = harness.calve.cli("sql", target, "FROM ordrs", check=False)
    assert done.stderr == "error: table main.public.ordrs does not exist; did you mean orders?\n"


def test_no_name_is_suggested_to_a_user_who_may_not_see_it(guarded):
    with guarded.session("hints") as admin:
        admin.run("""
            CREATE TABLE salaries (n INT);
            CREATE TABLE stores (n INT);
            CREATE USER hinted PASSWORD = 'x';
            GRANT USAGE ON DATABASE hints TO USER hinted;
            GRANT USAGE ON SCHEMA public TO USER hinted;
            GRANT SELECT ON TABLE stores TO USER hinted;
        """)
    ask = ("sql", "--url", guarded.url, "--user", "hinted")
    errors = [
        harness.calve.cli(*ask, f"FROM hints.public.{name}", check=False, env={"CALVE_PASSWORD": "x"}).stderr
        for name in ("salaris", "storse")
    ]
    assert [error.partition("does not exist")[2] for error in errors] == ["\n", "; did you mean stores?\n"]


def test_bash_completes_commands_and_flags():
    script = harness.calve.cli("completions", "bash").stdout
    ask = 'COMP_WORDS=(calve ingest --cr); COMP_CWORD=2; _calve calve --cr ingest; echo "${COMPREPLY[@]}"'
    assert subprocess.run(["bash"], input=f"{script}\n{ask}", capture_output=True, text=True).stdout == "--create\n"
