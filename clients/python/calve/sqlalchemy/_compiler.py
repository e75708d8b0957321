"""Names, queries and changes of rows, where Calve's SQL differs from SQLAlchemy's default."""

import re
from typing import Any

import sqlalchemy as sa
from sqlalchemy import exc, types
from sqlalchemy.sql import compiler

from calve.sqlalchemy._types import text_literal

# The words that cannot stand everywhere as a column, a table or an alias. Quotes never change a lower-case name.
_RESERVED = """
    anti asof at before changes cluster connect cube current_catalog distribute exclude exists explain fetch filter
    format global interval lateral match_condition match_recognize minus open output over partition pivot prewhere
    qualify recursive returning rollup sample semi settings sort start struct tablesample top trim unnest unpivot
    values view window with
"""


class Preparer(compiler.IdentifierPreparer):
    reserved_words = compiler.RESERVED_WORDS | set(_RESERVED.split())
    legal_characters = re.compile(r"[a-z0-9_]+\Z")

    def quote_schema(self, schema: Any, force: Any = None) -> str:
        """A schema of another database is written `database.schema`."""
        if getattr(schema, "quote", None) is not None:
            return self.quote(schema)
        return ".".join(map(self.quote, schema.split(".", 1)))


class Compiler(compiler.SQLCompiler):
    def render_literal_value(self, value: Any, type_: Any) -> str:
        text: str = super().render_literal_value(value, type_)
        if isinstance(value, str) and "%(" in value and text.startswith("'"):
            return text_literal(text[1:-1].replace("''", "'"))
        return text

    def visit_neg_unary_operator(self, element: Any, operator: Any, **kw: Any) -> str:
        """Two minus signs would begin a comment."""
        operand = self.process(element.element, **kw)
        return f"-({operand})" if operand.startswith(("-", "__[")) else f"-{operand}"

    def limit_clause(self, select: Any, **kw: Any) -> str:
        clauses = {"LIMIT": select._limit_clause, "OFFSET": select._offset_clause}
        return "".join(f" {word} {self.process(count, **kw)}" for word, count in clauses.items() if count is not None)

    def fetch_clause(self, select: Any, *args: Any, **kw: Any) -> str:
        """Only `LIMIT` takes a parameter."""
        if any(select._fetch_clause_options.values()):
            raise exc.CompileError("Calve has no FETCH with PERCENT or WITH TIES")
        return f" LIMIT {self.process(select._fetch_clause, **kw)}" + self.limit_clause(select, **kw)

    def visit_frame_clause(self, frameclause: Any, **kw: Any) -> Any:
        """A window's bounds cannot be parameters."""
        return super().visit_frame_clause(frameclause, **kw | {"literal_execute": True})  # type: ignore[no-untyped-call]

    def _format_frame_clause(self, range_: Any, **kw: Any) -> Any:
        """The same, before SQLAlchemy 2.1."""
        return super()._format_frame_clause(range_, **kw | {"literal_execute": True})  # type: ignore[misc]

    def for_update_clause(self, select: Any, **kw: Any) -> str:
        raise exc.CompileError("Calve has no FOR UPDATE: transactions take no locks, and a conflict fails the commit")

    def visit_sequence(self, sequence: Any, **kw: Any) -> str:
        raise exc.CompileError(f"Calve has no sequences, so {sequence.name} has no next value")

    def visit_empty_set_expr(self, element_types: Any, **kw: Any) -> str:
        return f"SELECT {', '.join('NULL' for _ in element_types or [None])} WHERE false"

    def _other_tables(self, word: str, tables: Any, hints: Any, kw: dict[str, Any]) -> str:
        kw |= {"asfrom": True, "fromhints": hints}
        return f"{word} {', '.join(table._compiler_dispatch(self, **kw) for table in tables)}"

    def update_from_clause(
        self, update_stmt: Any, from_table: Any, extra_froms: Any, from_hints: Any, **kw: Any
    ) -> str:
        return self._other_tables("FROM", extra_froms, from_hints, kw)

    def delete_extra_from_clause(
        self, delete_stmt: Any, from_table: Any, extra_froms: Any, from_hints: Any, **kw: Any
    ) -> str:
        return self._other_tables("USING", extra_froms, from_hints, kw)

    def _operands(self, binary: Any, kw: dict[str, Any]) -> tuple[str, str]:
        return self.process(binary.left, **kw), self.process(binary.right, **kw)

    def visit_floordiv_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        """A quotient of integers is a double, which is not exact for large ones. Without its remainder it is whole."""
        left, right = self._operands(binary, kw)
        if not all(isinstance(side.type, types.Integer) for side in (binary.left, binary.right)):
            return f"FLOOR({left} / {right})"
        remainder = f"({left} % {right} + {right}) % {right}"
        return f"CAST((CAST({left} AS DECIMAL(20,0)) - {remainder}) / {right} AS BIGINT)"

    def visit_bitwise_xor_op_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        return "BITXOR({}, {})".format(*self._operands(binary, kw))

    def visit_bitwise_not_op_unary_operator(self, element: Any, operator: Any, **kw: Any) -> str:
        return f"BITNOT({self.process(element.element, **kw)})"

    def visit_getitem_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        return "{}[{}]".format(*self._operands(binary, kw))

    def _part(self, function: str, binary: Any, kw: dict[str, Any]) -> str:
        """`as_integer()` and its like give the expression another type than JSON."""
        part = "{}({}, {})".format(function, *self._operands(binary, kw))
        if isinstance(binary.type, types.JSON):
            return part
        wanted = types.BigInteger() if isinstance(binary.type, types.Integer) else binary.type
        return f"CAST({part} AS {wanted.compile(self.dialect)})"

    def visit_json_getitem_op_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        return self._part("GET", binary, kw)

    def visit_json_path_getitem_op_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        return self._part("GET_PATH", binary, kw)

    def _flags(self, binary: Any, after: str) -> str:
        flags = binary.modifiers["flags"]
        return "" if flags is None else f", {after}, {text_literal(flags)}"

    def visit_regexp_match_op_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        """`REGEXP` would have to match the whole string."""
        return "(REGEXP_COUNT({}, {}{}) > 0)".format(*self._operands(binary, kw), self._flags(binary, "1"))

    def visit_not_regexp_match_op_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        return f"(NOT {self.visit_regexp_match_op_binary(binary, operator, **kw)})"

    def visit_regexp_replace_op_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        return "REGEXP_REPLACE({}, {}{})".format(*self._operands(binary, kw), self._flags(binary, "1, 0"))

    def _with_date_part(self, fn: Any, **kw: Any) -> str:
        """The part, as in `func.dateadd("day", 1, x)`, cannot be a parameter."""
        arguments = (
            self.process(argument, **kw | ({"literal_execute": True} if position == 0 else {}))
            for position, argument in enumerate(fn.clauses)
        )
        return f"{fn.name}({', '.join(arguments)})"

    visit_date_part_func = visit_dateadd_func = visit_timeadd_func = visit_timestampadd_func = _with_date_part
    visit_datediff_func = visit_timediff_func = visit_timestampdiff_func = _with_date_part

    def visit_aggregate_strings_func(self, fn: Any, **kw: Any) -> str:
        """The separator must be a constant. `LISTAGG` would give '' for no rows."""
        values, separator = fn.clauses
        constant = self.process(separator, **kw | {"literal_execute": isinstance(separator, sa.BindParameter)})
        return f"STRING_AGG({self.process(values, **kw)}, {constant})"
