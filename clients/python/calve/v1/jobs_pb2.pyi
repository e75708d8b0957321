from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Mode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    MODE_APPEND: _ClassVar[Mode]
    MODE_OVERWRITE: _ClassVar[Mode]
    MODE_REPLACE_PARTITIONS: _ClassVar[Mode]
    MODE_UPSERT: _ClassVar[Mode]

class Format(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FORMAT_UNSPECIFIED: _ClassVar[Format]
    FORMAT_PARQUET: _ClassVar[Format]
    FORMAT_CSV: _ClassVar[Format]
    FORMAT_JSON: _ClassVar[Format]
    FORMAT_ARROW: _ClassVar[Format]
    FORMAT_AVRO: _ClassVar[Format]

class JobState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    JOB_STATE_UNSPECIFIED: _ClassVar[JobState]
    JOB_STATE_RUNNING: _ClassVar[JobState]
    JOB_STATE_SUCCEEDED: _ClassVar[JobState]
    JOB_STATE_FAILED: _ClassVar[JobState]
    JOB_STATE_CANCELLED: _ClassVar[JobState]
MODE_APPEND: Mode
MODE_OVERWRITE: Mode
MODE_REPLACE_PARTITIONS: Mode
MODE_UPSERT: Mode
FORMAT_UNSPECIFIED: Format
FORMAT_PARQUET: Format
FORMAT_CSV: Format
FORMAT_JSON: Format
FORMAT_ARROW: Format
FORMAT_AVRO: Format
JOB_STATE_UNSPECIFIED: JobState
JOB_STATE_RUNNING: JobState
JOB_STATE_SUCCEEDED: JobState
JOB_STATE_FAILED: JobState
JOB_STATE_CANCELLED: JobState

class SubmitRequest(_message.Message):
    __slots__ = ("job_id", "table", "sources", "create", "options", "mode", "key", "branch", "more_tables")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    CREATE_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    MORE_TABLES_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    table: str
    sources: _containers.RepeatedScalarFieldContainer[str]
    create: bool
    options: ReadOptions
    mode: Mode
    key: _containers.RepeatedScalarFieldContainer[str]
    branch: str
    more_tables: _containers.RepeatedCompositeFieldContainer[TableLoad]
    def __init__(self, job_id: _Optional[str] = ..., table: _Optional[str] = ..., sources: _Optional[_Iterable[str]] = ..., create: bool = ..., options: _Optional[_Union[ReadOptions, _Mapping]] = ..., mode: _Optional[_Union[Mode, str]] = ..., key: _Optional[_Iterable[str]] = ..., branch: _Optional[str] = ..., more_tables: _Optional[_Iterable[_Union[TableLoad, _Mapping]]] = ...) -> None: ...

class TableLoad(_message.Message):
    __slots__ = ("table", "sources", "create", "options", "mode", "key", "branch")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    CREATE_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    table: str
    sources: _containers.RepeatedScalarFieldContainer[str]
    create: bool
    options: ReadOptions
    mode: Mode
    key: _containers.RepeatedScalarFieldContainer[str]
    branch: str
    def __init__(self, table: _Optional[str] = ..., sources: _Optional[_Iterable[str]] = ..., create: bool = ..., options: _Optional[_Union[ReadOptions, _Mapping]] = ..., mode: _Optional[_Union[Mode, str]] = ..., key: _Optional[_Iterable[str]] = ..., branch: _Optional[str] = ...) -> None: ...

class ReadOptions(_message.Message):
    __slots__ = ("format", "delimiter", "skip_rows", "header", "nulls", "date_format", "decimal_comma", "thousands", "ignore_folder_names", "encoding")
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    DELIMITER_FIELD_NUMBER: _ClassVar[int]
    SKIP_ROWS_FIELD_NUMBER: _ClassVar[int]
    HEADER_FIELD_NUMBER: _ClassVar[int]
    NULLS_FIELD_NUMBER: _ClassVar[int]
    DATE_FORMAT_FIELD_NUMBER: _ClassVar[int]
    DECIMAL_COMMA_FIELD_NUMBER: _ClassVar[int]
    THOUSANDS_FIELD_NUMBER: _ClassVar[int]
    IGNORE_FOLDER_NAMES_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    format: Format
    delimiter: str
    skip_rows: int
    header: bool
    nulls: _containers.RepeatedScalarFieldContainer[str]
    date_format: str
    decimal_comma: bool
    thousands: str
    ignore_folder_names: bool
    encoding: str
    def __init__(self, format: _Optional[_Union[Format, str]] = ..., delimiter: _Optional[str] = ..., skip_rows: _Optional[int] = ..., header: bool = ..., nulls: _Optional[_Iterable[str]] = ..., date_format: _Optional[str] = ..., decimal_comma: bool = ..., thousands: _Optional[str] = ..., ignore_folder_names: bool = ..., encoding: _Optional[str] = ...) -> None: ...

class SubmitFilesRequest(_message.Message):
    __slots__ = ("request", "name", "data", "finish", "table_number")
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    FINISH_FIELD_NUMBER: _ClassVar[int]
    TABLE_NUMBER_FIELD_NUMBER: _ClassVar[int]
    request: SubmitRequest
    name: str
    data: bytes
    finish: Finish
    table_number: int
    def __init__(self, request: _Optional[_Union[SubmitRequest, _Mapping]] = ..., name: _Optional[str] = ..., data: _Optional[bytes] = ..., finish: _Optional[_Union[Finish, _Mapping]] = ..., table_number: _Optional[int] = ...) -> None: ...

class SubmitArrowRequest(_message.Message):
    __slots__ = ("request", "data", "finish")
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    FINISH_FIELD_NUMBER: _ClassVar[int]
    request: SubmitRequest
    data: bytes
    finish: Finish
    def __init__(self, request: _Optional[_Union[SubmitRequest, _Mapping]] = ..., data: _Optional[bytes] = ..., finish: _Optional[_Union[Finish, _Mapping]] = ...) -> None: ...

class Finish(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Job(_message.Message):
    __slots__ = ("job_id", "table", "state", "error", "rows", "data_files", "data_bytes", "source_files", "source_bytes", "source_rows", "submitted_ms", "finished_ms", "attempts", "user", "already_submitted", "deleted_rows", "tables")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    DATA_FILES_FIELD_NUMBER: _ClassVar[int]
    DATA_BYTES_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FILES_FIELD_NUMBER: _ClassVar[int]
    SOURCE_BYTES_FIELD_NUMBER: _ClassVar[int]
    SOURCE_ROWS_FIELD_NUMBER: _ClassVar[int]
    SUBMITTED_MS_FIELD_NUMBER: _ClassVar[int]
    FINISHED_MS_FIELD_NUMBER: _ClassVar[int]
    ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    ALREADY_SUBMITTED_FIELD_NUMBER: _ClassVar[int]
    DELETED_ROWS_FIELD_NUMBER: _ClassVar[int]
    TABLES_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    table: str
    state: JobState
    error: str
    rows: int
    data_files: int
    data_bytes: int
    source_files: int
    source_bytes: int
    source_rows: int
    submitted_ms: int
    finished_ms: int
    attempts: int
    user: str
    already_submitted: bool
    deleted_rows: int
    tables: _containers.RepeatedCompositeFieldContainer[TableResult]
    def __init__(self, job_id: _Optional[str] = ..., table: _Optional[str] = ..., state: _Optional[_Union[JobState, str]] = ..., error: _Optional[str] = ..., rows: _Optional[int] = ..., data_files: _Optional[int] = ..., data_bytes: _Optional[int] = ..., source_files: _Optional[int] = ..., source_bytes: _Optional[int] = ..., source_rows: _Optional[int] = ..., submitted_ms: _Optional[int] = ..., finished_ms: _Optional[int] = ..., attempts: _Optional[int] = ..., user: _Optional[str] = ..., already_submitted: bool = ..., deleted_rows: _Optional[int] = ..., tables: _Optional[_Iterable[_Union[TableResult, _Mapping]]] = ...) -> None: ...

class TableResult(_message.Message):
    __slots__ = ("table", "branch", "mode", "rows", "deleted_rows")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    DELETED_ROWS_FIELD_NUMBER: _ClassVar[int]
    table: str
    branch: str
    mode: Mode
    rows: int
    deleted_rows: int
    def __init__(self, table: _Optional[str] = ..., branch: _Optional[str] = ..., mode: _Optional[_Union[Mode, str]] = ..., rows: _Optional[int] = ..., deleted_rows: _Optional[int] = ...) -> None: ...

class GetRequest(_message.Message):
    __slots__ = ("job_id",)
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    def __init__(self, job_id: _Optional[str] = ...) -> None: ...

class WatchRequest(_message.Message):
    __slots__ = ("job_id",)
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    def __init__(self, job_id: _Optional[str] = ...) -> None: ...

class CancelRequest(_message.Message):
    __slots__ = ("job_id",)
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    def __init__(self, job_id: _Optional[str] = ...) -> None: ...

class ListRequest(_message.Message):
    __slots__ = ("page_size", "page_token")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListResponse(_message.Message):
    __slots__ = ("jobs", "next_page_token")
    JOBS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    jobs: _containers.RepeatedCompositeFieldContainer[Job]
    next_page_token: str
    def __init__(self, jobs: _Optional[_Iterable[_Union[Job, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class IdentifyFilesRequest(_message.Message):
    __slots__ = ("sources",)
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    sources: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, sources: _Optional[_Iterable[str]] = ...) -> None: ...

class IdentifyFilesResponse(_message.Message):
    __slots__ = ("identity",)
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    identity: bytes
    def __init__(self, identity: _Optional[bytes] = ...) -> None: ...
