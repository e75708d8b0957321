"""Calve's SQL for SQLGlot, with which Superset parses each statement and writes it out again.

SQLGlot's default dialect respells functions, and drops arguments that it does not know, such as the format of
`TO_CHAR`. This one leaves a call as it was written.
"""

from typing import Any

from sqlglot import Dialect, exp, generator, parser, tokens  # type: ignore[import-not-found]

_Type, _Token = exp.DataType.Type, tokens.TokenType
# Words stand between their arguments, so they cannot be read as plain calls.
_OWN_SYNTAX = ("CAST", "TRY_CAST", "EXTRACT", "TRIM", "OVERLAY", "POSITION", "SUBSTRING")


class Calve(Dialect):  # type: ignore[misc]
    NULL_ORDERING = "nulls_are_large"
    NORMALIZE_FUNCTIONS = False

    class Tokenizer(tokens.Tokenizer):  # type: ignore[misc]
        COMMENTS = ("--", "//", ("/*", "*/"))
        HEX_STRINGS = (("X'", "'"), ("x'", "'"))
        KEYWORDS = tokens.Tokenizer.KEYWORDS | {"INT8": _Token.BIGINT, "MINUS": _Token.EXCEPT, "TOP": _Token.TOP}

    class Parser(parser.Parser):  # type: ignore[misc]
        FUNCTIONS: Any = {}  # noqa: RUF012
        FUNCTION_PARSERS: Any = {name: parser.Parser.FUNCTION_PARSERS[name] for name in _OWN_SYNTAX}  # noqa: RUF012

    class Generator(generator.Generator):  # type: ignore[misc]
        STRUCT_DELIMITER = ("(", ")")
        TYPE_MAPPING = generator.Generator.TYPE_MAPPING | {
            _Type.TIMESTAMPLTZ: "TIMESTAMP_LTZ",
            _Type.TIMESTAMPNTZ: "TIMESTAMP_NTZ",
        }

        def array_sql(self, array: Any) -> str:
            return f"[{self.expressions(array, flat=True)}]"
