"""Names and text as SQL spells them."""

import re

from calve._errors import misuse

_PART = r'"(?:[^"]|"")+"|[^\W\d][\w$]*'


def quote(*parts: str) -> str:
    """The name with exactly these parts, such as `"sales"."Q1 orders"`."""
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def literal(text: str) -> str:
    """A string literal, for the statements that take no parameters. A backslash is a plain character in one."""
    return "'" + text.replace("'", "''") + "'"


def split_name(name: str) -> tuple[str | None, str | None, str]:
    """The database, schema and table of a name as SQL has it: parts without quotes are in lower case."""
    if not re.fullmatch(rf"(?:(?:{_PART})\.){{0,2}}(?:{_PART})", name):
        raise misuse(f"{name!r} is not a table's name as SQL spells it; calve.quote() gives any name its quotes")
    *above, table = (
        part[1:-1].replace('""', '"') if part.startswith('"') else part.lower() for part in re.findall(_PART, name)
    )
    database, schema = [None, None, *above][-2:]
    return database, schema, table
