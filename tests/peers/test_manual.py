"""The manual, run as it is written: its SQL examples, its two walks, and its links.

Every `sql` block is run, unless `manual.EXEMPT` lists it. `manual.SET_UP` makes the tables that a block needs.
"""

import os
import re
import subprocess
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import duckdb
import manual
import pytest
from pyiceberg.catalog.rest import RestCatalog

from harness import calve
from harness.process import environment
from harness.waiting import until
from lakes import refused

ROOT = Path(__file__).parents[2]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
# What would make the server reach beyond the test.
OUTSIDE = re.compile(r"\b(?!file:)\w+://|\bGLUE|\barn:", re.IGNORECASE)


def blocks(page, language):
    return [text for its, text in FENCE.findall(PAGES[page].read_text()) if its == language]


def entries(table, page, block):
    return [value for (its_page, start), value in table.items() if its_page == page and block.startswith(start)]


def examples(page):
    return [block for block in blocks(page, "sql") if not entries(manual.EXEMPT, page, block)]


def replace(text, values):
    """In one pass, so that no value is taken for a key."""
    return re.sub("|".join(map(re.escape, values)), lambda found: values[found[0]], text) if values else text


def serve(folder, name="warehouse", env=None):
    return calve.server("serve", "--warehouse", folder / name, log=folder / f"{name}.log", env=env)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)])
def test_the_sql_examples_run(page, tmp_path):
    steps = [(block, entries(manual.SET_UP, page, block)) for block in examples(page)]
    assert not [block for block, _ in steps if OUTSIDE.search(block)], "list it in manual.EXEMPT"
    # Pages that make users close an open server. This is the password that signing-in.md sets.
    password = "a long one" if "CREATE USER" in str(steps) else None
    with ExitStack() as stack:
        server = stack.enter_context(serve(tmp_path, env=password and {"CALVE_ADMIN_PASSWORD": password}))
        places = {"/data/": f"{tmp_path}/data/"}

        def run(script, on=server):
            script = replace(script, places)
            env = password and {"CALVE_PASSWORD": password}
            done = calve.cli("sql", "--url", on.url, "--format", "csv", stdin=script, env=env, check=False)
            assert done.returncode == 0, f"{script}\n{done.stderr}"
            return done.stdout

        def first_value(query):
            return run(query).splitlines()[1].split(",")[0]

        if "/data/lake" in str(steps):
            manual.write_lake(tmp_path / "data/lake")
        if "$OTHER" in str(steps):
            other = stack.enter_context(serve(tmp_path / "data/lake", "other"))
            RestCatalog("other", uri=other.http).create_namespace(("sales", "eu"))
            run('CREATE TABLE "sales.eu".orders AS SELECT 1 AS id', other)
            places["$OTHER"] = other.http
        if "CANCEL QUERY" in str(steps):
            # It stalls, since nobody reads on.
            client = stack.enter_context(server.running("SELECT SEQ8() FROM TABLE(GENERATOR(ROWCOUNT => 1000000000))"))
            client.stdout.readline()
            (tmp_path / "rows.csv").write_text("id\n1\n")
            calve.cli("ingest", "t", tmp_path / "rows.csv", "--create", "--job-id", "nightly-42", "--url", server.url)

        for block, set_up in steps:
            on = stack.enter_context(serve(tmp_path, "new")) if entries(manual.ELSEWHERE, page, block) else server
            for script in set_up:
                run(script, on)
            stand_ins = {it: first_value(query) for it, query in manual.STAND_INS.get(page, {}).items() if it in block}
            run(replace(block, stand_ins), on)


def test_examples_that_cannot_be_run_parse(db):
    """A call with a second statement is refused, but only once the first has been parsed."""
    with refused("syntax error"):
        db.query("CREATE STAGE a URL = (; SELECT 1")
    for (page, start), exemption in manual.EXEMPT.items():
        [block] = [it for it in blocks(page, "sql") if it.startswith(start)]
        for statement in filter(str.strip, block.split(";") if exemption.is_calves else []):
            with refused("more than one statement"):
                db.query(f"{statement}; SELECT 1")


def test_each_set_up_belongs_to_one_example():
    assert [
        (page, start) for page, start in manual.SET_UP if sum(it.startswith(start) for it in examples(page)) != 1
    ] == []


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    return re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", FENCE.sub("", page.read_text()))


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES.values():
        for path, anchor in links(page):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES) - {Path(path).name for path, _ in links(PAGES["README.md"])} == {"README.md"}


@pytest.fixture
def shell(tmp_path):
    """Runs a script in `tmp_path`, with `calve` on the path, and gives its output."""
    (tmp_path / "calve").symlink_to(calve.binary())

    def run(script, **env):
        env = environment({"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", **env})
        return subprocess.run(
            ["sh", "-ec", script], cwd=tmp_path, env=env, check=True, stdout=subprocess.PIPE, encoding="utf-8"
        ).stdout

    return run


def test_the_first_hour_gives_what_the_page_shows(tmp_path, shell, duck, monkeypatch, capsys):
    """It starts after `pip install`, which `make test-package` tries."""
    *steps, start = blocks("first-hour.md", "sh")
    *answers, duckdbs_answer = blocks("first-hour.md", "text")
    [program] = blocks("first-hour.md", "python")
    assert shell("".join(steps)) == "".join(answers)

    assert start == "calve serve\n"
    with serve(tmp_path) as server:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(server.http) as console:
            assert console.headers.get_content_type() == "text/html"
        # This connection has its extensions already.
        monkeypatch.setattr(duckdb, "connect", duck.cursor)
        try:
            exec(program.replace("http://127.0.0.1:8181", server.http), {})
        finally:
            duck.execute("DETACH DATABASE IF EXISTS calve")
    assert capsys.readouterr().out == duckdbs_answer


def test_the_pipeline_gives_what_the_page_shows(tmp_path, shell):
    *steps, question = blocks("pipelines.md", "sh")
    [answer] = blocks("pipelines.md", "csv")
    with serve(tmp_path) as server:
        shell("".join(steps).replace("grpc://127.0.0.1:50051", server.url))
        until("the answer", lambda: shell(question, CALVE_URL=server.url).split() == answer.split(), pause=0.5)
