//! What a geometry's coordinates and edges mean, and how an Arrow field says so.

use std::collections::HashMap;
use std::fmt;

use arrow::datatypes::Field as ArrowField;
use serde_json::{Value, json};

use super::invalid;
use crate::arrow::{EXTENSION_METADATA, EXTENSION_NAME, GEOMETRY_EXTENSION, is_geometry};
use crate::{PrimitiveType, Result};

const DEFAULT_CRS: &str = "OGC:CRS84";
const SPHERICAL: &str = "spherical";
const FIT: &str = "calve:fits";

/// A coordinate reference system, and for a geography the course of its edges.
#[derive(Clone, Debug, PartialEq)]
pub struct Space {
    crs: String,
    algorithm: Option<String>,
    pub fit: Fit,
}

/// The other spaces in which a value may be used. One that was made without naming a CRS takes that of what it meets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    Own,
    /// Any geometry if it is one, or else any geography.
    Kind,
    Any,
}

impl Space {
    pub fn new(is_geography: bool, fit: Fit) -> Self {
        Self { crs: DEFAULT_CRS.into(), algorithm: is_geography.then(|| SPHERICAL.into()), fit }
    }

    /// The SRID 0 names no CRS.
    pub fn with_srid(self, srid: u32) -> Self {
        match srid {
            0 => self,
            4326 => Self { crs: DEFAULT_CRS.into(), fit: Fit::Own, ..self },
            _ => Self { crs: format!("srid:{srid}"), fit: Fit::Own, ..self },
        }
    }

    pub fn of_type(primitive: &PrimitiveType) -> Option<Self> {
        let (crs, algorithm) = match primitive {
            PrimitiveType::Geometry { crs } => (crs, None),
            PrimitiveType::Geography { crs, algorithm } => (crs, Some(algorithm.as_deref().unwrap_or(SPHERICAL))),
            _ => return None,
        };
        let crs = crs.as_deref().unwrap_or(DEFAULT_CRS).into();
        Some(Self { crs, algorithm: algorithm.map(str::to_lowercase), fit: Fit::Own })
    }

    /// Reads GeoArrow's metadata. A CRS that is defined in full is known by its authority's code, if it has one.
    pub fn of_field(field: &ArrowField) -> Option<Self> {
        let details = is_geometry(field).then(|| field.extension_type_metadata())?;
        let details: Value = details.and_then(|details| serde_json::from_str(details).ok()).unwrap_or_default();
        let text = |json: &Value| json.as_str().map_or_else(|| json.to_string(), str::to_owned);
        let crs = match &details["crs"] {
            Value::Null => None,
            srid if details["crs_type"] == "srid" => Some(format!("srid:{}", text(srid))),
            full if let Some(authority) = full["id"]["authority"].as_str() => {
                Some(format!("{authority}:{}", text(&full["id"]["code"])))
            }
            other => Some(text(other)),
        };
        let fit = match details[FIT].as_str() {
            Some("any") => Fit::Any,
            None if crs.is_some() => Fit::Own,
            _ => Fit::Kind,
        };
        let algorithm = details["edges"].as_str().filter(|edges| *edges != "planar").map(str::to_lowercase);
        Some(Self { crs: crs.unwrap_or_else(|| DEFAULT_CRS.into()), algorithm, fit })
    }

    pub fn to_type(&self) -> PrimitiveType {
        let crs = Some(self.crs.clone()).filter(|crs| crs != DEFAULT_CRS);
        match self.algorithm.as_deref() {
            None => PrimitiveType::Geometry { crs },
            Some(SPHERICAL) => PrimitiveType::Geography { crs, algorithm: None },
            Some(_) => PrimitiveType::Geography { crs, algorithm: self.algorithm.clone() },
        }
    }

    /// The metadata of a field in a query.
    pub fn metadata(&self) -> HashMap<String, String> {
        let mut details = match self.crs.strip_prefix("srid:") {
            Some(srid) => json!({ "crs": srid, "crs_type": "srid" }),
            None => json!({ "crs": self.crs }),
        };
        match self.fit {
            Fit::Own => (),
            Fit::Kind => details[FIT] = "kind".into(),
            Fit::Any => details[FIT] = "any".into(),
        }
        self.described(details)
    }

    /// The metadata of a field that is written. The Parquet writer copies the CRS as it stands.
    pub(crate) fn stored_metadata(&self) -> HashMap<String, String> {
        self.described(json!({ "crs": self.crs }))
    }

    fn described(&self, mut details: Value) -> HashMap<String, String> {
        if let Some(edges) = &self.algorithm {
            details["edges"] = edges.as_str().into();
        }
        [(EXTENSION_NAME.into(), GEOMETRY_EXTENSION.into()), (EXTENSION_METADATA.into(), details.to_string())].into()
    }

    /// The same CRS, for a geography if the other is one, and else for a geometry.
    pub fn as_kind_of(self, other: &Self) -> Self {
        let algorithm = other.algorithm.clone().map(|theirs| self.algorithm.clone().unwrap_or(theirs));
        Self { algorithm, fit: self.fit.min(Fit::Kind), ..self }
    }

    /// As a column has it.
    pub fn settled(self) -> Self {
        Self { fit: Fit::Own, ..self }
    }

    pub fn is_geography(&self) -> bool {
        self.algorithm.is_some()
    }

    /// The algorithm of a geography whose edges are not great circles.
    pub fn spheroidal_edges(&self) -> Option<&str> {
        self.algorithm.as_deref().filter(|algorithm| *algorithm != SPHERICAL)
    }

    /// The space in which values of both can be used.
    pub fn common(self, other: Self) -> Result<Self> {
        let (firm, loose) = if self.fit <= other.fit { (self, other) } else { (other, self) };
        let fits = match loose.fit {
            Fit::Any => true,
            Fit::Kind => firm.is_geography() == loose.is_geography(),
            Fit::Own => firm.algorithm == loose.algorithm && code(&firm.crs) == code(&loose.crs),
        };
        if fits { Ok(firm) } else { Err(crate::Error::Spaces(firm.to_string(), loose.to_string())) }
    }

    pub(super) fn check_srid(&self, srid: Option<u32>) -> Result<()> {
        match srid.filter(|srid| *srid != 0) {
            Some(srid) if self.fit != Fit::Own && !self.is_geography() => Err(invalid(format_args!(
                "it has the SRID {srid}; give that as the function's second argument, since a column has one CRS"
            ))),
            Some(srid) if code(&self.crs) != srid.to_string() => {
                Err(invalid(format_args!("it has the SRID {srid}, which is not the CRS of {self}")))
            }
            _ => Ok(()),
        }
    }
}

/// One spelling for each CRS. In Iceberg the longitude comes first, whatever EPSG says, and an SRID is EPSG's code.
fn code(crs: &str) -> String {
    let crs = crs.to_uppercase();
    match crs.strip_prefix("SRID:").or_else(|| crs.strip_prefix("EPSG:")) {
        Some(code) => code.into(),
        None if crs == DEFAULT_CRS => "4326".into(),
        None => crs,
    }
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::error::excerpt(&self.to_type().to_string()))
    }
}
