//! The rows that `FLATTEN` gives for each value, as a list for the plan to unnest.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, ListArray, StringArray, StructArray, UInt32Array, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use calve_iceberg::arrow::{Variants, to_variants, variant_field};
use calve_iceberg::variant::{Value, Variant};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::ScalarFunctionArgs;

use super::path::{field_path, follow, parse_path};
use super::{collect_parts, is_semi_structured, is_text};
use crate::external;
use crate::functions::kernel::Kernel;

/// Its arguments are INPUT, PATH, OUTER, RECURSIVE and MODE. A row's `parent` is the path of what holds it, which is
/// looked up only for a query that wants THIS: a copy in every row would take the square of an array's size.
pub(super) const ROWS: Kernel = Kernel {
    name: "flatten_rows",
    takes: "as INPUT a variant, an array, an object or a map (use PARSE_JSON on a string), text as PATH and MODE, and \
            booleans as OUTER and RECURSIVE",
    types: |given| match given {
        [input, path, DataType::Boolean, DataType::Boolean, mode]
            if is_semi_structured(input) && is_text(path) && is_text(mode) =>
        {
            let types = vec![input.clone(), DataType::Utf8, DataType::Boolean, DataType::Boolean, DataType::Utf8];
            Some((types, DataType::List(item(columns(input)))))
        }
        _ => None,
    },
    run,
};

/// The key and the value of a list or a map, which keep their types.
fn typed(input: &DataType) -> Option<(Option<&FieldRef>, &FieldRef)> {
    match input {
        DataType::List(item) => Some((None, item)),
        DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
            Some((pair.first(), pair.get(1)?))
        }
        _ => None,
    }
}

fn columns(input: &DataType) -> Fields {
    let like = |field: &FieldRef, name| field.as_ref().clone().with_name(name).with_nullable(true);
    let (key, value) = typed(input).unzip();
    Fields::from(vec![
        key.flatten().map_or_else(|| Field::new("key", DataType::Utf8, true), |key| like(key, "key")),
        Field::new("path", DataType::Utf8, true),
        Field::new("index", DataType::Int64, true),
        value.map_or_else(|| variant_field("value"), |value| like(value, "value")),
        Field::new("parent", DataType::Utf8, true),
    ])
}

fn item(columns: Fields) -> FieldRef {
    Arc::new(Field::new_list_field(DataType::Struct(columns), true))
}

/// What to do with one value.
struct Options<'a> {
    path: &'a str,
    is_outer: bool,
    is_recursive: bool,
    takes_objects: bool,
    takes_arrays: bool,
}

impl<'a> Options<'a> {
    fn at(arguments: &'a [ArrayRef], row: usize) -> Result<Self> {
        if arguments[1..].iter().any(|option| option.is_null(row)) {
            return exec_err!("the PATH, OUTER, RECURSIVE and MODE of FLATTEN cannot be NULL");
        }
        let text = |at: usize| arguments[at].as_string::<i32>().value(row);
        let flag = |at: usize| arguments[at].as_boolean().value(row);
        let is = |mode: &str| text(4).eq_ignore_ascii_case(mode);
        let (takes_objects, takes_arrays) = (is("OBJECT") || is("BOTH"), is("ARRAY") || is("BOTH"));
        if !takes_objects && !takes_arrays {
            return exec_err!("the MODE of FLATTEN is 'OBJECT', 'ARRAY' or 'BOTH'");
        }
        Ok(Self { path: text(1), is_outer: flag(2), is_recursive: flag(3), takes_objects, takes_arrays })
    }
}

struct Row<K, V> {
    key: Option<K>,
    path: String,
    index: Option<i64>,
    value: Option<V>,
    parent: String,
}

/// The rows of all the values, and how many each gave.
type Expanded<K, V> = (Vec<Row<K, V>>, Vec<usize>);

