//! Deletion vectors, and the Puffin files that hold them.

use std::fs;
use std::io::Write;

use calve_iceberg::{puffin, read_deletion_vector};
use roaring::{RoaringBitmap, RoaringTreemap};
use serde_json::{Value, json};

use crate::corpus::{corpus, listing};
use crate::table::assert_fails;

fn blob(bitmaps: &[u8]) -> Vec<u8> {
    let body = [&[0xd1, 0xd3, 0x39, 0x64], bitmaps].concat();
    [&(body.len() as u32).to_be_bytes()[..], &body, &crc32fast::hash(&body).to_be_bytes()].concat()
}

fn bitmaps(count: u64, parts: &[(u32, &[u32])]) -> Vec<u8> {
    let mut bytes = count.to_le_bytes().to_vec();
    for (key, positions) in parts {
        bytes.extend(key.to_le_bytes());
        RoaringBitmap::from_iter(*positions).serialize_into(&mut bytes).unwrap();
    }
    bytes
}

fn puffin_file(blobs: &[u8], payload: &[u8], flags: u32) -> Vec<u8> {
    [b"PFA1", blobs, b"PFA1", payload, &(payload.len() as u32).to_le_bytes(), &flags.to_le_bytes(), b"PFA1"].concat()
}

fn footer(vectors: &[(&str, u64, u64)]) -> Vec<u8> {
    let blob = |&(path, offset, length): &(&str, u64, u64)| {
        let properties = json!({"referenced-data-file": path});
        json!({"type": "deletion-vector-v1", "offset": offset, "length": length, "properties": properties})
    };
    json!({"blobs": Value::from_iter(vectors.iter().map(blob))}).to_string().into()
}

#[test]
fn other_libraries_samples_are_read() {
    let Some(root) = corpus() else { return };
    let (mut bitmaps, mut vectors) = (0, 0);
    for sample in listing(root.join("format/index.json")) {
        let bytes = || fs::read(root.join(sample["file"].as_str().unwrap())).unwrap();
        if sample["kind"] == "bitmap" {
            let framed = if sample["encoding"] == "deletion-vector-v1 blob" { bytes() } else { blob(&bytes()) };
            let read = read_deletion_vector(&framed, sample["cardinality"].as_u64().unwrap_or(0));
            match sample["sum"].as_u64() {
                Some(sum) => assert_eq!(read.unwrap().iter().sum::<u64>(), sum, "{sample}"),
                None => assert_fails(read, "negative"),
            }
            bitmaps += 1;
        } else if sample["kind"] == "puffin" {
            let (file, expected) = (bytes(), sample["blobs"].as_array().unwrap());
            let found =
                puffin::blobs(&file).unwrap().into_iter().map(|blob| json!([blob.kind, blob.offset, blob.length]));
            assert!(
                found.eq(expected.iter().map(|blob| json!([blob["type"], blob["offset"], blob["length"]]))),
                "{sample}"
            );
            for (path, positions) in
                expected.iter().filter_map(|b| b["referenced-data-file"].as_str().zip(b["positions"].as_array()))
            {
                let range = puffin::find_vector(&file, path).unwrap();
                let read =
                    read_deletion_vector(&file[range.start as usize..range.end as usize], positions.len() as u64);
                assert_eq!(&Vec::from_iter(read.unwrap().iter().map(Value::from)), positions);
                vectors += 1;
            }
        }
    }
    assert_eq!((bitmaps, vectors), (8, 3));
}

#[test]
fn a_damaged_vector_is_refused() {
    let whole = blob(&bitmaps(3, &[(0, &[1, 7]), (1, &[]), (2, &[3])]));
    assert_eq!(read_deletion_vector(&whole, 3).unwrap(), RoaringTreemap::from([1, 7, (2 << 32) + 3]));
    assert_fails(read_deletion_vector(&whole, 4), "it holds 3 positions, and its manifest says 4");
    for at in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[at] ^= 1;
        let cause = ["length", "magic"].get(at / 4).unwrap_or(&"checksum");
        assert_fails(read_deletion_vector(&flipped, 3), cause);
        assert!(read_deletion_vector(&whole[..at], 3).is_err());
    }
}

#[test]
fn a_right_checksum_does_not_excuse_wrong_bitmaps() {
    let refused = |bytes: Vec<u8>, cause| assert_fails(read_deletion_vector(&blob(&bytes), 2), cause);
    refused(bitmaps(u64::MAX, &[(0, &[1, 2])]), "ends before");
    refused(bitmaps(1, &[(0, &[1, 2]), (1, &[1])]), "follow its last");
    refused(bitmaps(2, &[(0, &[9]), (0, &[1, 2])]), "out of order");
    let one = bitmaps(1, &[(0, &[1, 2])]);
    let unsorted = [&one[..one.len() - 4], &[2, 0, 1, 0]].concat();
    let endless = [&one[..16], &[0xff; 4], &one[20..]].concat();
    refused(unsorted, "bitmap 0");
    refused(endless, "bitmap 0");
}

#[test]
fn a_footer_may_be_compressed() {
    let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
    encoder.write_all(&footer(&[("a", 4, 3), ("b", 7, 5)])).unwrap();
    let file = puffin_file(&[0; 8], &encoder.finish().unwrap(), 1);
    assert_eq!(puffin::find_vector(&file, "b").unwrap(), 7..12);
    assert_fails(puffin::find_vector(&file, "c"), "no deletion vector for c");
    assert!((0..file.len()).all(|end| puffin::blobs(&file[..end]).is_err()));
}

#[test]
fn a_footer_that_misleads_is_refused() {
    let find = |vectors, flags| puffin::find_vector(&puffin_file(&[0; 8], &footer(vectors), flags), "a");
    assert_fails(find(&[("a", 4, 9)], 0), "no room for 9 bytes at 4");
    assert_fails(find(&[("a", u64::MAX, 6)], 0), "no room");
    assert_fails(find(&[("a", 4, 1), ("a", 5, 1)], 0), "several deletion vectors");
    assert_fails(find(&[("a", 4, 1)], 2), "flags 0x2 is not supported");
    assert_fails(find(&[("a", 4, 1)], 1), "invalid Puffin file");
    assert_fails(puffin::blobs(b"PFA1PFA1\xff\xff\xff\x7f\0\0\0\0PFA1"), "cut short");
}

#[test]
fn written_vectors_lie_where_the_footer_says() {
    let vectors = [("a", RoaringTreemap::from_iter([1, 5, 1 << 33])), ("b", RoaringTreemap::from_iter(0..100_000))];
    let mut writer = puffin::PuffinFile::default();
    let ranges = vectors.each_ref().map(|(path, positions)| writer.add_vector(path, positions));
    let file = writer.finish();
    let bytes = |range: &std::ops::Range<u64>| &file[range.start as usize..range.end as usize];
    assert_eq!(bytes(&ranges[0]), blob(&bitmaps(2, &[(0, &[1, 5]), (2, &[0])])));
    assert!(bytes(&ranges[1]).len() < 100, "a run is stored as one");
    for (((path, positions), range), listed) in vectors.iter().zip(&ranges).zip(puffin::blobs(&file).unwrap()) {
        assert_eq!(&puffin::find_vector(&file, path).unwrap(), range);
        assert_eq!(listed.properties["cardinality"], positions.len().to_string());
        assert_eq!(&read_deletion_vector(bytes(range), positions.len()).unwrap(), positions);
    }
    let text = String::from_utf8_lossy(&file);
    assert_eq!([r#""snapshot-id":-1"#, r#""sequence-number":-1"#].map(|part| text.matches(part).count()), [2, 2]);
}
