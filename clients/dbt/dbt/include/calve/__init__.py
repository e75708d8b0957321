"""The adapter's macros, as a dbt project."""

from pathlib import Path

PACKAGE_PATH = str(Path(__file__).parent)
