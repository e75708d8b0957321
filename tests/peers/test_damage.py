"""A damaged table is an error that names the file. It never gives fewer rows, and the server lives on."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from harness.generator import column
from places import FAILURES, Place

ID = column(1, "id", "long")
FORMATS = ["parquet", "avro", "orc"]
SYNC_BYTES = 16
# Stored plainly, this value is easy to find in a file.
MARK = 0x1122334455667788


def build(new_table):
    """A table with a file of each kind, and the paths of those files. Each of its Avro files has several blocks."""
    table = new_table(ID, block_records=1)
    layout = {"parquet": {"compression": "none", "write_page_checksum": True}, "avro": {"block_records": 1}, "orc": {}}
    data = {each: table.data([(MARK + n,) for n in range(8)], file_format=each, **layout[each]) for each in FORMATS}
    files = {f"{each} data": file for each, file in data.items()}
    vectored = table.data([(1,), (2,)])
    table.commit(*data.values(), vectored)
    for each in FORMATS:
        options = {"file_format": each, **layout[each]}
        files[f"{each} position deletes"] = table.position_deletes({data[each]: [0, 1]}, **options)
        files[f"{each} equality deletes"] = table.equality_deletes(["id"], [(MARK + 2,), (MARK + 3,)], **options)
    table.commit(*(file for name, file in files.items() if "deletes" in name))
    table.version = 3
    [files["puffin"]] = table.vectors({vectored: [0]})
    table.commit(files["puffin"])
    return table, {name: file.path for name, file in files.items()} | {
        "metadata": table.location,
        "manifest list": Path(table.snapshots[-1]["manifest-list"]),
        "delete manifest": Path(table.manifests[1][0]["manifest_path"]),
        "data manifest": Path(table.manifests[2][0]["manifest_path"]),
    }


ROW_FILES = [f"{each} {content}" for each in FORMATS for content in ("data", "position deletes", "equality deletes")]
KINDS = ["metadata", "manifest list", "data manifest", "delete manifest", "puffin", *ROW_FILES]
AVRO_KINDS = [kind for kind in KINDS if "manifest" in kind or "avro" in kind]


def assert_refused(db, scan, words):
    with pytest.raises(FAILURES, match=f"(?i){re.escape(words)}") as failure:
        db.query(f"SELECT * FROM {scan}")
    assert "panic" not in str(failure.value)
    assert db.rows("SELECT 1") == [(1,)]


def change(path, edit):
    path.write_bytes(edit(path.read_bytes()))


def flip(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at:][1:]


def test_the_table_is_sound_before_it_is_damaged(place, new_table):
    table, _ = build(new_table)
    left = [2, *[MARK + n for n in range(4, 8)] * 3]
    assert sorted(place.db.rows(f"SELECT * FROM {place.scan(table)}")) == [(n,) for n in sorted(left)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_missing_file(db, new_table, kind):
    table, paths = build(new_table)
    paths[kind].unlink()
    assert_refused(db, table.scan, paths[kind].name)


@pytest.mark.parametrize("kind", ["data manifest", "parquet data", "avro equality deletes", "puffin"])
def test_a_missing_object_on_the_cluster(cluster, cluster_db, new_table, kind):
    table, paths = build(new_table)
    paths[kind].unlink()
    assert_refused(cluster_db, Place(cluster_db, cluster.s3).scan(table), paths[kind].name)


DAMAGE = {
    "empty": lambda content: b"",
    "cut after 20 bytes": lambda content: content[:20],
    "zeroed": lambda content: bytes(len(content)),
    "overwritten between its ends": lambda content: content[:4] + b"\xff" * (len(content) - 8) + content[-4:],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("kind", KINDS)
def test_a_ruined_file(db, new_table, kind, damage):
    table, paths = build(new_table)
    change(paths[kind], DAMAGE[damage])
    assert_refused(db, table.scan, paths[kind].name)


# A vector is read by its offset, so the loss of a Puffin footer loses no row.
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "puffin"])
def test_a_file_without_its_last_bytes(db, new_table, kind):
    table, paths = build(new_table)
    change(paths[kind], lambda content: content[:-18])
    assert_refused(db, table.scan, paths[kind].name)


@pytest.mark.parametrize("kept", ["the header", "all but one block"])
@pytest.mark.parametrize("kind", AVRO_KINDS)
def test_an_avro_file_cut_between_blocks(db, new_table, kind, kept):
    def cut(content):
        marker = content[-SYNC_BYTES:]
        last = content.index(marker) if kept == "the header" else content.rindex(marker, 0, -SYNC_BYTES)
        return content[: last + SYNC_BYTES]

    table, paths = build(new_table)
    change(paths[kind], cut)
    assert_refused(db, table.scan, paths[kind].name)


@pytest.mark.parametrize("kind", AVRO_KINDS)
def test_an_avro_block_with_a_wrong_marker(db, new_table, kind):
    table, paths = build(new_table)
    change(paths[kind], lambda content: flip(content, -1))
    assert_refused(db, table.scan, paths[kind].name)


@pytest.mark.parametrize("kind", ["parquet data", "parquet equality deletes"])
def test_a_parquet_page_that_fails_its_checksum(db, new_table, kind):
    table, paths = build(new_table)
    change(paths[kind], lambda content: flip(content, content.index((MARK + 3).to_bytes(8, "little"))))
    assert_refused(db, table.scan, paths[kind].name)


@pytest.mark.parametrize("part", ["length", "magic", "position", "checksum"])
def test_a_vector_with_one_wrong_bit(db, new_table, part):
    table = new_table(ID, version=3)
    data = table.data([(1,), (2,)])
    [vector] = table.vectors({data: [0]})
    table.commit(data, vector)
    at = {"length": 0, "magic": 4, "position": vector.length - 6, "checksum": vector.length - 1}[part]
    change(vector.path, lambda content: flip(content, vector.offset + at))
    assert_refused(db, table.scan, vector.path.name)


@pytest.mark.parametrize("wrong", [{"records": 2}, {"offset": 2**40}, {"length": 2**40}, {"length": 3}], ids=str)
def test_a_vector_that_is_not_as_its_manifest_says(db, new_table, wrong):
    table = new_table(ID, version=3)
    data = table.data([(1,), (2,)])
    [vector] = table.vectors({data: [0]})
    table.commit(data, replace(vector, **wrong))
    assert_refused(db, table.scan, vector.path.name)


def test_two_vectors_for_one_data_file(db, new_table):
    table = new_table(ID, version=3)
    data = table.data([(1,), (2,)])
    table.commit(data, *table.vectors({data: [0]}))
    table.commit(*table.vectors({data: [1]}))
    assert_refused(db, table.scan, data.path.name)


def test_an_equality_delete_file_without_its_key(db, new_table):
    table = new_table(ID, column(2, "k", "int"))
    table.commit(table.data([(1, None)]))
    deletes = replace(table.equality_deletes(["id"], [(5,)]), equality_ids=(2,))
    table.commit(deletes)
    assert_refused(db, table.scan, deletes.path.name)


@pytest.mark.parametrize("manifests", [1, 2])
def test_a_path_that_is_live_twice(db, new_table, manifests):
    table = new_table(ID)
    data = table.data([(1,)])
    for _ in range(manifests):
        table.commit(*[data] * (2 // manifests))
    assert_refused(db, table.scan, data.path.name)
    with pytest.raises(FAILURES, match=data.path.name):
        db.query(f"SELECT count(*) FROM {table.scan}")


def test_version_4_is_refused_by_name(db, new_table):
    table = new_table(ID, version=3)
    table.save({"format-version": 4})
    assert_refused(db, table.scan, "version 4")


def test_an_encrypted_table_is_refused_by_name(db, new_table):
    table = new_table(ID, version=3, properties={"encryption.key-id": "master"})
    table.commit(table.data([(1,)]))
    table.snapshots[0]["key-id"] = "list"
    table.save({"encryption-keys": [{"key-id": "list", "encrypted-key-metadata": "AAAA", "encrypted-by-id": "master"}]})
    change(Path(table.snapshots[0]["manifest-list"]), lambda content: b"AGS1" + content[::-1])
    # The test's own name is in the table's path.
    with pytest.raises(FAILURES) as failure:
        db.query(f"SELECT * FROM {table.scan}")
    assert "encrypt" in str(failure.value).replace(str(table.folder), "")


def test_a_vector_in_another_partition_than_its_data_file(db, new_table):
    table = new_table(column(1, "id", "int"), column(2, "p", "int"), version=3, partition_by=[("p", "identity")])
    data = table.data([(1, 1), (2, 1)], partition=(1,))
    table.commit(data)
    table.commit(replace(table.vectors({data: [0]})[0], partition=(2,)))
    assert_refused(db, table.scan, data.path.name)


def test_a_page_index_that_counts_more_pages_than_it_holds(db, new_table):
    table = new_table(column(1, "id", "int"))
    pages = {"write_page_index": True, "data_page_size": 1000, "write_batch_size": 100, "use_dictionary": False}
    data = table.data([(n,) for n in range(5000)], **pages)
    content = data.path.read_bytes()
    # The offsets are the last list before the footer, and its length follows its header.
    count = content.rindex(b"\x19\xfc", 0, -8 - int.from_bytes(content[-8:-4], "little")) + 2
    data.path.write_bytes(content[:count] + b"\xff\xff\xff\xff\x07" + content[count:][5:])
    table.commit(data)
    assert_refused(db, f"{table.scan} WHERE id = 77", "page index is corrupt")
