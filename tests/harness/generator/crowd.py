"""A table of very many files, for planning. Its manifests have full statistics, but only a few of the files exist.

PyIceberg's encoder would take many minutes for a million entries, so they are encoded here, a column at a time.
"""

import random
import struct
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any

from pyiceberg.conversions import from_bytes
from pyiceberg.manifest import DATA_FILE_TYPE, MANIFEST_LIST_FILE_SCHEMAS
from pyiceberg.types import DoubleType, NestedField, PrimitiveType

from harness.generator import formats, manifests, metrics
from harness.generator.schemas import column, to_arrow
from harness.generator.table import START_MS, Table

FILES_IN_A_MANIFEST = 1000
# About the 64 KB at which Iceberg's Java library ends a block.
FILES_IN_A_BLOCK = 64
IDS_IN_A_FILE = 1_000_000
FIRST_DAY, MICROSECONDS_IN_A_DAY = 19_000, 86_400_000_000
SNAPSHOT = 1000

KINDS = ["timestamptz"] + ["long"] * 4 + ["int"] * 3 + ["double"] * 4 + ["string"] * 6
COLUMNS = [
    column(1, "id", "long", required=True),
    column(2, "day", "date"),
    *(column(n, f"c{n}", kind) for n, kind in enumerate(KINDS, start=3)),
]
# The branches of an optional field.
NULL, PRESENT = b"\0", b"\2"


def first_id(number: int) -> int:
    """File `number` has the ids from this one up to the next file's. A file that exists has one row with it."""
    return number * IDS_IN_A_FILE


def path(folder: Path, number: int) -> Path:
    return folder / "data" / f"{zlib.crc32(b'%d' % number):08x}-{number:07}.parquet"


def write(folder: Path, files: int, real: Collection[int]) -> Path:
    """Gives the metadata file. Each manifest is one day, the table's partition, and has ids from all over the table."""
    table = Table(folder, *COLUMNS, partition_by=[("day", "identity")])
    chance = random.Random(files)
    numbers = chance.sample(range(files), files)
    listed = [
        _manifest(table, FIRST_DAY + n, numbers[start : start + FILES_IN_A_MANIFEST], real, chance)
        for n, start in enumerate(range(0, files, FILES_IN_A_MANIFEST))
    ]
    manifest_list = folder / "metadata" / "list.avro"
    manifests.write_list(manifest_list, table.version, listed, formats.AVRO_BLOCK_RECORDS)
    totals = {"total-data-files": files, "total-records": sum(each["added_rows_count"] for each in listed)}
    table.sequence = 1
    table.snapshots.append(
        {
            "snapshot-id": SNAPSHOT,
            "sequence-number": table.sequence,
            "timestamp-ms": START_MS,
            "manifest-list": str(manifest_list),
            "schema-id": table.schema.schema_id,
            "summary": {"operation": "append"} | {name: str(total) for name, total in totals.items()},
        }
    )
    table.save()
    return table.location


