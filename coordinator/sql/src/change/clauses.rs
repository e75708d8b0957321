//! What the clauses of a statement do: which of them each row takes, and the values that it is then written with.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use calve_catalog::{Ident, Target};
use calve_iceberg::arrow::{is_variant, sql_field, write_default};
use calve_iceberg::{Field, Type};
use calve_proto::plan as pb;
use datafusion::common::metadata::FieldMetadata;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::functions::core::expr_fn::{get_field, named_struct};
use datafusion::logical_expr::{Case, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, cast, ident, lit, when};
use datafusion::sql::sqlparser::ast::{self, Value};
use itertools::Itertools;

use super::query::{self, Items};
use super::{Changing, ROW_ID, bug};
use crate::parse::{self, Action, Change, Name, When};
use crate::query::{Bound, parameter_index, syntax};
use crate::statements::assignment::{Assignment, for_column};
use crate::{Error, Result, semantics};

const ACTION: &str = "$action";

/// The clauses, with the places in the query's select list of what they need.
pub(super) struct Clauses {
    pub(super) bound: Bound,
    clauses: Vec<Clause>,
    /// The table's own columns, if any clause updates.
    old: Vec<usize>,
    row_id: Option<usize>,
    in_source: Option<usize>,
    /// The types of the columns that parameters are assigned to, by the parameters' positions.
    pub(super) parameters: HashMap<usize, FieldRef>,
}

struct Clause {
    when: When,
    items: Range<usize>,
    condition: Option<usize>,
    effect: Effect,
    /// By field id, at any depth. `None` is the field's default.
    assigned: HashMap<i32, Option<usize>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    Insert,
    Update,
    Delete,
    Nothing,
}

/// Gathers the values of one clause.
struct Assigner<'a, 'b> {
    items: &'a mut Items<'b>,
    parameters: &'a mut HashMap<usize, FieldRef>,
    assigned: HashMap<i32, Option<usize>>,
}

impl Assigner<'_, '_> {
    fn assign(&mut self, field: &Field, value: &ast::Expr) -> Result<()> {
        if let ast::Expr::Value(value) = value
            && let Value::Placeholder(id) = &value.value
            && let Some(index) = parameter_index(id)
        {
            self.parameters.insert(index, Arc::new(sql_field(field)?));
        }
        self.assigned.insert(field.id, (!parse::is_default(value)).then(|| self.items.push(value.clone())));
        Ok(())
    }

    fn gather(&mut self, action: &Action, change: &Change, target: &Target) -> Result<Effect> {
        let columns = target.metadata().current_schema().fields();
        match action {
            Action::Update(assignments) => {
                let mut paths: Vec<Vec<i32>> = Vec::new();
                for (name, value) in assignments {
                    let fields = resolve(name, change, target)?;
                    let path = fields.iter().map(|field| field.id).collect_vec();
                    if paths.iter().any(|other| other.starts_with(&path) || path.starts_with(other)) {
                        return Err(Error::Repeated(format!("a value for column {name}")));
                    }
                    // The caller's side of it is the masked value, which must not take the stored one's place.
                    if self.items.secret.is_some() && is_itself(value, &path, change, target) {
                        continue;
                    }
                    paths.push(path);
                    fields.last().map_or(Ok(()), |field| self.assign(field, value))?;
                }
            }
            Action::Insert(names, values) => {
                let column = |name: &Name| match resolve(name, change, target)?[..] {
                    [column] => Ok(Ident::exact(&column.name)),
                    _ => Err(Error::Unsupported(format!("inserting into the field {name} by itself"))),
                };
                let assignment = Assignment::of(target, &names.iter().map(column).collect::<Result<Vec<_>>>()?)?;
                assignment.check_width(values.len())?;
                for (field, position) in &assignment.fields {
                    position.and_then(|at| values.get(at)).map_or(Ok(()), |value| self.assign(field, value))?;
                }
            }
            Action::UpdateAll | Action::InsertAll => {
                for column in columns {
                    let has_twin = columns.iter().filter(|it| it.name.eq_ignore_ascii_case(&column.name)).count() > 1;
                    let name = Ident { value: column.name.clone(), quoted: has_twin };
                    self.assigned.insert(column.id, Some(self.items.push_source_column(&name)));
                }
            }
            Action::InsertDefaults | Action::Delete | Action::Nothing => (),
        }
        Ok(match action {
            Action::Update(_) | Action::UpdateAll => Effect::Update,
            Action::Insert(..) | Action::InsertAll | Action::InsertDefaults => Effect::Insert,
            Action::Delete => Effect::Delete,
            Action::Nothing => Effect::Nothing,
        })
    }
}

