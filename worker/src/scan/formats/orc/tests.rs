use std::io::Cursor;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{Int64Type, TimeUnit};
use datafusion::common::Result;
use orc_rust::ArrowWriterBuilder;
use orc_rust::compression::CompressionType;
use orc_rust::proto::column_encoding::Kind as Encoding;
use orc_rust::proto::stream::Kind as StreamKind;
use orc_rust::proto::r#type::Kind;
use orc_rust::proto::{ColumnEncoding, CompressionKind, StripeFooter, Type};

use super::column::ColumnReader;
use super::streams::{Codec, Streams};
use super::timestamp::Clock;
use super::unsigned::Unsigned;
use super::{open, schema};
use crate::scan::formats::input::testing::{all, count, object, runs};

/// Rows of a text that is sometimes null and of their own position, in stripes of these sizes.
fn numbered(compression: Option<CompressionType>, sizes: &[i64]) -> Vec<u8> {
    let batch = |rows: std::ops::Range<i64>| {
        let text: StringArray = rows.clone().map(|n| (n % 3 > 0).then(|| format!("text number {n}"))).collect();
        let numbers = Arc::new(Int64Array::from_iter_values(rows));
        RecordBatch::try_from_iter_with_nullable([("text", Arc::new(text) as ArrayRef, true), ("n", numbers, false)])
            .unwrap()
    };
    let (mut file, mut start) = (Vec::new(), 0);
    let mut builder = ArrowWriterBuilder::new(&mut file, batch(0..0).schema());
    if let Some(compression) = compression {
        builder = builder.with_compression(compression);
    }
    let mut writer = builder.try_build().unwrap();
    for size in sizes {
        writer.write(&batch(start..start + size)).unwrap();
        writer.flush_stripe().unwrap();
        start += size;
    }
    writer.close().unwrap();
    file
}

async fn read(file: &[u8]) -> Result<Vec<RecordBatch>> {
    all(open(object(file).await).await?).await
}

#[tokio::test]
async fn byte_ranges_share_the_stripes_and_keep_their_positions() {
    let file = numbered(Some(CompressionType::Zlib), &[150, 1, 320, 40]);
    let mut splits = Vec::new();
    for middle in (0..file.len() as u64).step_by(97) {
        let mut positions = Vec::new();
        for bytes in [0..middle, middle..u64::MAX] {
            splits.push(positions.len());
            for run in runs(open(object(&file).await).await.unwrap(), &[1], bytes).await.unwrap() {
                let numbers = run.batch.column(0).as_primitive::<Int64Type>().values();
                assert_eq!(numbers[0] as u64, run.position);
                positions.extend_from_slice(numbers);
            }
        }
        assert!(positions.into_iter().eq(0..511));
    }
    assert!(splits.contains(&150) && splits.contains(&471));
    let counted = runs(open(object(&file).await).await.unwrap(), &[], 0..u64::MAX).await.unwrap();
    assert_eq!(counted.iter().map(|run| run.batch.num_rows()).sum::<usize>(), 511);
}

#[tokio::test]
async fn a_cut_is_an_error() {
    let file = numbered(None, &[5, 5]);
    assert_eq!(count(&read(&file).await.unwrap()), 10);
    for length in 0..file.len() {
        assert!(read(&file[..length]).await.is_err(), "{length}");
    }
}

#[tokio::test]
async fn a_changed_byte_never_loses_rows() {
    use CompressionType::{Lz4, Snappy, Zlib, Zstd};
    for compression in [None, Some(Zlib), Some(Snappy), Some(Lz4), Some(Zstd)] {
        let file = numbered(compression, &[8, 8]);
        for (index, flip) in (0..file.len()).flat_map(|index| [(index, 0x01), (index, 0xff)]) {
            let mut damaged = file.clone();
            damaged[index] ^= flip;
            assert!(
                read(&damaged).await.map_or(true, |batches| count(&batches) == 16),
                "{compression:?} {index} {flip}"
            );
        }
    }
}

fn stored(kind: Kind, subtypes: &[u32]) -> Type {
    let field_names = subtypes.iter().map(|id| format!("c{id}")).collect();
    Type { kind: Some(kind as i32), subtypes: subtypes.to_vec(), field_names, ..Default::default() }
}

#[test]
fn types_in_a_cycle_or_too_deep_are_refused() {
    let refusal = |types: &[Type]| schema::columns(types).err().unwrap().to_string();
    assert!(refusal(&[stored(Kind::Struct, &[1]), stored(Kind::List, &[1])]).contains("type number 1 is invalid"));
    assert!(refusal(&[]).contains("type number 0 is invalid"));
    let deep: Vec<_> = (1..100_000).map(|child| stored(Kind::Struct, &[child])).collect();
    assert!(refusal(&deep).contains("nests more than"));
}

