"""The little of etcd's protocol buffers that the proxy reads and rewrites. Numbers are those of its `rpc.proto`."""

from collections.abc import Callable, Iterator

TOKENS = b"/calve/catalog/tokens/"
OBJECTS = b"/calve/catalog/objects/"

_VARINT, _BYTES = 0, 2
_TXN_COMPARE, _TXN_SUCCESS, _COMPARE_KEY, _OP_PUT, _PUT_KEY = 1, 2, 3, 2, 1


def field(tag: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(tag << 3 | _VARINT) + _varint(value)
    return _varint(tag << 3 | _BYTES) + _varint(len(value)) + value


def number(message: bytes, tag: int) -> int:
    return next((value for found, value in _fields(message) if found == tag and isinstance(value, int)), 0)


def part(message: bytes, tag: int) -> bytes:
    return next((value for found, value in _fields(message) if found == tag and isinstance(value, bytes)), b"")


def is_commit(txn: bytes) -> bool:
    """Whether a transaction moves a table's pointer. One that only stores a token starts or aborts a write."""
    keys = [_put_key(op) for tag, op in _fields(txn) if tag == _TXN_SUCCESS and isinstance(op, bytes)]
    return all(any(key.startswith(prefix) for key in keys) for prefix in (TOKENS, OBJECTS))


def without_comparisons(txn: bytes, prefix: bytes) -> bytes:
    return _without(txn, _TXN_COMPARE, lambda compare: part(compare, _COMPARE_KEY).startswith(prefix))


def without_puts(txn: bytes, prefix: bytes) -> bytes:
    return _without(txn, _TXN_SUCCESS, lambda op: _put_key(op).startswith(prefix))


def _put_key(op: bytes) -> bytes:
    return part(part(op, _OP_PUT), _PUT_KEY)


def _without(message: bytes, tag: int, goes: Callable[[bytes], bool]) -> bytes:
    return b"".join(
        field(found, value)
        for found, value in _fields(message)
        if not (found == tag and isinstance(value, bytes) and goes(value))
    )


def _fields(message: bytes) -> Iterator[tuple[int, int | bytes]]:
    at = 0
    while at < len(message):
        key, at = _read_varint(message, at)
        value, at = _read_varint(message, at)
        if key & 7 == _VARINT:
            yield key >> 3, value
        elif key & 7 == _BYTES:
            yield key >> 3, message[at : at + value]
            at += value
        else:
            raise ValueError(f"field {key >> 3} has the wire type {key & 7}")


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _read_varint(message: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while message[at] >= 128:
        value, shift, at = value | (message[at] & 127) << shift, shift + 7, at + 1
    return value | message[at] << shift, at + 1
