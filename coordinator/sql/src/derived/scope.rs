//! The top of a plan whose rows can be replaced key by key, since columns of the result tell the group of each.

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan, Sort};
use itertools::Itertools;

use super::rules;
use crate::Result;
use crate::diff::keys::{Keys, is_key_type};
use crate::diff::weighted;

pub(super) struct Scope {
    /// How many nodes lie above the lowest aggregate or window that belongs to it.
    pub(super) depth: usize,
    /// The positions of those columns.
    pub(super) columns: Vec<usize>,
    /// The same, as expressions on that node's input.
    pub(super) keys: Vec<Expr>,
}

/// An expression on a node's rows as one on its input, unless it has a value that depends on other rows.
pub(super) fn lower(node: &LogicalPlan, expr: Expr) -> Option<Expr> {
    let (input, keys) = (node.inputs().into_iter().exactly_one().ok()?.schema(), rules::keys(node));
    let source = |column: &Column| {
        let index = node.schema().maybe_index_of_column(column)?;
        let passed = (index < input.fields().len()).then(|| Expr::Column(input.qualified_field(index).into()));
        match node {
            LogicalPlan::Projection(node) => node.expr.get(index).cloned(),
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::Filter(_) | LogicalPlan::Sort(Sort { fetch: None, .. }) => {
                passed
            }
            LogicalPlan::Aggregate(node) => node.group_expr.get(index).filter(|key| keys.contains(key)).cloned(),
            LogicalPlan::Window(_) => passed.filter(|key| keys.contains(key)),
            _ => None,
        }
    };
    let mut is_known = true;
    let lowered = expr.transform_up(|part| {
        let Expr::Column(column) = &part else { return Ok(Transformed::no(part)) };
        let source = source(column).map(|source| source.unalias_nested().data);
        is_known &= source.is_some();
        Ok(Transformed::yes(source.unwrap_or(part)))
    });
    lowered.ok().map(|it| it.data).filter(|it| is_known && !it.column_refs().is_empty())
}

impl Scope {
    pub(super) fn of(plan: &LogicalPlan, table: &calve_iceberg::Schema) -> Result<Option<Self>> {
        let stored = calve_iceberg::arrow::sql_schema(table)?;
        let is_key = |at: &usize| {
            is_key_type(stored.field(*at).data_type())
                && stored.field(*at).data_type() == plan.schema().field(*at).data_type()
        };
        let mut keys = weighted::columns(plan).into_iter().enumerate().filter(|(at, _)| is_key(at)).collect_vec();
        let (mut node, mut scope) = (plan, None);
        for depth in 0.. {
            keys = keys.into_iter().filter_map(|(at, key)| Some((at, lower(node, key)?))).collect();
            let (Some(input), false) = (node.inputs().pop(), keys.is_empty()) else { break };
            if matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_)) {
                let (columns, keys) = keys.iter().cloned().unzip();
                scope = Some(Self { depth, columns, keys });
            }
            node = input;
        }
        Ok(scope)
    }

    /// The aggregate or the window.
    pub(super) fn node<'a>(&self, plan: &'a LogicalPlan) -> &'a LogicalPlan {
        (0..self.depth).fold(plan, |node, _| node.inputs().pop().unwrap_or(node))
    }

    pub(super) fn input<'a>(&self, plan: &'a LogicalPlan) -> &'a LogicalPlan {
        self.node(plan).inputs().pop().unwrap_or(plan)
    }

    /// The plan's rows that have these keys.
    pub(super) fn rows(&self, plan: &LogicalPlan, keys: &Keys) -> Result<LogicalPlan> {
        fn over(node: LogicalPlan, depth: usize, input: &LogicalPlan) -> datafusion::error::Result<LogicalPlan> {
            let next = |child| if depth == 0 { Ok(input.clone()) } else { over(child, depth - 1, input) };
            Ok(node.map_children(|child| next(child).map(Transformed::yes))?.data)
        }
        Ok(over(plan.clone(), self.depth, &keys.restrict(self.input(plan).clone(), &self.keys)?)?)
    }
}
