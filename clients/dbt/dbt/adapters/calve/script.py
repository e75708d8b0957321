"""Splits a hook or a macro's SQL into statements, since a call to the server holds only one."""

import re

_TOKEN = re.compile(
    r"""
      (?P<blank> \s+ | (?:--|//)[^\n]* )
    | (?P<comment> /\* )
    | (?P<end> ; )
    | [eE]'(?:[^'\\]|\\.|'')*+' | '[^']*' | "[^"]*" | `[^`]*`
    | (?P<tag> \$(?:[^\W\d]\w*)?\$ ) .*? (?P=tag)
    | \w[\w$]*
    | ['"`].*  # A quote that is never closed takes the rest, for the server to refuse whole.
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")


def statements(script: str) -> list[str]:
    """Leaves out those that have nothing but comments."""
    found, start, position, has_code = [], 0, 0, False
    while token := _TOKEN.match(script, position):
        position = token.end()
        if token["end"]:
            if has_code:
                found.append(script[start : token.start()].strip())
            start, has_code = position, False
        elif token["comment"]:
            end = _comment_end(script, position)
            position, has_code = end or len(script), has_code or end is None
        elif not token["blank"]:
            has_code = True
    return [*found, script[start:].strip()] if has_code else found


def first_word(statement: str) -> str:
    """In lower case."""
    position = 0
    while token := _TOKEN.match(statement, position):
        if not (token["blank"] or token["comment"]):
            return token[0].lower()
        position = token.end() if token["blank"] else _comment_end(statement, token.end()) or len(statement)
    return ""


def _comment_end(script: str, position: int) -> int | None:
    """Comments nest."""
    depth = 1
    for mark in _COMMENT_MARK.finditer(script, position):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    return None
