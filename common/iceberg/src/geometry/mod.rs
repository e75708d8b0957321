//! Geometries and geographies, which are held as ISO WKB: what makes one valid, its other spellings, and its bounds.

mod bounds;
mod parts;
mod space;
mod text;
pub mod vector;

pub use bounds::{Bounder, BoundingBox, corner_text};
pub use parts::{Coordinate, Kind, Parts};
pub use space::{Fit, Space};
pub use text::{srid_of_text, to_wkt};

use crate::Error;

/// How many collections may lie within each other.
const MAX_DEPTH: usize = 30;

fn invalid(reason: impl ToString) -> Error {
    Error::Geometry(reason.to_string())
}

fn too_deep() -> Error {
    invalid(format_args!("its collections nest more than {MAX_DEPTH} levels deep"))
}
