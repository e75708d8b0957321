//! Reads WKB strictly. The `wkb` crate does not look at the headers of a multi-geometry's members, and panics on some
//! damaged ones, so it is only given what has passed here.

use super::{MAX_DEPTH, invalid, too_deep};
use crate::Result;

/// X, Y, Z and M. One that is absent is NaN.
pub type Coordinate = [f64; 4];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Kind {
    Point,
    Line,
    Polygon,
    MultiPoint,
    MultiLine,
    MultiPolygon,
    #[default]
    Collection,
}

/// A geometry taken apart, without its empty members.
#[derive(Clone, Debug, Default)]
pub struct Parts {
    pub kind: Kind,
    pub points: Vec<Coordinate>,
    pub lines: Vec<Vec<Coordinate>>,
    /// The rings of each, the outer one first.
    pub polygons: Vec<Vec<Vec<Coordinate>>>,
    /// Only PostGIS's extended WKB has one.
    pub(super) srid: Option<u32>,
    pub(super) is_extended: bool,
}

#[derive(Clone, Copy, PartialEq)]
struct Header {
    kind: Kind,
    is_big_endian: bool,
    has_z: bool,
    has_m: bool,
}

struct Reader<'a> {
    rest: &'a [u8],
    parts: Parts,
}

impl Parts {
    pub fn read(wkb: &[u8]) -> Result<Self> {
        let mut reader = Reader { rest: wkb, parts: Self::default() };
        let header = reader.header(true)?;
        reader.body(header, 0)?;
        if !reader.rest.is_empty() {
            return Err(invalid("it is not valid WKB: more bytes follow its end"));
        }
        Ok(Self { kind: header.kind, ..reader.parts })
    }

    pub fn is_empty(&self) -> bool {
        self.points.is_empty() && !self.has_edges()
    }

    pub fn has_edges(&self) -> bool {
        !self.lines.is_empty() || !self.polygons.is_empty()
    }

    /// The lines and the rings.
    pub fn paths(&self) -> impl Iterator<Item = &Vec<Coordinate>> {
        self.lines.iter().chain(self.polygons.iter().flatten())
    }

    pub fn coordinates(&self) -> impl Iterator<Item = &Coordinate> {
        self.points.iter().chain(self.paths().flatten())
    }

    /// Refuses what other engines would fail to read.
    pub fn check(&self, is_geography: bool) -> Result<()> {
        let ends = |ring: &[Coordinate]| [ring.first(), ring.last()].map(|end| end.map(|[x, y, ..]| (*x, *y)));
        if self.lines.iter().any(|line| line.len() < 2) {
            return Err(invalid("a line needs two points"));
        }
        if self.polygons.iter().flatten().any(|ring| ring.len() < 4 || matches!(ends(ring), [a, b] if a != b)) {
            return Err(invalid("a polygon's ring needs four points, and must end where it starts"));
        }
        if self.coordinates().flatten().any(|number| number.is_infinite()) {
            return Err(invalid("a coordinate is infinite"));
        }
        match self.coordinates().find(|[x, y, ..]| is_geography && (x.abs() > 180.0 || y.abs() > 90.0)) {
            Some([x, y, ..]) => Err(invalid(format_args!(
                "({x} {y}) is not on the globe; a geography has a longitude from -180 to 180, then a latitude from \
                 -90 to 90"
            ))),
            None => Ok(()),
        }
    }
}

impl Reader<'_> {
    /// The next bytes, least significant first.
    fn take<const N: usize>(&mut self, is_big_endian: bool) -> Result<[u8; N]> {
        let (bytes, rest) =
            self.rest.split_first_chunk().ok_or_else(|| invalid("it is not valid WKB: it is cut short"))?;
        self.rest = rest;
        let mut bytes = *bytes;
        if is_big_endian {
            bytes.reverse();
        }
        Ok(bytes)
    }

    fn number(&mut self, is_big_endian: bool) -> Result<u32> {
        self.take(is_big_endian).map(u32::from_le_bytes)
    }

    fn header(&mut self, is_outermost: bool) -> Result<Header> {
        const Z: u32 = 0x8000_0000;
        const M: u32 = 0x4000_0000;
        const SRID: u32 = 0x2000_0000;
        let is_big_endian = match self.take(false)? {
            [order @ (0 | 1)] => order == 0,
            _ => return Err(invalid("it is not valid WKB: its byte order is neither 0 nor 1")),
        };
        let code = self.number(is_big_endian)?;
        let (flags, plain) = (code & (Z | M | SRID), code & !(Z | M | SRID));
        let is_known = plain < if flags == 0 { 4000 } else { 1000 } && (is_outermost || flags & SRID == 0);
        let kind = match plain % 1000 {
            1 if is_known => Kind::Point,
            2 if is_known => Kind::Line,
            3 if is_known => Kind::Polygon,
            4 if is_known => Kind::MultiPoint,
            5 if is_known => Kind::MultiLine,
            6 if is_known => Kind::MultiPolygon,
            7 if is_known => Kind::Collection,
            _ => return Err(invalid(format_args!("it is not valid WKB: it has the unknown type {code}"))),
        };
        self.parts.is_extended |= flags != 0;
        if flags & SRID != 0 {
            self.parts.srid = Some(self.number(is_big_endian)?);
        }
        let (has_z, has_m) = (flags & Z != 0 || (plain / 1000) & 1 != 0, flags & M != 0 || plain >= 2000);
        Ok(Header { kind, is_big_endian, has_z, has_m })
    }

    fn coordinate(&mut self, header: Header) -> Result<Coordinate> {
        let mut coordinate = [f64::NAN; 4];
        for (number, is_present) in coordinate.iter_mut().zip([true, true, header.has_z, header.has_m]) {
            if is_present {
                *number = f64::from_le_bytes(self.take(header.is_big_endian)?);
            }
        }
        Ok(coordinate)
    }

    /// Each item takes bytes, so a false count ends with them.
    fn counted<T>(&mut self, header: Header, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.number(header.is_big_endian)?).map(|_| item(self)).collect()
    }

    fn path(&mut self, header: Header) -> Result<Vec<Coordinate>> {
        self.counted(header, |reader| reader.coordinate(header))
    }

    fn body(&mut self, header: Header, depth: usize) -> Result<()> {
        let member = match header.kind {
            Kind::Point => {
                let point = self.coordinate(header)?;
                self.parts.points.extend(Some(point).filter(|point| !point.iter().all(|number| number.is_nan())));
                return Ok(());
            }
            Kind::Line => {
                let line = self.path(header)?;
                self.parts.lines.extend(Some(line).filter(|line| !line.is_empty()));
                return Ok(());
            }
            Kind::Polygon => {
                let rings = self.counted(header, |reader| reader.path(header))?;
                self.parts.polygons.extend(Some(rings).filter(|rings| !rings.iter().all(Vec::is_empty)));
                return Ok(());
            }
            Kind::MultiPoint => Some(Kind::Point),
            Kind::MultiLine => Some(Kind::Line),
            Kind::MultiPolygon => Some(Kind::Polygon),
            Kind::Collection if depth == MAX_DEPTH => return Err(too_deep()),
            Kind::Collection => None,
        };
        let read = |reader: &mut Self| match reader.header(false)? {
            found if member.is_none_or(|kind| found == Header { kind, ..header }) => reader.body(found, depth + 1),
            _ => Err(invalid("it is not valid WKB: a member differs from the whole in type, dimensions or byte order")),
        };
        self.counted(header, read).map(drop)
    }
}