fn expand<K, V>(
    arguments: &[ArrayRef],
    mut add: impl FnMut(usize, &Options<'_>, &mut Vec<Row<K, V>>) -> Result<()>,
) -> Result<Expanded<K, V>> {
    let (mut rows, mut counts, mut bytes) = (Vec::new(), Vec::new(), 0);
    for at in 0..arguments[0].len() {
        let (options, before) = (Options::at(arguments, at)?, rows.len());
        add(at, &options, &mut rows)?;
        if options.is_outer && rows.len() == before {
            rows.push(Row {
                key: None,
                path: options.path.into(),
                index: None,
                value: None,
                parent: options.path.into(),
            });
        }
        counts.push(rows.len() - before);
        bytes += rows[before..].iter().map(|row| row.path.len() + 1).sum::<usize>();
        if bytes > i32::MAX as usize {
            return exec_err!("FLATTEN makes more than 2 GiB of paths from one batch of rows");
        }
    }
    Ok((rows, counts))
}

fn assemble<K, V>(
    input: &DataType,
    rows: &[Row<K, V>],
    counts: Vec<usize>,
    [keys, values]: [ArrayRef; 2],
) -> Result<ArrayRef> {
    let arrays: Vec<ArrayRef> = vec![
        keys,
        Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.path))),
        Arc::new(rows.iter().map(|row| row.index).collect::<Int64Array>()),
        values,
        Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.parent))),
    ];
    let rows = Arc::new(StructArray::try_new(columns(input), arrays, None)?);
    Ok(Arc::new(ListArray::try_new(item(columns(input)), OffsetBuffer::from_lengths(counts), rows, None)?))
}

fn run(arguments: &[ArrayRef], _: &ScalarFunctionArgs) -> Result<ArrayRef> {
    let input = &arguments[0];
    match (input.as_list_opt::<i32>(), input.as_map_opt()) {
        (Some(lists), _) => of_typed(arguments, lists.offsets(), None, lists.values()),
        (_, Some(maps)) => of_typed(arguments, maps.offsets(), Some(maps.keys()), maps.values()),
        _ => of_variants(arguments),
    }
}

fn of_typed(arguments: &[ArrayRef], offsets: &[i32], keys: Option<&ArrayRef>, values: &ArrayRef) -> Result<ArrayRef> {
    let names =
        keys.map(|keys| arrow::util::display::ArrayFormatter::try_new(keys, &Default::default())).transpose()?;
    let (rows, counts) = expand::<(), u32>(arguments, |at, options, rows| {
        if arguments[0].is_valid(at) && if keys.is_some() { options.takes_objects } else { options.takes_arrays } {
            for (item, index) in (offsets[at] as u32..offsets[at + 1] as u32).zip(0..) {
                let name = names.as_ref().map(|names| names.value(item as usize).try_to_string()).transpose()?;
                let path = name.map_or_else(|| format!("[{index}]"), |name| field_path("", &name));
                let index = keys.is_none().then_some(index);
                rows.push(Row { key: None, path, index, value: Some(item), parent: String::new() });
            }
        }
        Ok(())
    })?;
    let items: UInt32Array = rows.iter().map(|row| row.value).collect();
    let keys = keys.map_or_else(|| Ok(new_null_array(&DataType::Utf8, rows.len())), |keys| take(keys, &items, None))?;
    assemble(arguments[0].data_type(), &rows, counts, [keys, take(values, &items, None)?])
}

fn of_variants(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let variants = to_variants(&arguments[0]).map_err(external)?;
    let variants = Variants::new(&variants).map_err(external)?;
    let (rows, counts) = expand(arguments, |at, options, rows| {
        let steps = if options.path.is_empty() { Vec::new() } else { parse_path(options.path)? };
        let mut add = || {
            let Some(start) = variants.get(at)?.map(|whole| follow(whole, &steps)).transpose()?.flatten() else {
                return Ok(());
            };
            start.validate()?;
            add_items(start, options.path, options, rows)
        };
        add().map_err(external)
    })?;
    let keys = Arc::new(rows.iter().map(|row| row.key).collect::<StringArray>());
    let values = collect_parts(rows.iter().map(|row| row.value))?;
    assemble(arguments[0].data_type(), &rows, counts, [keys, values])
}

fn add_items<'a>(
    container: Variant<'a>,
    parent: &str,
    options: &Options<'_>,
    rows: &mut Vec<Row<&'a str, Variant<'a>>>,
) -> calve_iceberg::Result<()> {
    let items: Vec<_> = match container.decode()? {
        Value::Array(elements) if options.takes_arrays => {
            elements.elements()?.into_iter().map(|item| (None, item)).collect()
        }
        Value::Object(fields) if options.takes_objects => {
            fields.fields()?.into_iter().map(|(name, item)| (Some(name), item)).collect()
        }
        _ => return Ok(()),
    };
    for ((key, value), index) in items.into_iter().zip(0..) {
        let path = key.map_or_else(|| format!("{parent}[{index}]"), |name| field_path(parent, name));
        let index = key.is_none().then_some(index);
        rows.push(Row { key, path: path.clone(), index, value: Some(value), parent: parent.into() });
        if options.is_recursive {
            add_items(value, &path, options, rows)?;
        }
    }
    Ok(())
}
