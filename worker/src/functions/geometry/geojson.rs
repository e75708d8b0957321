//! `ST_ASGEOJSON`, which gives an object as RFC 7946 lays it out.

use arrow::array::{ArrayRef, AsArray};
use calve_iceberg::arrow::{collect_variants, variant_type};
use calve_iceberg::geometry::Parts;
use calve_iceberg::variant::{Builder, Encoded, Value};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::ScalarFunctionArgs;
use geo_traits::{
    CoordTrait, Dimensions, GeometryCollectionTrait, GeometryTrait, GeometryType as Shape, LineStringTrait,
    MultiLineStringTrait, MultiPointTrait, MultiPolygonTrait, PointTrait, PolygonTrait,
};
use wkb::reader::{Wkb, read_wkb};

use super::{TAKES, types};
use crate::external;
use crate::functions::kernel::Kernel;

type Built = calve_iceberg::Result<()>;

pub(super) const AS_GEOJSON: Kernel =
    Kernel { name: "st_asgeojson", takes: TAKES, types: |given| types(given, variant_type()), run };

fn run(arguments: &[ArrayRef], _: &ScalarFunctionArgs) -> Result<ArrayRef> {
    let object = |bytes| {
        // The library's reader trusts its input.
        Parts::read(bytes).map_err(external)?;
        let shape = read_wkb(bytes).map_err(external)?;
        if matches!(shape.dim(), Dimensions::Xym | Dimensions::Xyzm) {
            return exec_err!("GeoJSON has no place for an M coordinate; use ST_ASTEXT");
        }
        Encoded::build(|builder| geometry(builder, &shape)).map_err(external)
    };
    let objects = arguments[0].as_binary_view().iter().map(|bytes| bytes.map(object).transpose());
    collect_variants(objects.collect::<Result<Vec<_>>>()?.into_iter().map(Ok)).map_err(external)
}

fn geometry(builder: &mut Builder, shape: &Wkb<'_>) -> Built {
    let mut object = |kind: &str, member: &str, content: &dyn Fn(&mut Builder) -> Built| {
        builder.object(vec![("type", Some(kind)), (member, None)], |builder, kind| match kind {
            Some(kind) => builder.scalar(Value::String(kind)),
            None => content(builder),
        })
    };
    let at = "coordinates";
    match shape.as_type() {
        Shape::Point(only) => object("Point", at, &|out| point(out, only)),
        Shape::LineString(only) => object("LineString", at, &|out| line(out, only)),
        Shape::Polygon(only) => object("Polygon", at, &|out| polygon(out, only)),
        Shape::MultiPoint(all) => object("MultiPoint", at, &|out| out.array(all.points(), |out, one| point(out, &one))),
        Shape::MultiLineString(all) => {
            object("MultiLineString", at, &|out| out.array(all.line_strings(), |out, one| line(out, &one)))
        }
        Shape::MultiPolygon(all) => {
            object("MultiPolygon", at, &|out| out.array(all.polygons(), |out, one| polygon(out, &one)))
        }
        Shape::GeometryCollection(all) => {
            object("GeometryCollection", "geometries", &|out| out.array(all.geometries(), geometry))
        }
        _ => Err(calve_iceberg::Error::Variant("GeoJSON has no such shape".into())),
    }
}

fn position(builder: &mut Builder, coordinate: Option<impl CoordTrait<T = f64>>) -> Built {
    let numbers = coordinate.iter().flat_map(|own| (0..own.dim().size()).filter_map(|axis| own.nth(axis)));
    builder.array(numbers, |builder, number| builder.scalar(Value::Double(number)))
}

fn point(builder: &mut Builder, point: &impl PointTrait<T = f64>) -> Built {
    position(builder, point.coord())
}

fn line(builder: &mut Builder, line: &impl LineStringTrait<T = f64>) -> Built {
    builder.array(line.coords().map(Some), position)
}

fn polygon(builder: &mut Builder, polygon: &impl PolygonTrait<T = f64>) -> Built {
    builder.array(polygon.exterior().into_iter().chain(polygon.interiors()), |builder, ring| line(builder, &ring))
}