fn is_itself(value: &ast::Expr, path: &[i32], change: &Change, target: &Target) -> bool {
    let Some(parts) = syntax::path_of(value) else { return false };
    let named = resolve(&Name(parts.iter().map(parse::ident).collect()), change, target);
    named.is_ok_and(|fields| fields.iter().map(|field| &field.id).eq(path))
}

/// The fields from a column down to the one that `[table.]column[.field...]` names.
fn resolve<'a>(name: &Name, change: &Change, target: &'a Target) -> Result<Vec<&'a Field>> {
    let descend = |parts: &[Ident]| -> Result<Option<Vec<&'a Field>>> {
        let (mut fields, mut path) = (target.metadata().current_schema().fields(), Vec::new());
        for part in parts {
            let Some(field) = part.pick(fields, |field| &field.name)? else { return Ok(None) };
            fields = if let Type::Struct(inner) = &field.field_type { &inner.fields } else { &[] };
            path.push(field);
        }
        Ok(Some(path))
    };
    let own = query::target_name(change).value.to_lowercase();
    let qualified = match name.0.split_first() {
        Some((first, rest @ [_, ..])) if first.value.to_lowercase() == own => descend(rest)?,
        _ => None,
    };
    match (descend(&name.0)?, qualified) {
        (Some(_), Some(_)) => Err(Error::option(
            format!("SET {name}"),
            "it could mean a column of the table or a field of a column; give the table another alias",
        )),
        (Some(found), None) | (None, Some(found)) => Ok(found),
        (None, None) => Err(Error::NoColumn { table: target.path().to_string(), column: name.to_string() }),
    }
}

impl Clauses {
    pub(super) async fn bind(changing: &Changing<'_>, change: &Change) -> Result<Self> {
        query::check_names(change)?;
        let (target, columns) = (Target::Existing(changing.table.clone()), changing.state.schema.fields());
        let shield = changing.shield().await?;
        let (mut items, mut clauses, mut parameters) =
            (Items::new(change, shield.is_some()), Vec::new(), HashMap::new());
        for parse::Clause { when, condition, action } in &change.clauses {
            let start = items.len();
            let condition = condition.clone().map(|condition| items.push(condition));
            let mut assigner = Assigner { items: &mut items, parameters: &mut parameters, assigned: HashMap::new() };
            let effect = assigner.gather(action, change, &target)?;
            let assigned = assigner.assigned;
            if let Some(shield) = shield.as_ref().filter(|_| effect == Effect::Update)
                && shield.is_lifted_by(&|id| assigned.contains_key(&id))
            {
                return Err(shield.refusal("changing a column on which another's mask depends"));
            }
            clauses.push(Clause { when: *when, items: start..items.len(), condition, effect, assigned });
        }
        let updates = clauses.iter().any(|clause| clause.effect == Effect::Update);
        let old = columns.iter().enumerate().filter(|_| updates);
        let old = old.map(|(position, column)| items.push_target_column(position, &column.name)).collect();
        let row_id = (updates && changing.has_lineage()).then(|| items.push_hidden(ROW_ID));
        let in_source = query::has_clause(change, When::NotMatchedBySource).then(|| items.push_source_mark());

        let hidden = super::hidden_columns(changing.state.metadata.format_version());
        let (secret, query) = (items.secret.clone(), items.into_query()?);
        if let Some((shield, what)) = shield.and_then(|shield| Some((shield, query::leak(&query)?))) {
            return Err(shield.refusal(what));
        }
        let mut bound = changing.planner.bind_change(&query, hidden, secret.as_deref()).await?;
        let names = columns.iter().map(|column| column.name.as_str()).collect_vec();
        for clause in clauses.iter().filter(|clause| clause.when != When::Matched) {
            query::qualify(&mut bound.query, change, clause.when, clause.items.clone(), &names);
        }
        Ok(Self { bound, clauses, old, row_id, in_source, parameters })
    }

