//! Functions that give a geometry or a geography, in a field that says which.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use calve_iceberg::geometry::{Fit, Space};
use datafusion::common::{Result, ScalarValue, internal_err, plan_datafusion_err, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};
use geo::Point;
use wkb::writer::{WriteOptions, write_point};

use super::{is_wkb, space_named};
use crate::external;
use crate::functions::on_arrays;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Source {
    /// Text or WKB, and perhaps an SRID.
    Spelled {
        is_geography: bool,
    },
    /// Text or WKB, and the name of a type.
    Cast,
    /// X and Y, for a point that is a geography unless it meets a geometry.
    AnyPoint,
    PlanarPoint,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Maker {
    name: &'static str,
    source: Source,
}

const GEOMETRY: Source = Source::Spelled { is_geography: false };
const GEOGRAPHY: Source = Source::Spelled { is_geography: true };
const CAST: &str = "geometry_cast";
const TRY_CAST: &str = "try_geometry_cast";

const MAKERS: &[(Source, &[&str])] = &[
    (GEOMETRY, &["to_geometry", "try_to_geometry", "st_geomfromtext", "st_geomfromwkt", "st_geomfromwkb"]),
    (
        GEOMETRY,
        &["st_geomfromewkt", "st_geomfromewkb", "st_geometryfromtext", "st_geometryfromwkt", "st_geometryfromwkb"],
    ),
    (GEOGRAPHY, &["to_geography", "try_to_geography", "st_geogfromtext", "st_geogfromwkt", "st_geogfromwkb"]),
    (GEOGRAPHY, &["st_geogfromewkt", "st_geogfromewkb", "st_geographyfromtext", "st_geographyfromwkt"]),
    (GEOGRAPHY, &["st_geographyfromwkb"]),
    (Source::Cast, &[CAST, TRY_CAST]),
    (Source::AnyPoint, &["st_point", "st_makepoint"]),
    (Source::PlanarPoint, &["st_makegeompoint", "st_geompoint"]),
];

pub(super) fn functions() -> impl Iterator<Item = Arc<ScalarUDF>> {
    MAKERS.iter().flat_map(|&(source, names)| names.iter().map(move |&name| Arc::new(Maker { name, source }.into())))
}

/// Whether a function turns text or WKB into a geometry or a geography.
pub fn reads_geometry(function: &str) -> bool {
    MAKERS.iter().any(|(source, names)| matches!(source, Source::Spelled { .. }) && names.contains(&function))
}

/// Reads text or WKB as a value in a space.
pub fn cast_to_space(value: Expr, space: &Space, is_try: bool) -> Expr {
    let maker = |name, source| ScalarUDF::from(Maker { name, source });
    let is_geography = space.is_geography();
    let name = match (is_geography, is_try) {
        _ if space.fit == Fit::Own => {
            let function = maker(if is_try { TRY_CAST } else { CAST }, Source::Cast);
            return function.call(vec![value, lit(space.to_type().to_string())]);
        }
        (false, false) => "to_geometry",
        (false, true) => "try_to_geometry",
        (true, false) => "to_geography",
        (true, true) => "try_to_geography",
    };
    maker(name, Source::Spelled { is_geography }).call(vec![value])
}

impl Maker {
    /// A variant is taken too: the planner puts its text in its place.
    fn arguments(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        let spelled = |first: &DataType| match first {
            text if text.is_string() => Some(DataType::Utf8View),
            variant if calve_iceberg::arrow::is_variant(variant) => Some(variant.clone()),
            bytes => is_wkb(bytes).then_some(DataType::BinaryView),
        };
        let is_number = |given: &DataType| given.is_numeric() || given.is_null();
        let (types, takes) = match (self.source, given) {
            (Source::AnyPoint | Source::PlanarPoint, _) => (
                matches!(given, [x, y] if is_number(x) && is_number(y)).then(|| vec![DataType::Float64; 2]),
                "two numbers",
            ),
            (_, [first, rest @ ..]) if rest.len() <= 1 && !rest.contains(&DataType::Boolean) => {
                (spelled(first).map(|first| [&[first][..], rest].concat()), "WKT, WKB or GeoJSON")
            }
            _ => (None, "WKT, WKB or GeoJSON, and perhaps an SRID"),
        };
        types.ok_or_else(|| plan_datafusion_err!("{} takes {takes}", self.name.to_uppercase()))
    }

    /// `second` is the second argument, if there is one, with its value if it is a constant.
    fn space(&self, second: Option<Option<&ScalarValue>>) -> Result<Space> {
        let srid = |value: &ScalarValue| u32::try_from(value.cast_to(&DataType::UInt32).ok()?).ok();
        match (self.source, second) {
            (Source::AnyPoint, _) => Ok(Space::new(true, Fit::Any)),
            (Source::PlanarPoint, _) => Ok(Space::new(false, Fit::Kind)),
            (Source::Cast, name) => space_named(name.flatten().and_then(|name| name.try_as_str()?)),
            (Source::Spelled { is_geography }, None) => Ok(Space::new(is_geography, Fit::Kind)),
            (Source::Spelled { is_geography }, Some(value)) => match value.and_then(srid) {
                Some(srid) => Ok(Space::new(is_geography, Fit::Kind).with_srid(srid)),
                None => {
                    plan_err!("the SRID of {} must be a number such as 3857, written out", self.name.to_uppercase())
                }
            },
        }
    }

    fn read(&self, values: &ArrayRef, space: &Space) -> Result<ArrayRef> {
        let read = |row| match values.as_string_view_opt() {
            Some(texts) => space.read_text(texts.value(row)),
            None => space.read_wkb(values.as_binary_view().value(row)).map(Vec::from),
        };
        let is_try = self.name.starts_with("try_");
        let rows = (0..values.len()).map(|row| match values.is_valid(row).then(|| read(row)).transpose() {
            Err(_) if is_try => Ok(None),
            read => read,
        });
        Ok(Arc::new(rows.collect::<Result<BinaryViewArray, _>>().map_err(external)?))
    }
}

/// Whether a point lies on the globe is checked where it is used as a geography.
fn points(xs: &ArrayRef, ys: &ArrayRef) -> Result<ArrayRef> {
    let point = |(x, y): (f64, f64)| {
        let mut bytes = Vec::new();
        write_point(&mut bytes, &Point::new(x, y), &WriteOptions::default()).map(|()| bytes)
    };
    let pairs = xs.as_primitive::<Float64Type>().iter().zip(ys.as_primitive::<Float64Type>());
    let points = pairs.map(|(x, y)| x.zip(y).map(point).transpose());
    Ok(Arc::new(points.collect::<Result<BinaryViewArray, _>>().map_err(external)?))
}

impl ScalarUDFImpl for Maker {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::user_defined(Volatility::Immutable));
        &SIGNATURE
    }

    /// DataFusion would replace an error from here by a vague one.
    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        Ok(self.arguments(given).unwrap_or_else(|_| given.to_vec()))
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("return_field_from_args answers this")
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        self.arguments(&args.arg_fields.iter().map(|field| field.data_type().clone()).collect::<Vec<_>>())?;
        let space = self.space(args.scalar_arguments.get(1).copied())?;
        Ok(Arc::new(Field::new(self.name, DataType::BinaryView, true).with_metadata(space.metadata())))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let second =
            args.args.get(1).map(|value| if let ColumnarValue::Scalar(value) = value { Some(value) } else { None });
        on_arrays(&args.args, |arrays| match (self.source, arrays) {
            (Source::AnyPoint | Source::PlanarPoint, [xs, ys]) => points(xs, ys),
            (_, [values, ..]) if !values.data_type().is_nested() => self.read(values, &self.space(second)?),
            _ => internal_err!("the planner left the arguments of {} as they were", self.name),
        })
    }
}
