use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryArray, Decimal128Array, FixedSizeBinaryArray, Float64Array, Float64Builder, Int32Builder,
    Int64Array, ListArray, MapBuilder, StringArray, StructArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field};
use calve_iceberg::arrow::{variant_array, variant_field};
use calve_iceberg::variant::Encoded;
use futures::stream;

use super::*;

async fn printed(format: Format, columns: Vec<(&str, ArrayRef)>) -> String {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut out = Vec::new();
    print(&mut out, None, format, &batch.schema(), stream::iter([Ok(batch.clone())])).await.unwrap();
    String::from_utf8(out).unwrap()
}

#[tokio::test]
async fn json_loses_no_number_and_no_column() {
    let decimals =
        Decimal128Array::from(vec![Some(10_i128.pow(37) + 1), None]).with_precision_and_scale(38, 2).unwrap();
    let columns: Vec<(_, ArrayRef)> = vec![
        ("a", Arc::new(decimals)),
        ("a", Arc::new(Int64Array::from(vec![i64::MAX, 0]))),
        ("a_2", Arc::new(Float64Array::from(vec![f64::NAN, f64::NEG_INFINITY]))),
    ];
    let first = r#"{"a":100000000000000000000000000000000000.01,"a_3":9223372036854775807,"a_2":"NaN"}"#;
    let second = r#"{"a":null,"a_3":0,"a_2":"-Infinity"}"#;
    assert_eq!(printed(Format::Json, columns).await, format!("[{first},{second}]\n"));
}

#[tokio::test]
async fn nested_values_are_json_at_every_depth() {
    let item = Field::new("element", DataType::FixedSizeBinary(16), true)
        .with_metadata([("ARROW:extension:name".to_owned(), "arrow.uuid".to_owned())].into());
    let uuids = FixedSizeBinaryArray::try_from_sparse_iter_with_size([Some([0xab; 16]), None].into_iter(), 16).unwrap();
    let list: ArrayRef = Arc::new(ListArray::new(item.into(), OffsetBuffer::from_lengths([2]), Arc::new(uuids), None));
    let mut map = MapBuilder::new(None, Int32Builder::new(), Float64Builder::new());
    map.keys().append_value(7);
    map.values().append_value(f64::INFINITY);
    map.append(true).unwrap();
    let nested = StructArray::try_from(vec![("ids", list), ("by\"key", Arc::new(map.finish()))]).unwrap();
    assert_eq!(
        printed(Format::Json, vec![("s", Arc::new(nested))]).await.trim_end(),
        r#"[{"s":{"ids":["abababab-abab-abab-abab-abababababab",null],"by\"key":{"7":"Infinity"}}}]"#
    );
}

