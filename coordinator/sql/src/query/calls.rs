//! Functions that the catalog or the session answers. Each call is replaced by its answer before planning.

use calve_catalog::Rights;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Query, TableAlias,
    TableAliasColumnDef, Value,
};

use super::Planner;
use super::syntax::{self, arguments_of, text, text_of};
use crate::diff::stream;
use crate::load::pipe;
use crate::parse::Name;
use crate::statements::lake::Inquiry;
use crate::statements::upkeep::clustering;
use crate::statements::{definition, functions, rules};
use crate::walk::{At, try_walk};
use crate::{Error, Result};

/// No user's function may take these names, and so stand in for them in a policy.
pub(super) const NAMES: &str = "current_catalog current_database current_role current_schema current_user \
    is_role_in_session system$get_tag system$get_tag_on_current_column system$get_tag_on_current_table \
    system$pipe_status system$stream_has_data";

#[derive(Debug, PartialEq)]
pub(super) enum Call {
    CurrentDatabase,
    CurrentSchema,
    CurrentUser,
    CurrentRole,
    /// Any argument: see [`Answers`].
    IsRoleInSession,
    Tag {
        tag: String,
        object: String,
        kind: String,
    },
    /// In a policy: of the column that it masks, or else of its table.
    OwnTag {
        tag: String,
        is_of_column: bool,
    },
    Version,
    GetDdl {
        kind: String,
        name: String,
    },
    TableInformation(String),
    StreamHasData(String),
    PipeStatus(String),
    Lake(Inquiry, String),
    Clustering {
        table: String,
        keys: Option<String>,
    },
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
            ("CURRENT_ROLE", Some([])) => Self::CurrentRole,
            ("IS_ROLE_IN_SESSION", _) if arguments_of(function).is_some_and(|all| all.len() == 1) => {
                Self::IsRoleInSession
            }
            ("IS_ROLE_IN_SESSION", _) => return usage("'role'"),
            ("SYSTEM$GET_TAG", Some([tag, object, kind])) => {
                Self::Tag { tag: tag.clone(), object: object.clone(), kind: kind.clone() }
            }
            ("SYSTEM$GET_TAG", _) => return usage("'tag', 'name', 'TABLE'"),
            ("SYSTEM$GET_TAG_ON_CURRENT_COLUMN" | "SYSTEM$GET_TAG_ON_CURRENT_TABLE", arguments) => match arguments {
                Some([tag]) => Self::OwnTag { tag: tag.clone(), is_of_column: name.ends_with("COLUMN") },
                _ => return usage("'tag'"),
            },
            ("VERSION" | "CURRENT_VERSION", Some([])) => Self::Version,
            ("GET_DDL", Some([kind, name])) => Self::GetDdl { kind: kind.clone(), name: name.clone() },
            ("GET_DDL", _) => return usage("'TABLE', 'name'"),
            ("SYSTEM$GET_ICEBERG_TABLE_INFORMATION", Some([table])) => Self::TableInformation(table.clone()),
            ("SYSTEM$STREAM_HAS_DATA", Some([stream])) => Self::StreamHasData(stream.clone()),
            ("SYSTEM$PIPE_STATUS", Some([pipe])) => Self::PipeStatus(pipe.clone()),
            ("SYSTEM$GET_ICEBERG_TABLE_INFORMATION" | "SYSTEM$STREAM_HAS_DATA" | "SYSTEM$PIPE_STATUS", _) => {
                return usage("'name'");
            }
            ("SYSTEM$CLUSTERING_INFORMATION", Some([table, keys @ ..])) if keys.len() <= 1 => {
                Self::Clustering { table: table.clone(), keys: keys.first().cloned() }
            }
            ("SYSTEM$CLUSTERING_INFORMATION", _) => return usage("'name'"),
            (function, arguments) if let Some(inquiry) = Inquiry::named(function) => match arguments {
                Some([subject]) => Self::Lake(inquiry, subject.clone()),
                _ => return usage("'name'"),
            },
            _ => return Ok(None),
        }))
    }

    async fn answer(&self, planner: &Planner<'_>) -> Result<Option<String>> {
        let Planner { session, view, nesting, .. } = planner;
        Ok(Some(match self {
            Self::CurrentRole => view.caller().current_role().to_owned(),
            Self::IsRoleInSession => return Ok(None),
            Self::Tag { tag, object, kind } => return rules::tag_of(view, session, tag, object, kind).await,
            Self::OwnTag { tag, is_of_column } => {
                let subject =
                    nesting.subject.as_ref().ok_or_else(|| Error::unsupported("the current tag outside a policy"))?;
                let tags = if *is_of_column { &subject.column_tags } else { &subject.table_tags };
                return rules::value_among(view, session, tag, tags.iter()).await;
            }
            Self::StreamHasData(name) => stream::has_data(view, session, name).await?.to_string(),
            Self::PipeStatus(name) => pipe::status(view, session, name).await?,
            Self::Lake(inquiry, name) => inquiry.answer(view, session, name).await?.to_string(),
            Self::CurrentDatabase => session.database.clone(),
            Self::CurrentSchema => session.schema.clone(),
            Self::CurrentUser => session.principal.name().to_owned(),
            Self::Version => format!("Calve {}", env!("CARGO_PKG_VERSION")),
            Self::GetDdl { kind, name } if kind.eq_ignore_ascii_case("FUNCTION") => {
                functions::definition_of(view, session, name).await?
            }
            Self::GetDdl { kind, name } => definition::of(view, session, kind, &Name::parse(name)?).await?,
            Self::Clustering { table, keys } => {
                clustering::information(planner, table, keys.as_deref()).await?.to_string()
            }
            Self::TableInformation(name) => {
                let table = view.table(&session.table_path(name)?).await?;
                serde_json::json!({ "metadataLocation": table.metadata_location, "status": "success" }).to_string()
            }
        }))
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
    let mut answers = Answers(Vec::new(), planner.view.caller());
    for call in calls {
        let answer = call.answer(planner).await?;
        answers.0.push((call, answer));
    }
    try_walk(query, |at| match at {
        At::Expr(expr) => compare_names_in_any_case(expr),
        At::ExprEnd(expr) => answers.replace(expr),
        _ => Ok(()),
    })
}