/// The error in reading rows of the first column, from streams in the first run-length encoding.
fn refusal(types: &[Type], encoding: ColumnEncoding, streams: &[(StreamKind, &[u8])], rows: usize) -> String {
    let mut streams = Streams {
        codec: Codec::new(CompressionKind::None, None).unwrap(),
        footer: StripeFooter { columns: vec![encoding; types.len()], ..Default::default() },
        bytes: streams.iter().map(|(kind, bytes)| ((1, *kind), bytes.to_vec().into())).collect(),
    };
    let reader = ColumnReader::new(&schema::columns(types).unwrap()[0], &mut streams);
    reader.and_then(|mut reader| reader.next(rows, None)).unwrap_err().to_string()
}

#[test]
fn lengths_are_checked_before_memory_is_allocated() {
    let root = || stored(Kind::Struct, &[1]);
    let list = [root(), stored(Kind::List, &[2]), stored(Kind::Long, &[])];
    let huge: &[u8] = &[0xff, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x01];
    assert!(refusal(&list, Default::default(), &[(StreamKind::Length, huge)], 1).contains("elements in 1 rows"));
    let dictionary = ColumnEncoding {
        kind: Some(Encoding::Dictionary as i32),
        dictionary_size: Some(u32::MAX),
        bloom_encoding: None,
    };
    assert!(refusal(&[root(), stored(Kind::String, &[])], dictionary, &[], 1).contains("no valid encoding"));
}

#[test]
fn a_short_stream_of_nulls_is_an_error() {
    let types = [stored(Kind::Struct, &[1]), stored(Kind::Long, &[])];
    let streams: [(_, &[u8]); 2] = [(StreamKind::Present, &[0xff, 0x0f]), (StreamKind::Data, &[0x61, 0x00, 0x07])];
    assert!(refusal(&types, Default::default(), &streams, 16).contains("corrupt"));
}

#[test]
fn the_examples_of_the_specification_decode() {
    let patched = [
        0x8e, 0x13, 0x2b, 0x21, 0x07, 0xd0, 0x1e, 0x00, 0x14, 0x70, 0x28, 0x32, 0x3c, 0x46, 0x50, 0x5a, 0x64, 0x6e,
        0x78, 0x82, 0x8c, 0x96, 0xa0, 0xaa, 0xb4, 0xbe, 0xfc, 0xe8,
    ];
    let cases: [(bool, &[u8], Vec<u64>); 7] = [
        (false, &[0x61, 0x00, 0x07], vec![7; 100]),
        (false, &[0x61, 0xff, 0x64], (1..=100).rev().collect()),
        (false, &[0xfb, 0x02, 0x03, 0x06, 0x07, 0x0b], vec![2, 3, 6, 7, 11]),
        (true, &[0x0a, 0x27, 0x10], vec![10_000; 5]),
        (true, &[0x5e, 0x03, 0x5c, 0xa1, 0xab, 0x1e, 0xde, 0xad, 0xbe, 0xef], vec![23_713, 43_806, 57_005, 48_879]),
        (true, &patched, [2030, 2000, 2020, 1_000_000].into_iter().chain((2040..=2190).step_by(10)).collect()),
        (true, &[0xc6, 0x09, 0x02, 0x02, 0x22, 0x42, 0x42, 0x46], vec![2, 3, 5, 7, 11, 13, 17, 19, 23, 29]),
    ];
    for (is_version_2, bytes, expected) in cases {
        let mut decoder = Unsigned::new(Cursor::new(bytes.to_vec()), is_version_2);
        assert_eq!(decoder.next(expected.len(), None).unwrap(), expected);
        assert!(decoder.next(1, None).is_err());
    }
}

#[test]
fn timestamps_show_the_writers_clock() {
    const START: i64 = 1_420_070_400;
    const HALF_A_SECOND: u64 = 5 << 3 | 7;
    let micros = |zone, seconds, nanos| Clock::new(zone, TimeUnit::Microsecond).unwrap().read(seconds, nanos);
    assert_eq!(micros("UTC", -START - 1, HALF_A_SECOND), Some(-1_500_000));
    assert_eq!(micros("UTC", -START - 1, 1_999 << 3), Some(-999_999));
    assert_eq!(micros("", 253_402_300_799 - START, 0), Some(253_402_300_799_000_000));
    assert_eq!(micros("UTC", i64::MAX, 0), None);
    assert_eq!(micros("UTC", 0, 1 << 40), None);
    assert_eq!(micros("GMT+08:00", 0, 0), Some(START * 1_000_000));
    // By July, summer time has put the clock an hour ahead of the seconds that have passed.
    assert_eq!(micros("America/Los_Angeles", 181 * 86_400, 0), Some((START + 181 * 86_400 + 3_600) * 1_000_000));
    assert!(Clock::new("Mars/Olympus", TimeUnit::Microsecond).is_err());
    let nanos = Clock::new("UTC", TimeUnit::Nanosecond).unwrap();
    assert_eq!(nanos.read(0, 1_999 << 3), Some(START * 1_000_000_000 + 1_999));
    assert_eq!(nanos.read(253_402_300_799 - START, 0), None);
}
