//! Geographies, whose edges are the shorter arcs of great circles. A polygon's inside is the smaller side of its ring.
//!
//! Seen from the globe's centre, great circles fall on a tangent plane as straight lines. So within one hemisphere,
//! what contains what is decided on such a plane.

use calve_iceberg::geometry::vector::Vector;
use calve_iceberg::geometry::{Coordinate, Parts};
use datafusion::common::{Result, exec_err, not_impl_err};
use itertools::Itertools;

use super::measure::Shape;
use super::plane::Planar;

/// In metres: the earth's mean radius, as Snowflake and BigQuery take it.
const RADIUS: f64 = 6_371_010.0;

/// Places that are nearer than this many radians, some micrometres, differ only by rounding.
const TOUCH: f64 = 1e-12;

type Path = Vec<Vector>;
type Edge = (Vector, Vector);

pub(super) struct Spherical(Vec<Member>);

/// A point, which is a path of one place, or a line, or a polygon.
struct Member {
    paths: Vec<Path>,
    /// For a polygon.
    inside: Option<(Tangent, Planar)>,
}

/// A plane that touches the globe at `centre`.
struct Tangent {
    centre: Vector,
    axes: [Vector; 2],
}

impl Tangent {
    /// One on which all the places fall. Its centre moves towards the farthest of them until that is in sight.
    fn under(places: &[Vector]) -> Result<Self> {
        let mut sum = places.iter().fold(Vector::default(), |sum, place| sum + *place).unit().unwrap_or(Vector::NORTH);
        for _ in 0..2000 {
            let centre = sum.unit().unwrap_or(Vector::NORTH);
            match places.iter().min_by(|a, b| a.dot(centre).total_cmp(&b.dot(centre))) {
                Some(farthest) if farthest.dot(centre) < 1e-3 => sum = sum + *farthest,
                _ => {
                    let first = Vector::NORTH.cross(centre).unit().unwrap_or(Vector([1.0, 0.0, 0.0]));
                    return Ok(Self { centre, axes: [first, centre.cross(first)] });
                }
            }
        }
        not_impl_err!("the inside of a geography that does not fit within one hemisphere (split it)")
    }

    /// Nothing for a place on the far side.
    fn project(&self, place: &Vector) -> Option<Coordinate> {
        let height = Some(place.dot(self.centre)).filter(|height| *height > 1e-6)?;
        Some([place.dot(self.axes[0]) / height, place.dot(self.axes[1]) / height, f64::NAN, f64::NAN])
    }

    /// Takes the paths of each member, and whether they are a polygon's.
    fn planar<'a>(&self, members: impl IntoIterator<Item = (&'a [Path], bool)>) -> Result<Option<Planar>> {
        let mut parts = Parts::default();
        for (paths, is_polygon) in members {
            let paths = paths.iter().map(|path| path.iter().map(|place| self.project(place)).collect());
            let Some(paths) = paths.collect::<Option<Vec<Vec<_>>>>() else { return Ok(None) };
            match &paths[..] {
                _ if is_polygon => parts.polygons.push(paths),
                [point] if point.len() == 1 => parts.points.extend(point),
                _ => parts.lines.extend(paths),
            }
        }
        Planar::new(&parts).map(Some)
    }
}

fn edges(path: &Path) -> impl Iterator<Item = Edge> {
    let alone = path.first().filter(|_| path.len() == 1).map(|only| (*only, *only));
    path.iter().copied().tuple_windows().chain(alone)
}

fn to_edge(place: Vector, (start, end): Edge) -> f64 {
    place.angle(place.nearest_on(start, end))
}

fn between_edges(one @ (a, b): Edge, other @ (c, d): Edge) -> f64 {
    if let Some((ab, cd)) = a.axis(b).zip(c.axis(d)) {
        // Each has its ends on both sides of the other, and not at the opposite place of the globe.
        let sides = [-ab.dot(c), ab.dot(d), -cd.dot(b), cd.dot(a)];
        if sides.iter().all(|side| *side > TOUCH / 4.0) || sides.iter().all(|side| *side < -TOUCH / 4.0) {
            return 0.0;
        }
    }
    to_edge(a, other).min(to_edge(b, other)).min(to_edge(c, one)).min(to_edge(d, one))
}

