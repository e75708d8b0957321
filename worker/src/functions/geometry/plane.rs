//! Geometries, whose edges are straight in their own coordinates.

use calve_iceberg::geometry::{Coordinate, Parts};
use datafusion::common::{Result, exec_datafusion_err};
use geo::{
    Distance, Euclidean, Geometry, GeometryCollection, Intersects, LineString, MultiLineString, MultiPoint,
    MultiPolygon, Point, Polygon, Relate,
};

use super::measure::Shape;
use crate::panic::unless_it_panics;

pub(super) struct Planar(Geometry);

/// The library's assertions fail on some polygons that cross themselves or each other.
fn guarded<T>(compute: impl FnOnce() -> T) -> Result<T> {
    unless_it_panics(compute)
        .ok_or_else(|| exec_datafusion_err!("a geometry cannot be measured; its polygons may cross or overlap"))
}

impl Shape for Planar {
    fn new(parts: &Parts) -> Result<Self> {
        let line = |path: &Vec<Coordinate>| path.iter().map(|[x, y, ..]| (*x, *y)).collect::<LineString>();
        let polygon = |rings: &Vec<Vec<Coordinate>>| {
            rings.split_first().map(|(outer, holes)| Polygon::new(line(outer), holes.iter().map(line).collect()))
        };
        let points = MultiPoint(parts.points.iter().map(|[x, y, ..]| Point::new(*x, *y)).collect());
        let lines = MultiLineString(parts.lines.iter().map(line).collect());
        let polygons = MultiPolygon(parts.polygons.iter().filter_map(polygon).collect());
        let members = [
            (!points.0.is_empty()).then_some(Geometry::MultiPoint(points)),
            (!lines.0.is_empty()).then_some(Geometry::MultiLineString(lines)),
            (!polygons.0.is_empty()).then_some(Geometry::MultiPolygon(polygons)),
        ];
        Ok(Self(match <[Geometry; 1]>::try_from(members.into_iter().flatten().collect::<Vec<_>>()) {
            Ok([only]) => only,
            Err(several) => Geometry::GeometryCollection(GeometryCollection(several)),
        }))
    }

    fn distance(&self, other: &Self) -> Result<f64> {
        guarded(|| Euclidean.distance(&self.0, &other.0))
    }

    fn intersects(&self, other: &Self) -> Result<bool> {
        guarded(|| self.0.intersects(&other.0))
    }

    fn contains(&self, other: &Self) -> Result<bool> {
        guarded(|| self.0.intersects(&other.0) && self.0.relate(&other.0).is_contains())
    }
}
