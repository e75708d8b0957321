//! Takes the rows out of Debezium's JSON envelopes. Values pass as the text that they are, so no number is rounded.

use std::collections::BTreeMap;

use arrow::datatypes::{Decimal256Type, DecimalType, i256};
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, NaiveDate, NaiveTime};
use itertools::Itertools;
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// The member that is added to each row.
pub(super) const DELETED: &str = "__deleted";
/// Stands for a large value that an update left alone.
const UNAVAILABLE: &str = "__debezium_unavailable_value";

type Object<'a> = BTreeMap<String, &'a RawValue>;

/// The names of the table's columns that have a part in reading an envelope.
pub(super) struct Envelope {
    pub(super) key: Vec<String>,
    /// The ordering column, and the dotted path of the member that fills it.
    pub(super) order: Option<(String, String)>,
    pub(super) dates: Vec<String>,
}

fn object(text: &RawValue) -> Option<Object<'_>> {
    serde_json::from_str(text.get()).ok()
}

impl Envelope {
    /// JSON lines, with [`DELETED`].
    pub(super) fn rows(&self, text: &[u8]) -> Result<String, String> {
        let (mut rows, mut schema) = (String::new(), (String::new(), Value::Null));
        for (event, number) in serde_json::Deserializer::from_slice(text).into_iter::<Option<Object<'_>>>().zip(1..) {
            // A null follows each delete, for Kafka's compaction.
            let Some(mut event) = event.map_err(|error| format!("it is not a line of Debezium's events: {error}"))?
            else {
                continue;
            };
            let own = event.get("schema").map_or("null", |it| it.get());
            if schema.0 != own {
                schema = (own.to_owned(), serde_json::from_str(own).unwrap_or_default());
            }
            if let Some(payload) = event.get("payload") {
                let Some(payload) = object(payload) else { continue };
                event = payload;
            }
            self.add(&event, &schema.1, &mut rows).map_err(|reason| format!("event {number}: {reason}"))?;
        }
        Ok(rows)
    }

    fn add(&self, event: &Object<'_>, schema: &Value, rows: &mut String) -> Result<(), String> {
        let [before, after] = ["before", "after"].map(|name| event.get(name).and_then(|row| object(row)));
        let key = |row: &Object<'_>| {
            self.key.iter().map(|name| member(row, name).map(str::to_owned)).collect::<Option<Vec<_>>>()
        };
        let changes = match (event.get("op").map_or("", |op| op.get().trim_matches('"')), before, after) {
            ("u", Some(before), Some(after)) if key(&before).is_some_and(|old| key(&after) != Some(old)) => {
                vec![(before, true), (after, false)]
            }
            ("c" | "r" | "u", _, Some(after)) => vec![(after, false)],
            ("d", Some(before), _) => vec![(before, true)],
            ("m", ..) => Vec::new(),
            ("t", ..) => {
                return Err(
                    "a truncation is not applied; run TRUNCATE, and send its token without the event".to_owned()
                );
            }
            _ => return Err("it needs an op of c, r or u with an after, or of d with a before".to_owned()),
        };
        let fields = find(&schema["fields"], "after").map_or(&Value::Null, |after| &after["fields"]);
        for (row, deletes) in changes {
            let mut members = vec![format!("\"{DELETED}\":{deletes}")];
            if let Some((column, path)) = &self.order {
                let mut steps = path.split('.');
                let first = steps.next().and_then(|name| event.get(name).copied());
                let value = steps.fold(first, |value, name| object(value?)?.get(name).copied());
                members.push(format!("{}:{}", json!(column), value.ok_or_else(|| format!("it has no {path}"))?));
            }
            let is_filled =
                |name: &str| self.order.as_ref().is_some_and(|(column, _)| column.eq_ignore_ascii_case(name));
            for (name, value) in row.iter().filter(|(name, _)| !is_filled(name)) {
                let text = value.get();
                if !deletes && text.contains(UNAVAILABLE) {
                    return Err(format!("it lacks the value of {name}; set REPLICA IDENTITY FULL on the source table"));
                }
                let is_date = self.dates.iter().any(|date| date.eq_ignore_ascii_case(name));
                let plain = match find(fields, name) {
                    _ if text == "null" => Some(text.to_owned()),
                    Some(field) => decoded(text, field),
                    None if is_date && !text.starts_with('"') => {
                        decoded(text, &json!({ "name": "io.debezium.time.Date" }))
                    }
                    None => Some(text.to_owned()),
                };
                let plain = plain.ok_or_else(|| format!("{name} is not what its schema says"))?;
                members.push(format!("{}:{}", json!(name), plain.replace(['\n', '\r'], " ")));
            }
            rows.push_str(&format!("{{{}}}\n", members.iter().join(",")));
        }
        Ok(())
    }
}

