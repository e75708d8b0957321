//! What a clause of time travel means for a table.

use arrow::datatypes::{DataType, TimeUnit};
use calve_iceberg::{RefKind, TableMetadata, Version, parse_snapshot_id};
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, FunctionArguments, TableVersion};

use super::Planner;
use super::constant::Constant;
use crate::parse::Name;
use crate::{Error, Result};

/// Whether the clause is a BEFORE, and its `kind => value`.
fn parts(clause: &TableVersion) -> Result<(bool, String, &Expr)> {
    match clause {
        TableVersion::VersionAsOf(value) => Ok((false, "VERSION".to_owned(), value)),
        TableVersion::TimestampAsOf(value) => Ok((false, "TIMESTAMP".to_owned(), value)),
        TableVersion::Function(Expr::Function(call))
            if let FunctionArguments::List(list) = &call.args
                && let [FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }] = list.args.as_slice() =>
        {
            Ok((call.name.to_string().eq_ignore_ascii_case("BEFORE"), name.value.to_uppercase(), value))
        }
        other => Err(Error::Syntax(format!("expected AT(SNAPSHOT => id) or the like, found {other}"))),
    }
}

impl Planner<'_> {
    /// The name in `AT(STREAM => 'name')`.
    pub(crate) fn stream_in(&self, clause: &TableVersion) -> Result<Option<Name>> {
        let (is_before, kind, value) = parts(clause)?;
        (kind == "STREAM" && !is_before).then(|| Name::parse(&Constant::of(self, value, &kind)?.text()?)).transpose()
    }

    /// There is no table where the clause is for a whole schema or database.
    pub(crate) fn version(&self, table: Option<&TableMetadata>, clause: &TableVersion) -> Result<Version> {
        let (before, kind, value) = parts(clause)?;
        let unsupported = || Error::Unsupported(format!("{}({kind} => ...)", if before { "BEFORE" } else { "AT" }));
        let constant = || Constant::of(self, value, &kind);
        let invalid = |hint: &str| Error::option(format!("{kind} {value}"), hint);
        let snapshot = if before { Version::BeforeSnapshot } else { Version::Snapshot };
        let reference = |name| if before { Err(unsupported()) } else { Ok(Version::Ref(name)) };
        // Snapshots are timed in milliseconds.
        let time = |micros: i64| match before {
            true => Version::BeforeTime(micros.saturating_add(999).div_euclid(1000)),
            false => Version::Time(micros.div_euclid(1000)),
        };
        match kind.as_str() {
            "SNAPSHOT" | "VERSION" => {
                let constant = constant()?;
                let (text, may_be_ref) = (constant.text()?, kind == "VERSION" && constant.data_type().is_string());
                // As in Spark, text that could be both is the id of a snapshot before it is the name of a branch or tag.
                let is_ref = |id| table.is_some_and(|it| it.snapshot(id).is_none() && it.refs().contains_key(&text));
                match parse_snapshot_id(&text) {
                    Some(id) if !(may_be_ref && is_ref(id)) => Ok(snapshot(id)),
                    _ if may_be_ref => reference(text),
                    _ => Err(invalid("give the id of a snapshot, which is a whole number")),
                }
            }
            "REF" | "BRANCH" | "TAG" => {
                let name = constant()?.text()?;
                match (kind.as_str(), table.and_then(|it| it.refs().get(&name)).map(|found| found.kind)) {
                    ("BRANCH", Some(RefKind::Tag)) => Err(invalid("it is a tag; write TAG or REF")),
                    ("TAG", Some(RefKind::Branch)) => Err(invalid("it is a branch; write BRANCH or REF")),
                    _ => reference(name),
                }
            }
            "TIMESTAMP" => {
                let constant = constant()?;
                // A number could count seconds, milliseconds or microseconds.
                if constant.data_type().is_numeric() {
                    return Err(invalid("give a time such as '2026-01-31 12:00:00', or TO_TIMESTAMP_MILLIS(number)"));
                }
                match constant.to(DataType::Timestamp(TimeUnit::Microsecond, Some(self.session.time_zone().into())))? {
                    ScalarValue::TimestampMicrosecond(Some(micros), _) => Ok(time(micros)),
                    _ => Err(invalid("give a time")),
                }
            }
            "OFFSET" => {
                match (constant()?.to(DataType::Float64)?, self.state.execution_props().query_execution_start_time) {
                    (ScalarValue::Float64(Some(seconds)), Some(now)) if seconds <= 0.0 => {
                        Ok(time(now.timestamp_micros().saturating_add((seconds * 1e6) as i64)))
                    }
                    _ => Err(invalid("give the seconds before now as a negative number, such as -60")),
                }
            }
            _ => Err(unsupported()),
        }
    }
}
