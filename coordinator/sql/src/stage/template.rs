//! The columns that `CREATE TABLE ... USING TEMPLATE` takes from a query.

use calve_iceberg::Field;
use calve_worker::render::Values;
use datafusion::sql::sqlparser::ast::Query;
use futures::TryStreamExt;
use itertools::Itertools;
use serde_json::{Map, Value};

use crate::parse::parse_type;
use crate::query::Planner;
use crate::statements::select;
use crate::{Error, Result, present};

/// The query gives an array of objects, or a row for each column, with the members that `INFER_SCHEMA` has.
pub(crate) async fn columns(planner: &Planner<'_>, query: &Query) -> Result<Vec<Field>> {
    const MOST_ROWS: usize = 10_000;
    let invalid = || {
        Error::option(
            "USING TEMPLATE",
            "its query must give COLUMN_NAME and TYPE for each column, as INFER_SCHEMA does",
        )
    };
    let planned = planner.plan(&planner.bind(query).await?, None)?;
    let mut batches = select::start(planner.engine, planner.session, planner.state.clone(), &planned.plan).await?;
    let mut objects = Vec::new();
    while let Some(batch) = batches.try_next().await?.filter(|_| objects.len() <= MOST_ROWS) {
        let (batch, mut rows) = (present(&batch, &planned.schema)?, vec![Map::new(); batch.num_rows()]);
        for (field, array) in planned.schema.fields().iter().zip(batch.columns()) {
            let values = Values::new(field, array)?;
            for (row, members) in rows.iter_mut().enumerate() {
                let mut json = String::new();
                values.json(row, &mut json)?;
                members.insert(field.name().clone(), serde_json::from_str(&json).map_err(|_| invalid())?);
            }
        }
        for row in rows {
            match row.values().exactly_one() {
                Ok(Value::Array(all)) => objects.extend(all.iter().cloned()),
                _ => objects.push(Value::Object(row)),
            }
        }
    }
    let column = |object: &Value| {
        let member =
            |name: &str| object.as_object()?.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, it)| it);
        let text = |name| member(name).and_then(Value::as_str).ok_or_else(invalid);
        let is_required = member("nullable").and_then(Value::as_bool) == Some(false);
        Ok((
            member("order_id").and_then(Value::as_i64),
            Field::new(0, text("column_name")?, parse_type(text("type")?)?, is_required),
        ))
    };
    let columns = objects.iter().map(column).collect::<Result<Vec<_>>>()?;
    if columns.is_empty() || columns.len() > MOST_ROWS {
        return Err(invalid());
    }
    Ok(columns.into_iter().sorted_by_key(|(position, _)| *position).map(|(_, field)| field).collect())
}