struct Answers<'a>(Vec<(Call, Option<String>)>, &'a Rights);

impl Answers<'_> {
    /// A constant is answered outright, which lets a policy be seen not to restrict the caller.
    fn has_role(&self, role: &Expr) -> Result<Expr> {
        if let Some(name) = text_of(role) {
            return Ok(Expr::value(Value::Boolean(self.1.has_role(&name))));
        }
        let list = self.1.roles().iter().map(|name| text(name.to_lowercase())).collect();
        let test = Expr::InList { expr: syntax::call("lower", vec![role.clone()]).into(), list, negated: false };
        syntax::expr("coalesce($1, FALSE)", &[test])
    }

    fn replace(&self, expr: &mut Expr) -> Result<()> {
        let call = Call::of(expr)?;
        *expr = match (self.0.iter().find(|(asked, _)| Some(asked) == call.as_ref()), &*expr) {
            (Some((Call::IsRoleInSession, _)), Expr::Function(call))
                if let Some([role]) = arguments_of(call).as_deref() =>
            {
                self.has_role(role)?
            }
            (Some((Call::StreamHasData(_), answer)), _) => {
                Expr::value(Value::Boolean(answer.as_deref() == Some("true")))
            }
            (Some((_, Some(answer))), _) => text(answer),
            (Some((_, None)), _) => syntax::expr("NULL::STRING", &[])?,
            (None, _) => return Ok(()),
        };
        Ok(())
    }
}

/// Users and roles have one name in any letter case, and a policy written for Snowflake has theirs in upper case.
fn compare_names_in_any_case(expr: &mut Expr) -> Result<()> {
    let is_name = |it: &Expr| matches!(Call::of(it), Ok(Some(Call::CurrentRole | Call::CurrentUser)));
    let compared: Vec<&mut Expr> = match expr {
        Expr::BinaryOp { left, op: BinaryOperator::Eq | BinaryOperator::NotEq, right }
        | Expr::IsDistinctFrom(left, right)
        | Expr::IsNotDistinctFrom(left, right)
        | Expr::Like { expr: left, pattern: right, escape_char: None, .. } => vec![left, right],
        Expr::InList { expr, list, .. } => [&mut **expr].into_iter().chain(list).collect(),
        Expr::Case { operand: Some(operand), conditions, .. } => {
            [&mut **operand].into_iter().chain(conditions.iter_mut().map(|it| &mut it.condition)).collect()
        }
        Expr::InSubquery { expr, subquery, .. } if is_name(expr) => {
            let columns = vec![TableAliasColumnDef { name: syntax::exact("name"), data_type: None }];
            let alias = TableAlias { columns, ..syntax::alias(syntax::exact("$names")) };
            let names = syntax::derived(subquery.clone(), Some(alias));
            *subquery = syntax::query("SELECT lower(name) FROM source", Some(names), &[])?;
            vec![expr]
        }
        Expr::Function(Function { name, args: FunctionArguments::List(list), .. })
            if name.to_string().eq_ignore_ascii_case("decode") && list.args.len() > 2 =>
        {
            let last = list.args.len() - 1;
            let searched = list.args.iter_mut().enumerate().filter(|(at, _)| *at == 0 || (at % 2 == 1 && *at < last));
            searched
                .filter_map(
                    |(_, it)| if let FunctionArg::Unnamed(FunctionArgExpr::Expr(it)) = it { Some(it) } else { None },
                )
                .collect()
        }
        _ => Vec::new(),
    };
    if compared.iter().any(|it| is_name(it)) {
        compared.into_iter().for_each(|it| *it = syntax::call("lower", vec![it.clone()]));
    }
    Ok(())
}
