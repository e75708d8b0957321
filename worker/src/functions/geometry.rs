//! Geometries and geographies, which are WKB, as text and as plain bytes.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringViewArray};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use datafusion::common::Result;
use datafusion::logical_expr::{ScalarFunctionArgs, ScalarUDF};

use super::kernel::{Kernel, Types};
use crate::panic::unless_it_panics;

const TAKES: &str = "a geometry or a geography";
const AS_TEXT: Kernel =
    Kernel { name: "st_astext", takes: TAKES, types: |given| types(given, DataType::Utf8View), run: as_text };
const AS_BINARY: Kernel = Kernel {
    name: "st_asbinary",
    takes: TAKES,
    types: |given| types(given, DataType::BinaryView),
    run: |arguments, _| Ok(Arc::clone(&arguments[0])),
};

pub(super) fn functions() -> [Arc<ScalarUDF>; 4] {
    [AS_TEXT, Kernel { name: "st_aswkt", ..AS_TEXT }, AS_BINARY, Kernel { name: "st_aswkb", ..AS_BINARY }]
        .map(Kernel::function)
}

pub fn geometry_to_text() -> Arc<ScalarUDF> {
    AS_TEXT.function()
}

pub fn wkb_to_wkt(bytes: &[u8]) -> Result<String, ArrowError> {
    let invalid =
        |cause: &dyn std::fmt::Display| ArrowError::ParseError(format!("a geometry is not valid WKB: {cause}"));
    let convert = || {
        let (geometry, mut text) = (wkb::reader::read_wkb(bytes).map_err(|cause| invalid(&cause))?, String::new());
        wkt::to_wkt::write_geometry(&mut text, &geometry).map_err(|cause| invalid(&cause))?;
        Ok(text)
    };
    // The library checks the points of a multipoint only as it visits them.
    unless_it_panics(convert).unwrap_or_else(|| Err(invalid(&"one of its parts is damaged")))
}

/// Any binary is taken, since an expression or a plan's encoding may have dropped the extension's name.
fn types(given: &[DataType], result: DataType) -> Option<Types> {
    matches!(given, [DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::Null])
        .then(|| (vec![DataType::BinaryView], result))
}

fn as_text(arguments: &[ArrayRef], _: &ScalarFunctionArgs) -> Result<ArrayRef> {
    let texts = arguments[0].as_binary_view().iter().map(|bytes| bytes.map(wkb_to_wkt).transpose());
    Ok(Arc::new(texts.collect::<Result<StringViewArray, _>>()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_wkb_never_panics() {
        // A collection of a multipolygon, a multipoint and a multilinestring.
        let header = |kind: u32, count: u32| [&[1][..], &kind.to_le_bytes(), &count.to_le_bytes()].concat();
        let point = [1.5_f64.to_le_bytes(), 2_f64.to_le_bytes()].concat();
        let polygons = [header(6, 1), header(3, 1), 1_u32.to_le_bytes().into(), point.clone()];
        let points = [header(4, 1), vec![1, 1, 0, 0, 0], point.clone()];
        let lines = [header(5, 1), header(2, 1), point];
        let good = [header(7, 3), polygons.concat(), points.concat(), lines.concat()].concat();
        assert_eq!(
            wkb_to_wkt(&good).unwrap(),
            "GEOMETRYCOLLECTION(MULTIPOLYGON(((1.5 2))),MULTIPOINT((1.5 2)),MULTILINESTRING((1.5 2)))"
        );
        for at in 0..good.len() {
            assert!(wkb_to_wkt(&good[..at]).is_err(), "{at}");
            for byte in [0, 1, 2, 3, 7, 0x20, 0x80, 0xff] {
                let mut damaged = good.clone();
                damaged[at] = byte;
                _ = wkb_to_wkt(&damaged);
            }
        }
        assert!(wkb_to_wkt(&header(7, 1).repeat(100_000)).is_err());
    }
}
