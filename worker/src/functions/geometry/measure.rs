//! How two geometries, or two geographies, lie to each other.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Float64Array};
use arrow::datatypes::{DataType, Float64Type};
use calve_iceberg::geometry::{Fit, Kind, Parts, Space};
use datafusion::common::{Result, exec_err, not_impl_err};
use datafusion::logical_expr::{Expr, ScalarUDF, lit};

use super::plane::Planar;
use super::sphere::Spherical;
use super::{is_wkb, space_named};
use crate::external;
use crate::functions::kernel::{Kernel, Types};

/// Each has two functions: the one that users call, and the one that the planner puts in its place, whose last
/// argument names the space that the operands share.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    Distance,
    Intersects,
    Contains,
    Within,
    DistanceWithin,
}

/// A geometry that is not empty, ready to be measured.
pub(super) trait Shape: Sized {
    fn new(parts: &Parts) -> Result<Self>;
    fn distance(&self, other: &Self) -> Result<f64>;
    fn intersects(&self, other: &Self) -> Result<bool>;
    /// No point of the other lies outside this one, and their interiors meet.
    fn contains(&self, other: &Self) -> Result<bool>;
}

pub(super) fn functions() -> impl Iterator<Item = Arc<ScalarUDF>> {
    Measure::ALL.into_iter().flat_map(Measure::kernels).map(Kernel::function)
}

macro_rules! kernels {
    ($name:literal, $measure:expr, $takes:expr) => {{
        let called = Kernel {
            name: $name,
            takes: $takes,
            types: |given| $measure.types(given),
            run: |_, _| not_impl_err!("{} in this place", $name.to_uppercase()),
        };
        let planned = Kernel {
            name: concat!($name, "_in"),
            types: |given| {
                let (operands, result) = $measure.types(given.split_last()?.1)?;
                Some(([operands, vec![DataType::Utf8]].concat(), result))
            },
            run: |arguments, _| $measure.run(arguments),
            ..called
        };
        [called, planned]
    }};
}

impl Measure {
    const ALL: [Self; 5] = [Self::Distance, Self::Intersects, Self::Contains, Self::Within, Self::DistanceWithin];

    fn kernels(self) -> [Kernel; 2] {
        const TWO: &str = "two geometries or two geographies";
        match self {
            Self::Distance => kernels!("st_distance", Measure::Distance, TWO),
            Self::Intersects => kernels!("st_intersects", Measure::Intersects, TWO),
            Self::Contains => kernels!("st_contains", Measure::Contains, TWO),
            Self::Within => kernels!("st_within", Measure::Within, TWO),
            Self::DistanceWithin => {
                kernels!("st_dwithin", Measure::DistanceWithin, "two geometries or two geographies, and a distance")
            }
        }
    }

    /// The measure that a user's call asks for.
    pub fn called(function: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|measure| measure.kernels()[0].name == function)
    }

    /// The measure of a call that [`Self::plan`] made.
    pub fn planned(function: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|measure| measure.kernels()[1].name == function)
    }

    pub fn plan(self, mut arguments: Vec<Expr>, space: &Space) -> Expr {
        arguments.push(lit(space.to_type().to_string()));
        self.kernels()[1].function().call(arguments)
    }

    fn types(self, given: &[DataType]) -> Option<Types> {
        let is_operand = |given: &DataType| is_wkb(given) || given.is_string();
        let (operands, rest) = given.split_at_checked(2).filter(|(operands, _)| operands.iter().all(is_operand))?;
        let mut types = vec![DataType::BinaryView; operands.len()];
        match (self == Self::DistanceWithin, rest) {
            (true, [limit]) if limit.is_numeric() || limit.is_null() => types.push(DataType::Float64),
            (false, []) => (),
            _ => return None,
        }
        Some((types, if self == Self::Distance { DataType::Float64 } else { DataType::Boolean }))
    }

    fn run(self, arguments: &[ArrayRef]) -> Result<ArrayRef> {
        let space = match arguments.last().and_then(|names| names.as_string::<i32>().iter().next()) {
            Some(name) => space_named(name)?,
            // There are no rows.
            None => Space::new(false, Fit::Any),
        };
        match space.is_geography() {
            true => self.run_on::<Spherical>(arguments, &space),
            false => self.run_on::<Planar>(arguments, &space),
        }
    }

    fn run_on<S: Shape>(self, arguments: &[ArrayRef], space: &Space) -> Result<ArrayRef> {
        let pairs = arguments[0].as_binary_view().iter().zip(arguments[1].as_binary_view());
        let [mut left, mut right] = [(); 2].map(|()| Operand::<S> { measure: self, space, last: None });
        let (mut distances, mut answers) = (Vec::new(), Vec::new());
        for (row, (a, b)) in pairs.enumerate() {
            let shapes = match a.zip(b) {
                Some((a, b)) => Some(left.shape(a)?.zip(right.shape(b)?)),
                None => None,
            };
            let test = |test: fn(&S, &S) -> Result<bool>| {
                shapes.map(|shapes| shapes.map_or(Ok(false), |(a, b)| test(a, b))).transpose()
            };
            let distance = || shapes.flatten().map(|(a, b)| a.distance(b)).transpose();
            match self {
                Self::Distance => distances.push(distance()?),
                Self::Intersects => answers.push(test(S::intersects)?),
                Self::Contains => answers.push(test(S::contains)?),
                Self::Within => answers.push(test(|a, b| b.contains(a))?),
                Self::DistanceWithin => {
                    let limit = arguments[2].as_primitive::<Float64Type>().iter().nth(row).flatten();
                    let distance = distance()?;
                    answers.push(shapes.and(limit).map(|limit| distance.is_some_and(|distance| distance <= limit)));
                }
            }
        }
        Ok(match self {
            Self::Distance => Arc::new(Float64Array::from(distances)),
            _ => Arc::new(BooleanArray::from(answers)),
        })
    }
}

/// One side is usually the same in every row, so the last shape is kept.
struct Operand<'a, S> {
    measure: Measure,
    space: &'a Space,
    last: Option<(&'a [u8], Option<S>)>,
}

impl<'a, S: Shape> Operand<'a, S> {
    /// Nothing for an empty geometry.
    fn shape(&mut self, wkb: &'a [u8]) -> Result<Option<&S>> {
        if self.last.as_ref().is_none_or(|(last, _)| *last != wkb) {
            let parts = Parts::read(wkb).map_err(external)?;
            self.check(&parts)?;
            self.last = Some((wkb, (!parts.is_empty()).then(|| S::new(&parts)).transpose()?));
        }
        Ok(self.last.as_ref().and_then(|(_, shape)| shape.as_ref()))
    }

    fn check(&self, parts: &Parts) -> Result<()> {
        parts.check(self.space.is_geography()).map_err(external)?;
        if parts.coordinates().any(|[x, y, ..]| x.is_nan() || y.is_nan()) {
            return exec_err!("a geometry with a coordinate that is NaN cannot be measured");
        }
        if let Some(algorithm) = self.space.spheroidal_edges().filter(|_| parts.has_edges()) {
            return not_impl_err!("measuring a line or a polygon whose edges follow the algorithm {algorithm}");
        }
        if matches!(self.measure, Measure::Contains | Measure::Within)
            && parts.kind == Kind::Collection
            && !parts.is_empty()
        {
            return not_impl_err!("ST_CONTAINS or ST_WITHIN of a GEOMETRYCOLLECTION");
        }
        Ok(())
    }
}
