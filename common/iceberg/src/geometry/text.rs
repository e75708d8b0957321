//! The spellings in which a geometry arrives, each turned into ISO WKB: WKT, WKB, their extended forms, and GeoJSON.

use std::borrow::Cow;

use itertools::Itertools;
use serde_json::Value;
use wkb::writer::{WriteOptions, write_geometry};
use wkt::Wkt;

use super::{MAX_DEPTH, Parts, Space, invalid, too_deep};
use crate::Result;
use crate::error::excerpt;

impl Space {
    /// Checks WKB. It keeps its bytes, unless it is of the extended kind, which Iceberg does not allow.
    pub fn read_wkb<'a>(&self, bytes: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        let parts = Parts::read(bytes)?;
        parts.check(self.is_geography())?;
        self.check_srid(parts.srid)?;
        if !parts.is_extended {
            return Ok(bytes.into());
        }
        let mut plain = Vec::new();
        write_geometry(&mut plain, &wkb::reader::read_wkb(bytes).map_err(invalid)?, &WriteOptions::default())
            .map_err(invalid)?;
        Ok(plain.into())
    }

    /// Reads WKT, perhaps after `SRID=n;`, or WKB in hexadecimal digits, or GeoJSON.
    pub fn read_text(&self, text: &str) -> Result<Vec<u8>> {
        let (srid, text) = split_srid(text);
        self.check_srid(srid)?;
        let bytes = match hex::decode(text) {
            Ok(bytes) if !bytes.is_empty() => bytes,
            _ if text.starts_with('{') => from_wkt(
                &geojson_as_wkt(&serde_json::from_str(text).map_err(invalid)?)
                    .ok_or_else(|| invalid(format_args!("'{}' is not a GeoJSON geometry", excerpt(text))))?,
            )?,
            _ => from_wkt(text)?,
        };
        self.read_wkb(&bytes).map(Cow::into_owned)
    }
}

/// The SRID that extended WKT or WKB states.
pub fn srid_of_text(text: &str) -> Option<u32> {
    split_srid(text).0.or_else(|| Parts::read(&hex::decode(text.trim()).ok()?).ok()?.srid)
}

fn split_srid(text: &str) -> (Option<u32>, &str) {
    let split = || {
        let (prefix, rest) = text.split_once(';')?;
        let (word, number) = prefix.split_once('=')?;
        word.trim().eq_ignore_ascii_case("SRID").then_some((Some(number.trim().parse().ok()?), rest.trim()))
    };
    split().unwrap_or((None, text.trim()))
}

fn from_wkt(text: &str) -> Result<Vec<u8>> {
    let not_wkt = |cause: &str| invalid(format_args!("'{}' is not WKT such as POINT(30 10): {cause}", excerpt(text)));
    // The library recurses without a limit, and ignores what follows the geometry.
    let mut depth = 0_usize;
    for (at, bracket) in text.match_indices(['(', ')']) {
        depth = if bracket == "(" { depth + 1 } else { depth.saturating_sub(1) };
        if depth > MAX_DEPTH + 3 {
            return Err(too_deep());
        }
        if depth == 0 && at + 1 < text.len() {
            return Err(not_wkt("text follows its end"));
        }
    }
    let head = text.split('(').next().unwrap_or(text).to_ascii_uppercase();
    if head.find("EMPTY").is_some_and(|at| at + "EMPTY".len() < text.len()) {
        return Err(not_wkt("text follows its end"));
    }
    let mut bytes = Vec::new();
    write_geometry(&mut bytes, &text.parse::<Wkt>().map_err(not_wkt)?, &WriteOptions::default()).map_err(invalid)?;
    Ok(bytes)
}

/// A feature stands for its geometry.
fn geojson_as_wkt(json: &Value) -> Option<String> {
    fn list(items: &Value, item: &dyn Fn(&Value) -> Option<String>) -> Option<String> {
        let items: Vec<_> = items.as_array()?.iter().map(item).collect::<Option<_>>()?;
        Some(if items.is_empty() { "EMPTY".into() } else { format!("({})", items.join(",")) })
    }
    fn positions(json: &Value, levels: usize) -> Option<String> {
        match levels.checked_sub(1) {
            Some(below) => list(json, &|item| positions(item, below)),
            None => json.as_array().filter(|all| all.iter().all(Value::is_number)).map(|all| all.iter().join(" ")),
        }
    }
    let (kind, coordinates) = (json["type"].as_str()?, &json["coordinates"]);
    let body = match kind {
        "Feature" => return geojson_as_wkt(&json["geometry"]),
        "GeometryCollection" => list(&json["geometries"], &geojson_as_wkt)?,
        "Point" if coordinates.as_array()?.is_empty() => "EMPTY".into(),
        "Point" => format!("({})", positions(coordinates, 0)?),
        "LineString" | "MultiPoint" => positions(coordinates, 1)?,
        "Polygon" | "MultiLineString" => positions(coordinates, 2)?,
        "MultiPolygon" => positions(coordinates, 3)?,
        _ => return None,
    };
    let first = std::iter::successors(Some(coordinates), |json| json.get(0).filter(|inner| inner.is_array())).last();
    Some(format!("{kind} {}{body}", if first?.get(2).is_some() { "Z " } else { "" }))
}

pub fn to_wkt(bytes: &[u8]) -> Result<String> {
    Parts::read(bytes)?;
    let mut text = String::new();
    wkt::to_wkt::write_geometry(&mut text, &wkb::reader::read_wkb(bytes).map_err(invalid)?).map_err(invalid)?;
    Ok(text)
}
