"""Columns, values and conditions for the model test, each as SQL and as plain Python.

An object, and so a row, is a dictionary by field id. Renaming, moving, adding or dropping a field changes no value.
"""

import datetime as dt
import math
import operator
from dataclasses import dataclass, field
from decimal import Decimal

POOLS = {
    "INT": [-2, 0, 1, 5],
    "BIGINT": [-2, 0, 5, 2**40],
    "FLOAT": [-1.5, 0.5, math.nan],
    "DOUBLE": [-1.5, 0.5, math.inf, math.nan],
    "DECIMAL(5, 2)": [Decimal("-1.28"), Decimal("0.00"), Decimal("999.99")],
    "DECIMAL(20, 2)": [Decimal("-1.28"), Decimal("999.99"), Decimal("123456789012345678.90")],
    "STRING": ["", "a", "ab", "é/b"],
    "DATE": [dt.date(1969, 12, 31), dt.date(2024, 2, 1), dt.date(2024, 2, 29)],
}
WIDER = {"INT": "BIGINT", "FLOAT": "DOUBLE", "DECIMAL(5, 2)": "DECIMAL(20, 2)"}
COMPARISONS = {"=": operator.eq, "<>": operator.ne, "<": operator.lt, ">=": operator.ge, ">": operator.gt}


@dataclass
class Field:
    """`kind` is a key of `POOLS`, or OBJECT, or an ARRAY or a MAP of objects. Those three have `members`."""

    id: int
    name: str
    kind: str
    members: list["Field"] = field(default_factory=list)
    initial_default: object = None
    write_default: object = None

    @property
    def type(self):
        members = f"OBJECT({', '.join(f'{each.name} {each.type}' for each in self.members)})"
        nested = {"OBJECT": members, "ARRAY": f"ARRAY({members})", "MAP": f"MAP(STRING, {members})"}
        return nested.get(self.kind, self.kind)

    def draw(self, chance):
        def members():
            return {each.id: each.draw(chance) for each in self.members}

        if chance.random() < 0.2:
            return None
        match self.kind:
            case "OBJECT":
                return members()
            case "ARRAY":
                return [members() for _ in range(chance.randint(1, 2))]
            case "MAP":
                return {"key": members()}
            case _:
                return chance.choice(POOLS[self.kind])

    def literal(self, value):
        def members(values):
            return "{" + ", ".join(f"'{each.name}': {each.literal(values[each.id])}" for each in self.members) + "}"

        if value is None:
            return "NULL" if self.members else f"NULL::{self.kind}"
        match self.kind:
            case "OBJECT":
                return members(value)
            case "ARRAY":
                return f"[{', '.join(map(members, value))}]"
            case "MAP":
                return f"MAP {{'key': {members(value['key'])}}}"
            case "INT" | "BIGINT":
                return str(value)
            case _:
                return f"'{value}'::{self.kind}"

    def of(self, parent):
        return parent.get(self.id, self.initial_default)

    def expected(self, value):
        """A value of the model, in a form that can be compared with `found`."""
        return self._plain(value, lambda member, parent: member.expected(member.of(parent)))

    def found(self, value):
        """The same form of a value as PyArrow gives it."""
        return self._plain(value, lambda member, parent: member.found(parent[member.name]))

    def _plain(self, value, read):
        def members(parent):
            return tuple(read(each, parent) for each in self.members)

        if value is None:
            return None
        match self.kind:
            case "OBJECT":
                return members(value)
            case "ARRAY":
                return tuple(map(members, value))
            case "MAP":
                return tuple((key, members(item)) for key, item in dict(value).items())
            case _:
                return "NaN" if value != value else value


def containers(parent, prefix=""):
    """Each object at any depth, with the start of its fields' paths in ALTER TABLE."""
    yield prefix, parent
    for member in parent.members:
        if member.members:
            step = {"OBJECT": "", "ARRAY": "element.", "MAP": "value."}[member.kind]
            yield from containers(member, f"{prefix}{member.name}.{step}")


def leaves(parent):
    """The way to each primitive field that is not in an array or a map."""
    for member in parent.members:
        if member.kind == "OBJECT":
            yield from ((member, *rest) for rest in leaves(member))
        elif not member.members:
            yield (member,)


def dotted(way):
    return ".".join(each.name for each in way)


def follow(way, value):
    for each in way:
        value = None if value is None else each.of(value)
    return value


def put(way, parent, value):
    """A copy of an object with one field set. Setting a field of a null object makes the object."""
    first, *rest = way
    if rest:
        value = put(rest, first.of(parent) or {each.id: None for each in first.members}, value)
    return parent | {first.id: value}


def compare(sign, left, right):
    """NaN equals itself, and is above every number."""
    if left is None or right is None:
        return None
    return COMPARISONS[sign](*((1, 0) if value != value else (0, value) for value in (left, right)))


def negation(truth):
    return None if truth is None else not truth


def either(truths):
    truths = list(truths)
    return True if True in truths else None if None in truths else False


def both(truths):
    return negation(either(map(negation, truths)))


def condition(chance, schema, depth=2):
    """A condition on the table `t`, and a function of a row that gives True, False or None."""
    form = chance.choice(["compare", "compare", "null", "in", *(["NOT", "AND", "OR"] if depth else [])])
    if form == "NOT":
        sql, test = condition(chance, schema, depth - 1)
        return f"NOT ({sql})", lambda row: negation(test(row))
    if form in ("AND", "OR"):
        (left, first), (right, second) = (condition(chance, schema, depth - 1) for _ in range(2))
        combine = both if form == "AND" else either
        return f"({left} {form} {right})", lambda row: combine([first(row), second(row)])
    way = chance.choice(list(leaves(schema)))
    name, leaf = f"t.{dotted(way)}", way[-1]
    if form == "null":
        return f"{name} IS NULL", lambda row: follow(way, row) is None
    if form == "in":
        values = [leaf.draw(chance) for _ in range(2)]
        sql = f"{name} IN ({', '.join(map(leaf.literal, values))})"
        return sql, lambda row: either(compare("=", follow(way, row), value) for value in values)
    sign, value = chance.choice(list(COMPARISONS)), chance.choice(POOLS[leaf.kind])
    return f"{name} {sign} {leaf.literal(value)}", lambda row: compare(sign, follow(way, row), value)
