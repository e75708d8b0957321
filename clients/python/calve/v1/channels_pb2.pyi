from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ChannelName(_message.Message):
    __slots__ = ("table", "channel")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_FIELD_NUMBER: _ClassVar[int]
    table: str
    channel: str
    def __init__(self, table: _Optional[str] = ..., channel: _Optional[str] = ...) -> None: ...

class WriteRequest(_message.Message):
    __slots__ = ("open", "rows")
    OPEN_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    open: OpenChannel
    rows: ChannelRows
    def __init__(self, open: _Optional[_Union[OpenChannel, _Mapping]] = ..., rows: _Optional[_Union[ChannelRows, _Mapping]] = ...) -> None: ...

class OpenChannel(_message.Message):
    __slots__ = ("table", "channel", "key", "order_by", "delete_column", "debezium", "order_from", "max_lag_ms")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    ORDER_BY_FIELD_NUMBER: _ClassVar[int]
    DELETE_COLUMN_FIELD_NUMBER: _ClassVar[int]
    DEBEZIUM_FIELD_NUMBER: _ClassVar[int]
    ORDER_FROM_FIELD_NUMBER: _ClassVar[int]
    MAX_LAG_MS_FIELD_NUMBER: _ClassVar[int]
    table: str
    channel: str
    key: _containers.RepeatedScalarFieldContainer[str]
    order_by: str
    delete_column: str
    debezium: bool
    order_from: str
    max_lag_ms: int
    def __init__(self, table: _Optional[str] = ..., channel: _Optional[str] = ..., key: _Optional[_Iterable[str]] = ..., order_by: _Optional[str] = ..., delete_column: _Optional[str] = ..., debezium: bool = ..., order_from: _Optional[str] = ..., max_lag_ms: _Optional[int] = ...) -> None: ...

class ChannelRows(_message.Message):
    __slots__ = ("offset_token", "arrow", "json", "flush")
    OFFSET_TOKEN_FIELD_NUMBER: _ClassVar[int]
    ARROW_FIELD_NUMBER: _ClassVar[int]
    JSON_FIELD_NUMBER: _ClassVar[int]
    FLUSH_FIELD_NUMBER: _ClassVar[int]
    offset_token: str
    arrow: bytes
    json: bytes
    flush: bool
    def __init__(self, offset_token: _Optional[str] = ..., arrow: _Optional[bytes] = ..., json: _Optional[bytes] = ..., flush: bool = ...) -> None: ...

class ChannelStatus(_message.Message):
    __slots__ = ("offset_token", "rows", "committed_ms", "messages")
    OFFSET_TOKEN_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    COMMITTED_MS_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    offset_token: str
    rows: int
    committed_ms: int
    messages: int
    def __init__(self, offset_token: _Optional[str] = ..., rows: _Optional[int] = ..., committed_ms: _Optional[int] = ..., messages: _Optional[int] = ...) -> None: ...
