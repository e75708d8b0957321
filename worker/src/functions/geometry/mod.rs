//! Functions on geometries and geographies. A value is WKB, and only the planner knows its CRS and edges.

mod geojson;
mod make;
mod measure;
mod plane;
mod sphere;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, StringViewArray};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use calve_iceberg::PrimitiveType;
use calve_iceberg::geometry::{Kind, Parts, Space, to_wkt};
use datafusion::common::{Result, exec_err, plan_datafusion_err};
use datafusion::logical_expr::{ScalarFunctionArgs, ScalarUDF};

use super::kernel::{Kernel, Types};
use crate::external;

pub use make::{cast_to_space, reads_geometry};
pub use measure::Measure;

const TAKES: &str = "a geometry or a geography";
const AS_TEXT: Kernel =
    Kernel { name: "st_astext", takes: TAKES, types: |given| types(given, DataType::Utf8View), run: as_text };
const AS_BINARY: Kernel = Kernel {
    name: "st_asbinary",
    takes: TAKES,
    types: |given| types(given, DataType::BinaryView),
    run: |arguments, _| Ok(Arc::clone(&arguments[0])),
};
const X: Kernel = Kernel {
    name: "st_x",
    takes: "a point",
    types: |given| types(given, DataType::Float64),
    run: |arguments, _| coordinates(&arguments[0], 0),
};
const Y: Kernel = Kernel { name: "st_y", run: |arguments, _| coordinates(&arguments[0], 1), ..X };

pub(super) fn functions() -> impl Iterator<Item = Arc<ScalarUDF>> {
    [AS_TEXT, Kernel { name: "st_aswkt", ..AS_TEXT }, AS_BINARY, Kernel { name: "st_aswkb", ..AS_BINARY }, X, Y]
        .into_iter()
        .chain([geojson::AS_GEOJSON])
        .map(Kernel::function)
        .chain(make::functions())
        .chain(measure::functions())
}

pub fn geometry_to_text() -> Arc<ScalarUDF> {
    AS_TEXT.function()
}

pub(crate) fn wkb_to_wkt(bytes: &[u8]) -> Result<String, ArrowError> {
    to_wkt(bytes).map_err(|error| ArrowError::ParseError(error.to_string()))
}

/// Any binary is taken, since an expression or a plan's encoding may have dropped the extension's name.
fn is_wkb(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::Null)
}

fn types(given: &[DataType], result: DataType) -> Option<Types> {
    matches!(given, [only] if is_wkb(only)).then(|| (vec![DataType::BinaryView], result))
}

/// The planner passes a space as the name of its Iceberg type.
fn space_named(name: Option<&str>) -> Result<Space> {
    let primitive = name.and_then(|name| name.parse::<PrimitiveType>().ok());
    primitive
        .as_ref()
        .and_then(Space::of_type)
        .ok_or_else(|| plan_datafusion_err!("expected the name of a geometry type"))
}

fn as_text(arguments: &[ArrayRef], _: &ScalarFunctionArgs) -> Result<ArrayRef> {
    let texts = arguments[0].as_binary_view().iter().map(|bytes| bytes.map(to_wkt).transpose());
    Ok(Arc::new(texts.collect::<Result<StringViewArray, _>>().map_err(external)?))
}

fn coordinates(points: &ArrayRef, axis: usize) -> Result<ArrayRef> {
    let coordinate = |bytes| match Parts::read(bytes).map_err(external)? {
        parts if parts.kind == Kind::Point => Ok(parts.points.first().map(|point| point[axis])),
        _ => exec_err!("ST_X and ST_Y take a point, not a line, a polygon or a collection"),
    };
    let values = points.as_binary_view().iter().map(|bytes| bytes.map_or(Ok(None), coordinate));
    Ok(Arc::new(values.collect::<Result<Float64Array>>()?))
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