    /// The clauses that do something, with the numbers of their actions.
    fn acting(&self) -> impl Iterator<Item = (&Clause, i32)> {
        self.clauses.iter().filter(|clause| clause.effect != Effect::Nothing).zip(0..)
    }

    /// Of each action.
    pub(super) fn effects(&self) -> impl Iterator<Item = Effect> {
        self.acting().map(|(clause, _)| clause.effect)
    }

    /// Makes the input and the actions of a `ChangeExec` from the query's plan.
    pub(super) fn plan(&self, changing: &Changing<'_>, query: LogicalPlan) -> Result<(LogicalPlan, Vec<pb::Action>)> {
        let rows = self.with_actions(query)?;
        let schema = Arc::clone(rows.schema());
        let items = schema.columns().into_iter().map(Expr::Column).collect_vec();
        let mut columns = vec![ident(ACTION), items[0].clone(), items[1].clone()];
        let mut actions = Vec::new();
        for (clause, number) in self.acting() {
            let mut values = Vec::new();
            if clause.effect != Effect::Delete {
                let is_update = clause.effect == Effect::Update;
                for (index, field) in changing.state.schema.fields().iter().enumerate() {
                    let old = self.old.get(index).filter(|_| is_update).map(|&item| items[item].clone());
                    let value = clause.value(field, old, &items, &schema, changing)?;
                    values.push(guarded(semantics::settle(&changing.planner.state, value, &schema)?, number)?);
                }
                if changing.has_lineage() {
                    let row_id = self.row_id.filter(|_| is_update).map(|item| items[item].clone());
                    values.extend(changing.lineage(row_id.unwrap_or_else(|| lit(ScalarValue::Int64(None))), None)?);
                }
            }
            let place = |value: Expr| {
                let index = columns.iter().position(|column| *column == value).unwrap_or(columns.len());
                columns.extend((index == columns.len()).then_some(value));
                index as u32
            };
            let values = values.into_iter().map(place).collect();
            actions.push(pb::Action { removes: clause.effect != Effect::Insert, values });
        }
        let columns = columns.into_iter().enumerate().map(|(index, column)| column.alias(format!("$column{index}")));
        Ok((LogicalPlanBuilder::from(rows).project(columns)?.build()?, actions))
    }

    /// The query's items, and last the number of each row's action.
    ///
    /// The number is computed once, and a clause's values only for its own rows, where they cannot fail for another's.
    fn with_actions(&self, query: LogicalPlan) -> Result<LogicalPlan> {
        if let [Clause { when: When::Matched, condition: None, .. }] = self.clauses[..] {
            let items = query.schema().columns().into_iter().map(Expr::Column);
            return Ok(LogicalPlanBuilder::from(query).project(items.chain([lit(0).alias(ACTION)]))?.build()?);
        }
        let LogicalPlan::Projection(query) = query else { return Err(bug("the query of a MERGE has no select list")) };
        let (mut items, schema) = (query.expr, Arc::clone(query.input.schema()));
        self.check_sides(&items)?;
        let action = self.action(&items, &schema)?.alias(ACTION);
        let input = schema.columns().into_iter().map(Expr::Column).chain([action]);
        let rows = LogicalPlanBuilder::from(query.input).project(input)?;
        for (clause, number) in self.acting() {
            for &index in clause.assigned.values().flatten() {
                let (value, field) = (items[index].clone().unalias(), query.schema.field(index));
                let metadata = Some(FieldMetadata::from(field.as_ref())).filter(|metadata| !metadata.is_empty());
                items[index] = guarded(value, number)?.alias_with_metadata(field.name(), metadata);
            }
        }
        for index in self.clauses.iter().filter_map(|clause| clause.condition) {
            items[index] = lit(true).alias(query.schema.field(index).name());
        }
        Ok(rows.project(items.into_iter().chain([ident(ACTION)]))?.build()?)
    }

