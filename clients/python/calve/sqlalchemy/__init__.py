"""The SQLAlchemy dialect behind `calve://` URLs, and the types that SQLAlchemy lacks. It works from 1.4 on."""

from calve.sqlalchemy._ddl import NotEnforcedWarning
from calve.sqlalchemy._dialect import CalveDialect
from calve.sqlalchemy._nested import ARRAY, MAP, OBJECT, STRUCT, Field
from calve.sqlalchemy._types import DOUBLE, FIXED, GEOGRAPHY, GEOMETRY, TIMESTAMP, UNKNOWN, UUID, VARIANT

__all__ = [
    "ARRAY",
    "DOUBLE",
    "FIXED",
    "GEOGRAPHY",
    "GEOMETRY",
    "MAP",
    "OBJECT",
    "STRUCT",
    "TIMESTAMP",
    "UNKNOWN",
    "UUID",
    "VARIANT",
    "CalveDialect",
    "Field",
    "NotEnforcedWarning",
]
