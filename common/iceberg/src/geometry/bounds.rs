//! Bounding boxes. That of a geography covers its edges, which bulge towards the poles, and may cross the antimeridian.

use itertools::Itertools;

use super::vector::Vector;
use super::{Coordinate, Parts, Space};
use crate::PrimitiveType;

/// Degrees by which boxes on the globe are widened against rounding: about a centimetre.
const MARGIN: f64 = 1e-7;

/// The least and greatest value of each coordinate. On the globe, a lower X above the upper one wraps around.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BoundingBox {
    lower: Coordinate,
    upper: Coordinate,
    is_geography: bool,
}

impl BoundingBox {
    /// Decodes a file's bounds. Nothing if they cannot be relied on.
    pub(crate) fn from_bounds(lower: &[u8], upper: &[u8], is_geography: bool) -> Option<Self> {
        let decode = |bytes: &[u8]| match bytes.as_chunks() {
            ([x, y, rest @ ..], []) if rest.len() <= 2 => {
                Some([f64::from_le_bytes(*x), f64::from_le_bytes(*y), f64::NAN, f64::NAN])
            }
            _ => None,
        };
        let (lower, upper) = (decode(lower)?, decode(upper)?);
        let is_on_globe = [lower, upper].iter().all(|[x, y, ..]| x.abs() <= 180.0 && y.abs() <= 90.0);
        let is_sound = lower[1] <= upper[1] && if is_geography { is_on_globe } else { lower[0] <= upper[0] };
        is_sound.then_some(Self { lower, upper, is_geography })
    }

    /// The lower and the upper bound: X and Y, then Z and M as far as there are any.
    pub(crate) fn to_bounds(self) -> [Vec<u8>; 2] {
        let count = self.lower.iter().rposition(|number| !number.is_nan()).map_or(0, |last| last + 1);
        [self.lower, self.upper].map(|corner| corner.iter().take(count).flat_map(|part| part.to_le_bytes()).collect())
    }

    /// Whether something in this box may touch something in the other.
    pub(crate) fn may_meet(&self, other: &Self) -> bool {
        let margin = if self.is_geography { MARGIN } else { 0.0 };
        let overlap = |axis: usize| {
            self.lower[axis] <= other.upper[axis] + margin && other.lower[axis] <= self.upper[axis] + margin
        };
        if !self.is_geography {
            return overlap(0) && overlap(1);
        }
        let starts_in = |one: &Self, other: &Self| {
            let width = other.upper[0] - other.lower[0] + if other.lower[0] > other.upper[0] { 360.0 } else { 0.0 };
            (one.lower[0] - other.lower[0] + MARGIN).rem_euclid(360.0) <= width + 2.0 * MARGIN
        };
        // All meridians meet at a pole.
        let share_pole =
            self.upper[1].min(other.upper[1]) >= 90.0 - MARGIN || self.lower[1].max(other.lower[1]) <= MARGIN - 90.0;
        overlap(1) && (share_pole || starts_in(self, other) || starts_in(other, self))
    }
}

/// One of the recorded bounds of a geometry or a geography, as WKT.
pub fn corner_text(bound: &[u8], primitive: &PrimitiveType) -> Option<String> {
    let (numbers, []) = Space::of_type(primitive).map(|_| bound.as_chunks())? else { return None };
    let dimensions = ["", " Z", " ZM"].get(numbers.len().checked_sub(2)?)?;
    Some(format!("POINT{dimensions}({})", numbers.iter().map(|bytes| f64::from_le_bytes(*bytes)).join(" ")))
}

/// Both ends are NaN while it is empty, and a NaN adds nothing.
#[derive(Clone, Copy, Debug)]
struct Range(f64, f64);

impl Range {
    const EMPTY: Self = Self(f64::NAN, f64::NAN);

    fn add(&mut self, value: f64) {
        *self = Self(self.0.min(value), self.1.max(value));
    }

