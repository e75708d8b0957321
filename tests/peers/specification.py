"""Checks every snapshot of a table that Calve wrote against the Iceberg specification, with general-purpose readers."""

import io
import itertools
import json
import struct
import zlib
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import fastavro
import pyarrow.parquet as pq
from pyroaring import BitMap64

EXISTING, ADDED, DELETED = range(3)
PUFFIN_MAGIC, VECTOR_MAGIC = b"PFA1", bytes.fromhex("d1d33964")


@dataclass(frozen=True)
class File:
    """A manifest's entry, with all that it inherits. `kind` is data, positions or vector."""

    kind: str
    path: str
    offset: int | None
    records: int
    # The spec's id and the values, as text because NaN differs from itself.
    partition: str
    snapshot_id: int
    sequence: int
    file_sequence: int
    first_row_id: int | None
    raw: dict = field(compare=False, repr=False)

    @property
    def key(self):
        return self.path, self.offset

    @property
    def size(self):
        return self.raw["content_size_in_bytes" if self.kind == "vector" else "file_size_in_bytes"]


@dataclass(frozen=True)
class Snapshot:
    operation: str
    live: list[File]
    added: list[File]
    removed: list[File]


def kinds(files):
    return {file.kind for file in files}


def local(location):
    return Path(location.removeprefix("file://"))


def check(location, s3=None):
    """Gives the snapshots, in the order of their commits."""
    return Checker(location, s3).check()


class Checker:
    def __init__(self, location, s3):
        self.filesystem = s3 and s3.filesystem()
        self.read, self.positions = cache(self._read), cache(self._positions)
        self.metadata = json.loads(self.read(location))

    def _read(self, location):
        if not self.filesystem:
            return local(location).read_bytes()
        with self.filesystem.open_input_file(location.removeprefix("s3://")) as file:
            return file.read()

    def check(self):
        checked, next_row_id, sequence = {}, 0, 0
        for snapshot in sorted(self.metadata["snapshots"], key=lambda each: each["sequence-number"]):
            assert sequence < snapshot["sequence-number"] <= self.metadata["last-sequence-number"]
            sequence = snapshot["sequence-number"]
            if "first-row-id" in snapshot:
                assert snapshot["first-row-id"] >= next_row_id, "two snapshots share row ids"
                next_row_id = snapshot["first-row-id"] + snapshot["added-rows"]
                assert next_row_id <= self.metadata["next-row-id"]
            checked[snapshot["snapshot-id"]] = self.snapshot(snapshot, checked.get(snapshot.get("parent-snapshot-id")))
        return list(checked.values())

    def snapshot(self, snapshot, parent):
        own, has_lineage = snapshot["snapshot-id"], "first-row-id" in snapshot
        manifests = fastavro.reader(io.BytesIO(self.read(snapshot["manifest-list"])))
        entries = [entry for manifest in manifests for entry in self.manifest(manifest)]
        live = [file for status, file in entries if status != DELETED]
        added = [file for status, file in entries if status == ADDED and file.snapshot_id == own]
        removed = [file for status, file in entries if status == DELETED and file.snapshot_id == own]
        now = {file.key: file for file in live}
        assert len(now) == len(live), "a file is live twice"
        assert all(file.sequence == file.file_sequence == snapshot["sequence-number"] for file in added)

        # The first snapshot of a clone has a parent that the table does not list.
        if parent or "parent-snapshot-id" not in snapshot:
            before = {file.key: file for file in parent.live} if parent else {}
            assert {file.key for file in added} == now.keys() - before.keys()
            assert {file.key for file in removed} == before.keys() - now.keys()
            for key in now.keys() & before.keys():
                unnumbered = before[key].first_row_id is None
                assert before[key] == (replace(now[key], first_row_id=None) if unnumbered else now[key])
            earlier = self.deleted_rows(before.values())
            for target, positions in self.deleted_rows(live).items():
                assert positions >= earlier[target], f"rows of {target} came back"

        data = {file.path: file for file in live if file.kind == "data"}
        for file in live:
            if file.kind != "data":
                target = data[file.raw["referenced_data_file"]]
                assert file.partition == target.partition
                assert file.sequence >= target.sequence
                assert max(self.positions(file)) < target.records
        assert ("positions" if has_lineage else "vector") not in kinds(added)
        if has_lineage:
            check_row_ids(snapshot, data.values())
        for file in added:
            assert len(self.read(file.path)) == file.raw["file_size_in_bytes"]
            if file.kind == "data":
                assert pq.read_metadata(io.BytesIO(self.read(file.path))).num_rows == file.records
        check_summary(snapshot["summary"], live, added, removed)
        return Snapshot(snapshot["summary"]["operation"], live, added, removed)

    def manifest(self, listed):
        content = self.read(listed["manifest_path"])
        assert len(content) == listed["manifest_length"]
        reader = fastavro.reader(io.BytesIO(content))
        assert reader.metadata["content"] == ["data", "deletes"][listed["content"]]
        assert int(reader.metadata["partition-spec-id"]) == listed["partition_spec_id"]
        [spec] = [each for each in self.metadata["partition-specs"] if each["spec-id"] == listed["partition_spec_id"]]
        entries, next_row_id = [], listed.get("first_row_id")
        assert next_row_id is None or listed["content"] == 0, "a manifest of deletes has row ids"
        for entry in reader:
            status, raw = entry["status"], entry["data_file"]
            assert (raw["content"] == 0) == (listed["content"] == 0)
            assert len(raw["partition"]) == len(spec["fields"])
            numbers = [entry[name] for name in ("snapshot_id", "sequence_number", "file_sequence_number")]
            assert status == ADDED or None not in numbers, "only an added entry inherits"
            inherited = [listed["added_snapshot_id"], listed["sequence_number"], listed["sequence_number"]]
            numbers = [other if own is None else own for own, other in zip(numbers, inherited, strict=True)]
            first_row_id = raw.get("first_row_id")
            if first_row_id is None and next_row_id is not None and status != DELETED:
                first_row_id, next_row_id = next_row_id, next_row_id + raw["record_count"]
            kind = {(0, "PARQUET"): "data", (1, "PARQUET"): "positions", (1, "PUFFIN"): "vector"}
            identity = kind[raw["content"], raw["file_format"].upper()], raw["file_path"], raw.get("content_offset")
            partition = repr((spec["spec-id"], *raw["partition"].values()))
            entries.append((status, File(*identity, raw["record_count"], partition, *numbers, first_row_id, raw)))
        for name, wanted in {"added": ADDED, "existing": EXISTING, "deleted": DELETED}.items():
            counts = [file.records for status, file in entries if status == wanted]
            assert (listed[f"{name}_files_count"], listed[f"{name}_rows_count"]) == (len(counts), sum(counts))
        assert all(listed["min_sequence_number"] <= file.sequence for status, file in entries if status != DELETED)
        return entries

    def deleted_rows(self, files):
        """The positions that a reader drops from each data file. A vector hides all other deletes of its file."""
        deleted, has_vector = defaultdict(set), set()
        for file in files:
            target = file.raw.get("referenced_data_file")
            if file.kind == "vector":
                assert target not in has_vector, f"{target} has two vectors"
                has_vector.add(target)
                deleted[target] = set(self.positions(file))
            elif file.kind == "positions" and target not in has_vector:
                deleted[target] |= set(self.positions(file))
        return deleted

    def _positions(self, file):
        positions = (read_vector if file.kind == "vector" else read_positions)(self.read(file.path), file.raw)
        assert len(positions) == file.records
        return positions


