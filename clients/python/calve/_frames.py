"""pandas, Polars and Arrow data as a stream of record batches that a server takes, and a result as a pandas frame."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.dataset

from calve import _parameters, _results
from calve._errors import misuse

if TYPE_CHECKING:
    import pandas

_BATCH_BYTES = 4 << 20
_POLARS_ROWS = 1 << 17


def batches(data: Any) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """There is at least one batch, since ADBC sends nothing otherwise."""
    source = _reader(data)
    # A slice of views is sent with all the text of the whole.
    schema = pa.schema([_without_views(field) for field in source.schema])

    def pieces() -> Iterator[pa.RecordBatch]:
        is_empty = True
        for batch in source:
            rows = max(1, batch.num_rows * _BATCH_BYTES // max(1, batch.nbytes))
            for start in range(0, batch.num_rows, rows):
                is_empty = False
                piece = batch.slice(start, rows)
                yield piece if schema.equals(source.schema) else piece.cast(schema)
        if is_empty:
            yield pa.RecordBatch.from_pylist([], schema)

    return schema, pieces()


def _reader(data: Any) -> pa.RecordBatchReader:
    # Neither library is imported for data that cannot be its own.
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    try:
        if pandas is not None and isinstance(data, pandas.DataFrame):
            return _of_pandas(data).to_reader()
        if polars is not None and isinstance(data, polars.DataFrame):
            return _of_polars(data.clear(), data.iter_slices(_POLARS_ROWS))
        if polars is not None and isinstance(data, polars.LazyFrame):
            return _of_polars(polars.DataFrame(schema=data.collect_schema()), data.collect_batches())
        if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
            return _with_room(pa.table(_parameters.records(data)), None).to_reader()
        if isinstance(data, pyarrow.dataset.Dataset):
            return data.scanner().to_reader()
        if hasattr(data, "__arrow_c_stream__"):
            return data if isinstance(data, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(data)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise misuse(f"the data has no Arrow form: {'; '.join(map(str, error.args))}") from None
    raise misuse(f"give a pandas or Polars frame, Arrow data or a list of dicts, not a {type(data).__name__}")


def _of_pandas(frame: Any) -> pa.Table:
    if frame.columns.nlevels > 1:
        raise misuse("the frame's columns have several levels; give each one name")
    if frame.index.name is None and frame.index.nlevels == 1 and frame.index.dtype.kind not in "iu" and len(frame):
        raise misuse(
            "the frame's index has no name; keep it with rename_axis(), or drop it with reset_index(drop=True)"
        )
    frame = _with_index(frame)
    table = pa.Table.from_pandas(frame, preserve_index=False)
    for field in table.schema:
        if getattr(field.type, "extension_name", "").startswith("pandas."):
            raise misuse(
                f"column {field.name!r} is of {field.type.extension_name}, which no table has; convert it first"
            )
    return _with_room(table, [str(name) for name, kind in frame.dtypes.items() if kind.name == "object"])


def _with_room(table: pa.Table, guessed: list[str] | None) -> pa.Table:
    """A decimal type that was guessed from the values would be too narrow for the next larger one."""
    for index, field in enumerate(table.schema):
        if pa.types.is_decimal128(field.type) and (guessed is None or field.name in guessed):
            table = table.set_column(index, field.name, table[index].cast(pa.decimal128(38, field.type.scale)))
    return table


def to_pandas(table: pa.Table) -> "pandas.DataFrame":
    """PyArrow's own conversion makes floats of whole numbers beside a null, at any depth, and so loses digits."""
    import pandas

    def series(column: pa.ChunkedArray) -> Any:
        if _results.is_variant(column.type):
            return pandas.Series(_results.values(column), dtype=object)
        if pa.types.is_nested(column.type):
            return pandas.Series(pandas.arrays.ArrowExtensionArray(column))
        if pa.types.is_integer(column.type) and column.null_count:
            nullable = pandas.api.types.pandas_dtype(str(column.type).replace("int", "Int").replace("uI", "UI"))
            return column.to_pandas(types_mapper=lambda _: nullable)
        return column.to_pandas()

    frame = pandas.DataFrame(dict(enumerate(map(series, table.columns))), copy=False)
    frame.columns = table.column_names
    return frame


def _with_index(frame: Any) -> Any:
    """A named index becomes columns, unless it only repeats them."""
    named = [name for name in frame.index.names if name is not None]
    for name in named:
        if name in frame.columns and not frame.index.get_level_values(name).equals(frame.set_index(name).index):
            raise misuse(f"the frame has both an index and a column named {name!r}; rename one")
    added = [name for name in named if name not in frame.columns]
    return frame.reset_index(added) if added else frame


def _of_polars(empty: Any, frames: Iterable[Any]) -> pa.RecordBatchReader:
    if objects := [name for name, kind in empty.schema.items() if kind.is_object()]:
        raise misuse(f"column {objects[0]!r} holds Python objects, which no table has; convert it first")
    schema = empty.to_arrow().schema
    return pa.RecordBatchReader.from_batches(schema, (it for frame in frames for it in frame.to_arrow().to_batches()))


def _without_views(field: pa.Field) -> pa.Field:
    plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    if pa.types.is_struct(field.type):
        return field.with_type(pa.struct([_without_views(each) for each in field.type]))
    if pa.types.is_list(field.type) or pa.types.is_large_list(field.type):
        element = _without_views(field.type.value_field)
        return field if element == field.type.value_field else field.with_type(pa.large_list(element))
    return field.with_type(next((to for view, to in plain.items() if field.type == view), field.type))
