"""The manual's walk through a pipeline, run as it is written."""

import os
import re
import subprocess
from pathlib import Path

from harness import calve
from harness.process import environment
from harness.waiting import until

PAGE = Path(__file__).parents[2] / "docs/pipelines.md"


def test_the_pipeline_gives_what_the_page_shows(tmp_path):
    *steps, question = re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)
    [answer] = re.findall(r"```csv\n(.*?)```", PAGE.read_text(), re.DOTALL)
    (tmp_path / "calve").symlink_to(calve.binary())
    with calve.server("serve", "--warehouse", tmp_path / "warehouse", log=tmp_path / "log") as server:
        env = environment({"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "CALVE_URL": server.url})

        def run(script):
            script = script.replace("grpc://127.0.0.1:50051", server.url)
            return subprocess.run(
                ["sh", "-ec", script], cwd=tmp_path, env=env, check=True, stdout=subprocess.PIPE, text=True
            ).stdout

        run("".join(steps))
        until("the answer", lambda: run(question).split() == answer.split(), pause=0.5)
