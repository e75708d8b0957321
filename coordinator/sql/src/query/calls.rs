//! Functions that the catalog or the session answers. Each call is replaced by its answer before planning.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Query, Value, VisitorMut,
};

use super::{Planner, flow, visit};
use crate::parse::Name;
use crate::statements::{definition, functions};
use crate::{Error, Result};

#[derive(Debug, PartialEq)]
pub(super) enum Call {
    CurrentDatabase,
    CurrentSchema,
    CurrentUser,
    Version,
    GetDdl { kind: String, name: String },
    TableInformation(String),
}

impl Call {
    pub(super) fn of(expr: &Expr) -> Result<Option<Self>> {
        let Expr::Function(function) = expr else { return Ok(None) };
        let name = function.name.to_string().to_uppercase();
        let strings: Option<Vec<String>> = match &function.args {
            FunctionArguments::None => Some(Vec::new()),
            FunctionArguments::Subquery(_) => None,
            FunctionArguments::List(list) => list.args.iter().map(string).collect(),
        };
        let usage = |arguments| Err(Error::option(format!("call of {name}"), format!("write {name}({arguments})")));
        Ok(Some(match (name.as_str(), strings.as_deref()) {
            ("CURRENT_DATABASE" | "CURRENT_CATALOG", Some([])) => Self::CurrentDatabase,
            ("CURRENT_SCHEMA", Some([])) => Self::CurrentSchema,
            ("CURRENT_USER", Some([])) => Self::CurrentUser,
            ("VERSION" | "CURRENT_VERSION", Some([])) => Self::Version,
            ("GET_DDL", Some([kind, name])) => Self::GetDdl { kind: kind.clone(), name: name.clone() },
            ("GET_DDL", _) => return usage("'TABLE', 'name'"),
            ("SYSTEM$GET_ICEBERG_TABLE_INFORMATION", Some([table])) => Self::TableInformation(table.clone()),
            ("SYSTEM$GET_ICEBERG_TABLE_INFORMATION", _) => return usage("'name'"),
            _ => return Ok(None),
        }))
    }

    async fn answer(&self, Planner { session, view, .. }: &Planner<'_>) -> Result<String> {
        Ok(match self {
            Self::CurrentDatabase => session.database.clone(),
            Self::CurrentSchema => session.schema.clone(),
            Self::CurrentUser => session.principal.name().to_owned(),
            Self::Version => format!("Calve {}", env!("CARGO_PKG_VERSION")),
            Self::GetDdl { kind, name } if kind.eq_ignore_ascii_case("FUNCTION") => {
                functions::definition_of(view, session, name).await?
            }
            Self::GetDdl { kind, name } => definition::of(view, session, kind, &Name::parse(name)?).await?,
            Self::TableInformation(name) => {
                let table = view.table(&session.table_path(name)?).await?;
                serde_json::json!({ "metadataLocation": table.metadata_location, "status": "success" }).to_string()
            }
        })
    }
}

fn string(argument: &FunctionArg) -> Option<String> {
    match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(value))) => value.value.clone().into_string(),
        _ => None,
    }
}

pub(super) async fn answer(planner: &Planner<'_>, query: &mut Query, calls: Vec<Call>) -> Result<()> {
    if calls.is_empty() {
        return Ok(());
    }
    let mut answers = Answers(Vec::new());
    for call in calls {
        let answer = call.answer(planner).await?;
        answers.0.push((call, answer));
    }
    visit(query, &mut answers)
}

struct Answers(Vec<(Call, String)>);

impl VisitorMut for Answers {
    type Break = Error;

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow(Call::of(expr).map(|call| {
            if let Some((_, answer)) = self.0.iter().find(|(asked, _)| Some(asked) == call.as_ref()) {
                *expr = Expr::value(Value::SingleQuotedString(answer.clone()));
            }
        }))
    }
}