#[tokio::test]
async fn variants_are_json_and_geometries_are_text() {
    let encoded = Encoded::from_json(r#"{"a":["x",1.50]}"#).unwrap();
    let twice = |bytes: &[u8]| BinaryArray::from(vec![bytes; 2]);
    let variants =
        variant_array(twice(&encoded.metadata), twice(&encoded.value), Some(vec![true, false].into())).unwrap();
    let point = [&[1, 1, 0, 0, 0][..], &1.5_f64.to_le_bytes(), &2_f64.to_le_bytes()].concat();
    let shape = Field::new("g", DataType::Binary, true)
        .with_metadata([("ARROW:extension:name".to_owned(), "geoarrow.wkb".to_owned())].into());
    let fields = vec![variant_field("v"), shape].into();
    let nested = StructArray::new(fields, vec![variants.clone(), Arc::new(twice(&point))], None);
    assert_eq!(
        printed(Format::Json, vec![("s", Arc::new(nested))]).await.trim_end(),
        r#"[{"s":{"v":{"a":["x",1.50]},"g":"POINT(1.5 2)"}},{"s":{"v":null,"g":"POINT(1.5 2)"}}]"#
    );
    assert_eq!(printed(Format::Csv, vec![("v", variants)]).await, "v\n\"{\"\"a\"\":[\"\"x\"\",1.50]}\"\n\n");
}

#[tokio::test]
async fn csv_tells_null_from_the_empty_string() {
    let text: ArrayRef = Arc::new(StringArray::from(vec![None, Some(""), Some("a,\"b\"\n")]));
    let columns = vec![("n", Arc::new(Int64Array::from(vec![1, 2, 3])) as ArrayRef), ("x,y", text.clone())];
    assert_eq!(printed(Format::Csv, columns).await, "n,\"x,y\"\n1,\n2,\"\"\n3,\"a,\"\"b\"\"\n\"\n");
    assert_eq!(printed(Format::Csv, vec![("x", text.slice(0, 0))]).await, "x\n");
    assert_eq!(printed(Format::Json, vec![("x", text.slice(0, 0))]).await, "[]\n");
}

#[tokio::test]
async fn a_table_is_aligned_and_spells_out_control_characters() {
    let text: ArrayRef = Arc::new(StringArray::from(vec![Some("日本\ntwo"), Some("\x1b[2J"), None]));
    let expected = r"
┌─────┬───────────┐
│   n │ s\t       │
├─────┼───────────┤
│   1 │ 日本      │
│     │ two       │
│ 100 │ \u{1b}[2J │
│   3 │ NULL      │
└─────┴───────────┘
";
    let columns = vec![("n", Arc::new(Int64Array::from(vec![1, 100, 3])) as ArrayRef), ("s\t", text)];
    assert_eq!(printed(Format::Table, columns).await, expected.trim_start());
}

#[tokio::test]
async fn a_long_table_is_printed_before_its_end_arrives() {
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..5000));
    let batch = RecordBatch::try_from_iter([("n", numbers)]).unwrap();
    let batches = stream::iter([Ok(batch.clone()), Err(tonic::Status::internal("broke").into())]);
    let mut out = Vec::new();
    assert!(print(&mut out, None, Format::Table, &batch.schema(), batches).await.is_err());
    assert!(String::from_utf8(out).unwrap().ends_with("│ 4999 │\n"));
}

#[tokio::test]
async fn a_single_wide_column_has_no_frame() {
    let (line, rule) = ("x".repeat(200), "─".repeat(76));
    let text: ArrayRef = Arc::new(StringArray::from(vec![line.as_str(), "y"]));
    assert_eq!(
        printed(Format::Table, vec![("plan", text)]).await,
        format!("{rule}\nplan\n{rule}\n{line}\ny\n{rule}\n")
    );
}

async fn in_window(window: usize, columns: Vec<(&str, ArrayRef)>) -> String {
    let (batch, mut out) = (RecordBatch::try_from_iter(columns).unwrap(), Vec::new());
    print(&mut out, Some(window), Format::Table, &batch.schema(), stream::iter([Ok(batch.clone())])).await.unwrap();
    String::from_utf8(out).unwrap()
}

#[tokio::test]
async fn a_window_wraps_text_and_then_stacks_the_columns() {
    let columns: Vec<(_, ArrayRef)> = vec![
        ("n", Arc::new(Int64Array::from(vec![1_234_567_890_123_456]))),
        ("text", Arc::new(StringArray::from(vec!["two words 漢字漢字漢字漢字漢字"]))),
    ];
    let framed = "
┌──────────────────┬───────────────┐
│                n │ text          │
├──────────────────┼───────────────┤
│ 1234567890123456 │ two words     │
│                  │ 漢字漢字漢字  │
│                  │ 漢字漢字      │
└──────────────────┴───────────────┘
";
    assert_eq!(in_window(36, columns.clone()).await, framed.trim_start());
    let stacked = "
─ row 1 ──────────────────────
n    │ 1234567890123456
text │ two words\x20
     │ 漢字漢字漢字漢字漢字
──────────────────────────────
";
    assert_eq!(in_window(30, columns.clone()).await, stacked.trim_start());
    for window in 1..60 {
        assert_eq!(in_window(window, columns.clone()).await.matches('漢').count(), 5);
    }
}

#[test]
fn an_excerpt_keeps_its_place_in_view() {
    assert_eq!(excerpt("SELECT 1,\n\t'漢', oops\nFROM t", 18..22, 7, 80), "  8 |  '漢', oops\n             ^^^^");
    let long = format!("{}oops{}", "a ".repeat(100), " b".repeat(100));
    assert_eq!(excerpt(&long, 200..204, 1, 26), "  1 | … a a a a oops b b …\n                ^^^^");
    assert_eq!(excerpt("SELECT (", 8..8, 1, 80), "  1 | SELECT (\n              ^");
}