impl Member {
    fn new(paths: &[Vec<Coordinate>], is_polygon: bool) -> Result<Self> {
        let paths: Vec<Path> = paths.iter().map(|path| path.iter().map(Vector::of).collect()).collect();
        if paths.iter().flat_map(edges).any(|(start, end)| (start + end).length() < TOUCH) {
            return exec_err!(
                "a geography has an edge between opposite places, which has no course; add a point to it"
            );
        }
        let tangent = is_polygon.then(|| Tangent::under(&paths.concat())).transpose()?;
        let planar = tangent.as_ref().map(|tangent| tangent.planar([(&paths[..], true)])).transpose()?;
        Ok(Self { inside: tangent.zip(planar.flatten()), paths })
    }

    /// Whether the other starts inside this one. If no edges meet, that is the only way in which they can overlap.
    fn holds_start_of(&self, other: &Self) -> Result<bool> {
        let Some(((tangent, inside), start)) = self.inside.as_ref().zip(other.paths.iter().flatten().next()) else {
            return Ok(false);
        };
        tangent.planar([(&[vec![*start]][..], false)])?.map_or(Ok(false), |start| inside.intersects(&start))
    }

    /// In radians.
    fn distance(&self, other: &Self) -> Result<f64> {
        if self.holds_start_of(other)? || other.holds_start_of(self)? {
            return Ok(0.0);
        }
        let mut least = f64::INFINITY;
        for edge in self.paths.iter().flat_map(edges) {
            least = other.paths.iter().flat_map(edges).map(|other| between_edges(edge, other)).fold(least, f64::min);
            if least < TOUCH {
                return Ok(0.0);
            }
        }
        Ok(least)
    }

    /// The paths, with each of the places that lie on an edge made a corner. Rounding cannot part them then.
    fn through(&self, places: &[Vector]) -> Vec<Path> {
        let corners = |edge @ (start, end): Edge| {
            let on_edge =
                places.iter().filter(|place| **place != start && **place != end && to_edge(**place, edge) < TOUCH);
            on_edge.copied().sorted_by(|a, b| start.angle(*a).total_cmp(&start.angle(*b))).dedup().chain([end])
        };
        let path = |path: &Path| {
            path.iter().copied().take(1).chain(path.iter().copied().tuple_windows().flat_map(corners)).collect()
        };
        self.paths.iter().map(path).collect()
    }
}

impl Spherical {
    fn distance_from(&self, member: &Member) -> Result<f64> {
        self.0.iter().try_fold(f64::INFINITY, |least, own| Ok(own.distance(member)?.min(least)))
    }
}

impl Shape for Spherical {
    fn new(parts: &Parts) -> Result<Self> {
        let points = parts.points.iter().map(|point| Member::new(&[vec![*point]], false));
        let lines = parts.lines.iter().map(|line| Member::new(std::slice::from_ref(line), false));
        let polygons = parts.polygons.iter().map(|rings| Member::new(rings, true));
        points.chain(lines).chain(polygons).collect::<Result<_>>().map(Self)
    }

    fn distance(&self, other: &Self) -> Result<f64> {
        other.0.iter().try_fold(f64::INFINITY, |least, member| Ok((self.distance_from(member)? * RADIUS).min(least)))
    }

    fn intersects(&self, other: &Self) -> Result<bool> {
        Ok(self.distance(other)? == 0.0)
    }

    fn contains(&self, other: &Self) -> Result<bool> {
        let mut near = Vec::new();
        for member in &self.0 {
            near.extend((other.distance_from(member)? == 0.0).then_some(member));
        }
        if near.is_empty() {
            return Ok(false);
        }
        let places = |members: &[&Member]| members.iter().flat_map(|member| member.paths.concat()).collect_vec();
        let inner = other.0.iter().collect_vec();
        let tangent = Tangent::under(&places(&near))?;
        let planar = |members: &[&Member], corners: Vec<Vector>| {
            let paths = members.iter().map(|member| (member.through(&corners), member.inside.is_some())).collect_vec();
            tangent.planar(paths.iter().map(|(paths, is_polygon)| (&paths[..], *is_polygon)))
        };
        let both = planar(&near, places(&inner))?.zip(planar(&inner, places(&near))?);
        both.map_or(Ok(false), |(outer, inner)| outer.contains(&inner))
    }
}