    /// The number of the first clause that applies to a row, or null.
    fn action(&self, items: &[Expr], schema: &DFSchema) -> Result<Expr> {
        let none = || lit(ScalarValue::Int32(None));
        let case = |arms: Vec<(Expr, Expr)>, otherwise: Expr| match arms.is_empty() {
            true => otherwise,
            false => {
                let arms = arms.into_iter().map(|(when, then)| (when.into(), then.into())).collect();
                Expr::Case(Case::new(None, arms, Some(otherwise.into())))
            }
        };
        let mut numbers = 0..;
        let mut number = |clause: &Clause| if clause.effect == Effect::Nothing { None } else { numbers.next() };
        let numbered =
            self.clauses.iter().map(|clause| (clause, lit(ScalarValue::Int32(number(clause))))).collect_vec();
        let first_of = |kind: When| -> Result<Expr> {
            let (mut arms, mut otherwise) = (Vec::new(), none());
            for (clause, number) in numbered.iter().filter(|(clause, _)| clause.when == kind) {
                match clause.condition {
                    Some(item) => arms.push((as_condition(items[item].clone().unalias(), schema)?, number.clone())),
                    None => otherwise = number.clone(),
                }
            }
            Ok(case(arms, otherwise))
        };
        let mut sides = vec![(items[1].clone().unalias().is_null(), first_of(When::NotMatched)?)];
        if let Some(mark) = self.in_source {
            sides.push((items[mark].clone().unalias().is_null(), first_of(When::NotMatchedBySource)?));
        }
        Ok(case(sides, first_of(When::Matched)?))
    }

    /// A column of the row that a clause lacks would silently be null.
    fn check_sides(&self, items: &[Expr]) -> Result<()> {
        let target = items[0].column_refs().into_iter().next().and_then(|file| file.relation.clone());
        for clause in self.clauses.iter().filter(|clause| clause.when != When::Matched) {
            let mut columns = items[clause.items.clone()].iter().flat_map(Expr::column_refs);
            if let Some(column) = columns.find(|it| (it.relation == target) == (clause.when == When::NotMatched)) {
                return Err(Error::AbsentRow { clause: clause.when.text(), column: column.flat_name() });
            }
        }
        Ok(())
    }
}

/// Computes a value only for the rows of one action.
fn guarded(value: Expr, action: i32) -> Result<Expr> {
    Ok(match value {
        Expr::Column(_) | Expr::Literal(..) => value,
        _ => when(ident(ACTION).eq(lit(action)), value).end()?,
    })
}

fn as_condition(condition: Expr, schema: &DFSchema) -> Result<Expr> {
    match condition.get_type(schema)? {
        DataType::Boolean => Ok(condition),
        DataType::Null => Ok(cast(condition, DataType::Boolean)),
        of if is_variant(&of) => Ok(semantics::cast_variant(condition, &DataType::Boolean)?),
        other => Err(Error::option("condition in MERGE", format!("it must be true or false, and has type {other}"))),
    }
}

impl Clause {
    /// A field's new value: as assigned, or else its `old` one, or in a new row its default.
    fn value(
        &self,
        field: &Field,
        old: Option<Expr>,
        items: &[Expr],
        schema: &DFSchema,
        changing: &Changing<'_>,
    ) -> Result<Expr> {
        match (self.assigned.get(&field.id), old, &field.field_type) {
            (Some(Some(item)), ..) => for_column(items[*item].clone(), schema, field, changing.planner.session),
            (None, Some(old), Type::Struct(inner)) if self.assigns_within(field) => {
                let mut parts = Vec::new();
                for child in &inner.fields {
                    let old = Some(get_field(old.clone(), child.name.as_str()));
                    parts.extend([lit(child.name.as_str()), self.value(child, old, items, schema, changing)?]);
                }
                Ok(named_struct(parts))
            }
            (None, Some(old), _) => Ok(old),
            (Some(None), ..) | (None, None, _) => Ok(lit(ScalarValue::try_from_array(&write_default(field, 1)?, 0)?)),
        }
    }

    fn assigns_within(&self, field: &Field) -> bool {
        let Type::Struct(inner) = &field.field_type else { return false };
        inner.fields.iter().any(|child| self.assigned.contains_key(&child.id) || self.assigns_within(child))
    }
}