    fn width(self) -> f64 {
        self.1 - self.0
    }
}

/// Longitudes, on a globe that is cut open at the antimeridian and on one that is cut open at Greenwich.
#[derive(Clone, Copy, Debug)]
struct Longitudes([Range; 2]);

impl Longitudes {
    const EMPTY: Self = Self([Range::EMPTY; 2]);

    fn add(&mut self, from: f64, to: f64) {
        for (range, start) in self.0.iter_mut().zip([-180.0, 0.0]) {
            let [from, to] = [from, to].map(|longitude| if longitude < start { longitude + 360.0 } else { longitude });
            let ends = if (from - to).abs() >= 180.0 { [start, start + 360.0] } else { [from, to] };
            ends.into_iter().for_each(|end| range.add(end));
        }
    }

    fn narrowest(self) -> Range {
        let Self([plain, shifted]) = self;
        if shifted.width() + 1.0 < plain.width() { shifted } else { plain }
    }
}

/// Gathers the box around some geometries.
#[derive(Clone, Debug)]
pub struct Bounder {
    space: Space,
    ranges: [Range; 4],
    longitudes: Longitudes,
    is_unknown: bool,
}

impl Bounder {
    pub fn new(space: Space) -> Self {
        Self { space, ranges: [Range::EMPTY; 4], longitudes: Longitudes::EMPTY, is_unknown: false }
    }

    pub fn add(&mut self, wkb: &[u8]) {
        let parts = Parts::read(wkb).ok().filter(|parts| !parts.has_edges() || self.space.spheroidal_edges().is_none());
        let Some(parts) = parts else {
            self.is_unknown = true;
            return;
        };
        for coordinate in parts.coordinates() {
            self.ranges.iter_mut().zip(coordinate).for_each(|(range, value)| range.add(*value));
        }
        if self.space.is_geography() {
            self.add_on_globe(&parts);
        }
    }

    fn add_on_globe(&mut self, parts: &Parts) {
        parts.points.iter().for_each(|[x, ..]| self.longitudes.add(*x, *x));
        for (from, to) in parts.paths().flat_map(|path| path.iter().tuple_windows()) {
            self.longitudes.add(from[0], to[0]);
            for pole in [Vector::NORTH, Vector::NORTH * -1.0] {
                let latitude = pole.nearest_on(Vector::of(from), Vector::of(to)).latitude();
                self.ranges[1].add((latitude + MARGIN * pole.0[2]).clamp(-90.0, 90.0));
            }
        }
        // A ring that spans half of the longitudes may hold a pole, or have its inside on the other side.
        for ring in parts.polygons.iter().flatten() {
            let mut own = Longitudes::EMPTY;
            ring.iter().tuple_windows().for_each(|(from, to)| own.add(from[0], to[0]));
            if own.narrowest().width() >= 179.0 {
                self.longitudes.add(-90.0, 90.0);
                self.ranges[1] = Range(-90.0, 90.0);
            }
        }
    }

    /// Nothing if there was no X or no Y, or a geometry whose extent is not known.
    pub fn finish(&self) -> Option<BoundingBox> {
        let (mut ranges, is_geography) = (self.ranges, self.space.is_geography());
        if is_geography {
            // Turning a longitude around the globe and back has rounded it.
            let back = |longitude: f64, margin: f64| match longitude > 180.0 {
                true => (longitude - 360.0 + margin).clamp(-180.0, 180.0),
                false => longitude,
            };
            let Range(west, east) = self.longitudes.narrowest();
            ranges[0] = Range(back(west, -MARGIN), back(east, MARGIN));
        }
        let (lower, upper) = (ranges.map(|range| range.0), ranges.map(|range| range.1));
        let is_known = !self.is_unknown && !lower[0].is_nan() && !lower[1].is_nan();
        is_known.then_some(BoundingBox { lower, upper, is_geography })
    }
}
