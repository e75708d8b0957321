"""Injects faults into a cluster of the program that CALVE_BIN names, among writes of every kind, and audits it."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from faults.run import Plan, run
from harness import spark


def main() -> int:
    parser = argparse.ArgumentParser("faults", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="chooses the faults and their order (0)")
    length = parser.add_mutually_exclusive_group(required=True)
    length.add_argument("--faults", type=int, default=0, metavar="N", help="inject at least so many faults")
    length.add_argument("--seconds", type=float, default=0, metavar="S", help="inject faults for at least so long")
    parser.add_argument("--keep", action="store_true", help="keep the logs and the data even if there is no problem")
    options = parser.parse_args()

    folder = Path(tempfile.mkdtemp(prefix="calve-faults-"))
    print(f"Logs are in {folder}", file=sys.stderr)
    with spark.session(folder / "spark") as session:
        report = run(Plan(options.seed, options.faults, options.seconds), folder, session)
    print(report)
    if not report.problems and not options.keep:
        shutil.rmtree(folder)
    return 1 if report.problems else 0


sys.exit(main())
