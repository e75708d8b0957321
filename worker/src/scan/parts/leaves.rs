//! Which leaves of a file's nested column hold a part. A *route* is the position at each level, from the file's
//! columns down through structs.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use calve_iceberg::arrow::field_id;
use calve_iceberg::{Field, Type};

use super::variant::{Descent, METADATA, is_group};
use super::{Form, Part, Within};

/// Whether a file has only nulls at a route.
pub(in crate::scan) type IsEmpty<'a> = &'a dyn Fn(&[usize]) -> bool;

/// What is needed of a column, or of a field in it.
#[derive(Default)]
pub(in crate::scan) struct Needs {
    is_whole: bool,
    children: BTreeMap<usize, Needs>,
}

impl Needs {
    fn at(&mut self, route: &[usize]) -> &mut Self {
        route.iter().fold(self, |needs, position| needs.children.entry(*position).or_default())
    }

    pub(in crate::scan) fn add_field(&mut self, stored: &FieldRef, field: &Field) {
        let (Type::Struct(wanted), DataType::Struct(children)) = (&field.field_type, stored.data_type()) else {
            self.is_whole = true;
            return;
        };
        for field in &wanted.fields {
            if let Some(position) = children.iter().position(|child| field_id(child) == Some(field.id)) {
                self.at(&[position]).add_field(&children[position], field);
            }
        }
        // Some field has to tell where the struct is null, and that the file has ids for it.
        if self.children.is_empty() {
            let cost = |&at: &usize| (field_id(&children[at]).is_none(), children[at].data_type().is_nested());
            self.at((0..children.len()).min_by_key(cost).as_slice()).is_whole = true;
        }
    }

    /// The routes that `is_empty` is given start within the column.
    pub(in crate::scan) fn add_part(&mut self, stored: &FieldRef, part: &Part, is_empty: IsEmpty) {
        let (Within::Variant(steps, _), DataType::Struct(outermost), true) =
            (&part.within, stored.data_type(), is_group(stored.data_type()))
        else {
            return self.add_field(stored, &part.column);
        };
        let descent = Descent::new(outermost, steps);
        let has_values = descent.value().is_some_and(|value| !is_empty(&[&descent.route[..], &[value]].concat()));
        let group = self.at(&descent.route);
        let value = descent.value().filter(|_| has_values || descent.typed().is_none());
        match (value, descent.typed()) {
            (None, None) => group.is_whole = true,
            _ => value.into_iter().chain(descent.typed()).for_each(|child| group.at(&[child]).is_whole = true),
        }
        let has_containers = descent.typed().is_some_and(|typed| descent.group[typed].data_type().is_nested());
        if let Some((metadata, _)) = outermost.find(METADATA).filter(|_| has_values || has_containers) {
            self.at(&[metadata]).is_whole = true;
        }
    }

    /// The column without what is not needed.
    pub(in crate::scan) fn cut(&self, stored: &FieldRef) -> FieldRef {
        match stored.data_type() {
            DataType::Struct(children) if !self.is_whole => {
                let kept =
                    self.children.iter().filter_map(|(&position, needs)| Some(needs.cut(children.get(position)?)));
                Arc::new(stored.as_ref().clone().with_data_type(DataType::Struct(kept.collect())))
            }
            _ => Arc::clone(stored),
        }
    }
}

/// The leaf whose statistics are those of a part.
pub(in crate::scan) struct Leaf {
    pub(in crate::scan) route: Vec<usize>,
    /// The values of other types. The statistics count only for a row group that has none.
    pub(in crate::scan) others: Option<Vec<usize>>,
}

impl Leaf {
    pub(in crate::scan) fn of(part: &Part, column: usize, stored: &FieldRef) -> Option<Self> {
        match (&part.within, stored.data_type()) {
            (Within::Struct(depth), _) => {
                let (mut route, mut stored, mut field) = (vec![column], stored, &part.column);
                for _ in 0..*depth {
                    let DataType::Struct(children) = stored.data_type() else { return None };
                    field = field.field_type.children().into_iter().next()?;
                    let position = children.iter().position(|child| field_id(child) == Some(field.id))?;
                    route.push(position);
                    stored = &children[position];
                }
                Some(Self { route, others: None })
            }
            (Within::Variant(steps, Form::Typed(_)), DataType::Struct(outermost)) => {
                let descent = Some(Descent::new(outermost, steps)).filter(|it| it.steps_left.is_empty())?;
                let route = |child| [&[column], &descent.route[..], &[child]].concat();
                Some(Self { route: route(descent.typed()?), others: descent.value().map(route) })
            }
            _ => None,
        }
    }
}