def read_positions(content, entry):
    table = pq.ParquetFile(io.BytesIO(content)).read()
    columns = [(each.name, int(each.metadata[b"PARQUET:field_id"]), each.nullable) for each in table.schema]
    assert columns == [("file_path", 2147483546, False), ("pos", 2147483545, False)]
    assert set(table["file_path"].to_pylist()) == {entry["referenced_data_file"]}
    positions = table["pos"].to_pylist()
    assert positions == sorted(positions)
    return positions


def read_vector(content, entry):
    footer_size, flags = struct.unpack("<iI", content[-12:-4])
    footer = len(content) - 12 - footer_size
    assert content[:4] == content[footer - 4 : footer] == content[-4:] == PUFFIN_MAGIC
    assert flags == 0
    [blob] = [each for each in json.loads(content[footer:-12])["blobs"] if each["offset"] == entry["content_offset"]]
    assert isinstance(blob.pop("fields"), list)
    assert blob == {
        "type": "deletion-vector-v1",
        "snapshot-id": -1,
        "sequence-number": -1,
        "offset": entry["content_offset"],
        "length": entry["content_size_in_bytes"],
        "properties": {
            "referenced-data-file": entry["referenced_data_file"],
            "cardinality": str(entry["record_count"]),
        },
    }
    framed = content[blob["offset"] :][: blob["length"]]
    body = framed[4:-4]
    assert framed == struct.pack(">i", len(body)) + body + struct.pack(">I", zlib.crc32(body))
    assert body[:4] == VECTOR_MAGIC
    return list(BitMap64.deserialize(body[4:]))


def check_row_ids(snapshot, data):
    assert all(file.first_row_id is not None for file in data)
    ranges = sorted((file.first_row_id, file.first_row_id + file.records) for file in data)
    end = snapshot["first-row-id"] + snapshot["added-rows"]
    assert all(low[1] <= high[0] for low, high in itertools.pairwise([*ranges, (end, end)])), "row ids overlap"


def check_summary(summary, live, added, removed):
    def counts(files):
        data, deletes = ([file for file in files if (file.kind == "data") == wanted] for wanted in (True, False))
        return {
            "data-files": len(data),
            "records": sum(file.records for file in data),
            "delete-files": len(deletes),
            "position-deletes": sum(file.records for file in deletes),
            "files-size": sum(file.size for file in files),
        }

    expected = {f"total-{name}": count for name, count in counts(live).items()}
    expected |= {f"added-{name}": count for name, count in counts(added).items()}
    for name, count in counts(removed).items():
        expected[f"{'deleted' if name in ('data-files', 'records') else 'removed'}-{name}"] = count
    assert {name: int(summary.get(name, 0)) for name in expected} == expected
    if summary["operation"] == "append":
        assert not removed
        assert kinds(added) <= {"data"}
    if summary["operation"] == "delete":
        assert "data" not in kinds(added)