def _manifest(
    table: Table, day: int, numbers: list[int], real: Collection[int], chance: random.Random
) -> dict[str, Any]:
    rows = [2 if number in real else chance.randrange(400_000, 600_000) for number in numbers]
    sizes = [count * 80 for count in rows]
    lower, upper = ({each.field_id: _bounds(each, day, numbers, end, chance) for each in COLUMNS} for end in (0, 1))
    for at, number in enumerate(numbers):
        if number in real:
            # Its two rows are its bounds.
            ends = [tuple(_value(each, end[each.field_id][at]) for each in COLUMNS) for end in (lower, upper)]
            formats.write_rows(path(table.folder, number), table.schema, to_arrow(table.schema, ends))
            sizes[at] = path(table.folder, number).stat().st_size

    def counts(columns: Iterable[NestedField], count: Callable[[NestedField, int], float]) -> list[bytes]:
        return _maps({each.field_id: [_long(int(count(each, n))) for n in rows] for each in columns})

    def alike(value: bytes) -> list[bytes]:
        return [value] * len(numbers)

    encoded = {
        "content": alike(_long(manifests.DATA)),
        "file_path": [_bytes(str(path(table.folder, number)).encode()) for number in numbers],
        "file_format": alike(_bytes(b"PARQUET")),
        "partition": alike(PRESENT + _long(day)),
        "record_count": list(map(_long, rows)),
        "file_size_in_bytes": list(map(_long, sizes)),
        "column_sizes": counts(COLUMNS, lambda _, n: n * (3 + 2 * chance.random())),
        "value_counts": _maps(dict(zip(lower, repeat(list(map(_long, rows)))))),
        "null_value_counts": counts(
            COLUMNS, lambda each, n: n * chance.random() / 100 if each.field_id % 3 == 0 else 0
        ),
        "nan_value_counts": counts((each for each in COLUMNS if each.field_type == DoubleType()), lambda *_: 0),
        "lower_bounds": _maps({field: list(map(_bytes, values)) for field, values in lower.items()}),
        "upper_bounds": _maps({field: list(map(_bytes, values)) for field, values in upper.items()}),
        "split_offsets": alike(PRESENT + _long(1) + _long(4) + _long(0)),
    }
    # The status, the snapshot, and two sequence numbers that are inherited.
    head = alike(_long(manifests.ADDED) + PRESENT + _long(SNAPSHOT) + NULL + NULL)
    parts = [encoded.get(field.name, alike(NULL)) for field in DATA_FILE_TYPE[table.version].fields]
    file = table.folder / "metadata" / f"day-{day}.manifest.avro"
    manifests.write_entries(file, table.version, table.specs[-1], [], deletes=False)
    _append(file, list(map(b"".join, zip(head, *parts, strict=True))))

    listed = {field.name: 0 for field in MANIFEST_LIST_FILE_SCHEMAS[table.version].fields if field.required}
    return listed | {
        "manifest_path": str(file),
        "manifest_length": file.stat().st_size,
        "partition_spec_id": table.specs[-1].spec.spec_id,
        "sequence_number": 1,
        "min_sequence_number": 1,
        "added_snapshot_id": SNAPSHOT,
        "added_files_count": len(numbers),
        "added_rows_count": sum(rows),
        "partitions": [metrics.of_partitions(table.schema.find_type("day"), [day])],
    }


def _bounds(field: NestedField, day: int, numbers: list[int], end: int, chance: random.Random) -> list[bytes]:
    """Each file's lower bound at `end` 0, and its upper at 1. Most lie at random in that half of the column's range."""
    places = [(end + chance.random()) / 2 for _ in numbers]
    match field.name, str(field.field_type):
        case "id", _:
            return [struct.pack("<q", first_id(number + end) - end) for number in numbers]
        case "day", _:
            return [struct.pack("<i", day)] * len(numbers)
        case _, "timestamptz":
            return [struct.pack("<q", int((day + place) * MICROSECONDS_IN_A_DAY)) for place in places]
        case _, "long":
            return [struct.pack("<q", int(place * 1e9)) for place in places]
        case _, "int":
            return [struct.pack("<i", int(place * 1e4)) for place in places]
        case _, "double":
            return [struct.pack("<d", round(place * 1e5, 2)) for place in places]
        case _:
            # Writers cut a string's bounds at 16 characters.
            return [b"%s-%012d" % (field.name.encode(), int(place * 1e12)) for place in places]


def _value(field: NestedField, bound: bytes) -> Any:
    assert isinstance(field.field_type, PrimitiveType)
    return from_bytes(field.field_type, bound)


def _append(file: Path, records: Sequence[bytes]) -> None:
    """Adds blocks to an Avro file that has only its header, which ends in the marker that ends each block."""
    marker = file.read_bytes()[-16:]
    with file.open("ab") as output:
        for start in range(0, len(records), FILES_IN_A_BLOCK):
            block = records[start : start + FILES_IN_A_BLOCK]
            output.write(_long(len(block)) + _bytes(zlib.compress(b"".join(block), 1, wbits=-15)) + marker)


def _maps(values: Mapping[int, list[bytes]]) -> list[bytes]:
    """Each file's optional map, from each field's values for all files."""
    keys = b"".join(_long(field).replace(b"%", b"%%") + b"%s" for field in values)
    template = PRESENT + _long(len(values)) + keys + _long(0)
    return [template % each for each in zip(*values.values(), strict=True)]


def _bytes(value: bytes) -> bytes:
    return _long(len(value)) + value


def _long(number: int) -> bytes:
    """Avro's encoding of a number that is not negative."""
    rest, encoded = number << 1, bytearray()
    while rest > 127:
        encoded.append(rest & 127 | 128)
        rest >>= 7
    encoded.append(rest)
    return bytes(encoded)