fn member<'a>(row: &Object<'a>, name: &str) -> Option<&'a str> {
    row.iter()
        .find(|(own, _)| own.eq_ignore_ascii_case(name))
        .map(|(_, value)| value.get())
        .filter(|text| *text != "null")
}

fn find<'a>(fields: &'a Value, name: &str) -> Option<&'a Value> {
    fields.as_array()?.iter().find(|field| field["field"] == name)
}

/// A value of one of Kafka Connect's or Debezium's logical types, as Calve reads it from JSON.
fn decoded(text: &str, field: &Value) -> Option<String> {
    let bytes = |value: &Value| BASE64_STANDARD.decode(value.as_str()?).ok();
    let decimal = |bytes: Vec<u8>, scale: i8| {
        let mut wide = [if bytes.first()? & 0x80 == 0 { 0 } else { 0xff }; 32];
        wide[32_usize.checked_sub(bytes.len())?..].copy_from_slice(&bytes);
        Some(Decimal256Type::format_decimal(i256::from_be_bytes(wide), Decimal256Type::MAX_PRECISION, scale))
    };
    let (number, value) = (|| text.parse::<i64>().ok(), || serde_json::from_str::<Value>(text).ok());
    let moment = |at: Option<DateTime<_>>| Some(format!("\"{}\"", at?.naive_utc()));
    let time = |unit: i64| {
        let nanos = number()?.checked_mul(unit)?;
        Some(format!(
            "\"{}\"",
            NaiveTime::from_num_seconds_from_midnight_opt(
                (nanos / 1_000_000_000).try_into().ok()?,
                (nanos % 1_000_000_000).try_into().ok()?
            )?
        ))
    };
    let name = field["name"].as_str().unwrap_or_default();
    match ["io.debezium.time.", "io.debezium.data.", "org.apache.kafka.connect.data."]
        .iter()
        .find_map(|it| name.strip_prefix(it))
        .unwrap_or_default()
    {
        "Date" => Some(format!("\"{}\"", NaiveDate::from_epoch_days(number()?.try_into().ok()?)?)),
        "Timestamp" => moment(DateTime::from_timestamp_millis(number()?)),
        "MicroTimestamp" => moment(DateTime::from_timestamp_micros(number()?)),
        "NanoTimestamp" => moment(Some(DateTime::from_timestamp_nanos(number()?))),
        "Time" => time(1_000_000),
        "MicroTime" => time(1_000),
        "NanoTime" => time(1),
        "Decimal" if text.starts_with('"') => {
            decimal(bytes(&value()?)?, field["parameters"]["scale"].as_str()?.parse().ok()?)
        }
        "VariableScaleDecimal" => decimal(bytes(&value()?["value"])?, value()?["scale"].as_i64()?.try_into().ok()?),
        _ if field["type"] == "bytes" && text.starts_with('"') => {
            Some(format!("\"{}\"", hex::encode(bytes(&value()?)?)))
        }
        _ => Some(text.to_owned()),
    }
}
