//! A table's columns.

mod json;
mod mapping;
mod types;

use std::collections::{HashMap, HashSet};
use std::fmt;

use itertools::Itertools;
pub use mapping::{MappedField, NameMapping};
use serde::{Deserialize, Serialize};
pub use types::{Field, ListType, MapType, PrimitiveType, StructType, Type};

use crate::{Error, FormatVersion, Result};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Schema {
    #[serde(rename = "type")]
    tag: Tag,
    #[serde(default, rename = "schema-id")]
    id: i32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    identifier_field_ids: Vec<i32>,
    fields: Vec<Field>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Tag {
    #[serde(rename = "struct")]
    Struct,
}

/// A field at any depth, and where it sits.
pub(crate) struct Placed<'a> {
    pub(crate) field: &'a Field,
    /// The dotted name.
    pub(crate) path: String,
    /// 1 for a top-level column.
    pub(crate) depth: usize,
    /// Inside a list or a map.
    pub(crate) repeated: bool,
    pub(crate) optional_parent: bool,
}

impl Schema {
    /// The deepest nesting of a new schema. It keeps the metadata within what JSON parsers accept.
    pub const MAX_DEPTH: usize = 32;
    /// The most columns of a new schema, nested fields included.
    const MAX_FIELDS: usize = 100_000;

    /// A schema is checked by [`Self::validate`] when it joins a table, not here.
    pub fn new(id: i32, fields: Vec<Field>) -> Self {
        Self { tag: Tag::Struct, id, identifier_field_ids: Vec::new(), fields }
    }

    pub fn with_id(self, id: i32) -> Self {
        Self { id, ..self }
    }

    pub fn with_identifier_field_ids(self, identifier_field_ids: Vec<i32>) -> Self {
        Self { identifier_field_ids, ..self }
    }

    pub fn id(&self) -> i32 {
        self.id
    }

    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    pub fn identifier_field_ids(&self) -> &[i32] {
        &self.identifier_field_ids
    }

    /// A top-level column, by its exact name.
    pub fn field_by_name(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    /// A required field that rows which are valid under `earlier` may leave null.
    pub fn newly_required(&self, earlier: &Self) -> Option<&Field> {
        let mut unchecked: Vec<_> = self.fields().iter().filter(|_| earlier.id() != self.id()).collect();
        while let Some(field) = unchecked.pop() {
            match earlier.field_by_id(field.id) {
                Some(before) if field.required && !before.required => return Some(field),
                Some(_) => unchecked.extend(field.field_type.children()),
                None if field.required && field.initial_default.is_none() => return Some(field),
                None => {}
            }
        }
        None
    }

    /// A field at any depth.
    pub fn field_by_id(&self, id: i32) -> Option<&Field> {
        self.lineage(id).pop()
    }

    pub(crate) fn fields_mut(&mut self) -> &mut Vec<Field> {
        &mut self.fields
    }

    pub(crate) fn field_by_id_mut(&mut self, id: i32) -> Option<&mut Field> {
        fn find(field: &mut Field, id: i32) -> Option<&mut Field> {
            if field.id == id {
                return Some(field);
            }
            field.field_type.children_mut().into_iter().find_map(|child| find(child, id))
        }
        self.fields.iter_mut().find_map(|field| find(field, id))
    }

    /// The dotted name of a field at any depth.
    pub fn name_by_id(&self, id: i32) -> Option<String> {
        self.place(id).map(|placed| placed.path)
    }

    /// The field that a dotted name means. In any letter case, only one may fit.
    pub fn field_by_path(&self, path: &str, in_any_case: bool) -> Option<&Field> {
        let fits =
            |placed: &Placed| placed.path == path || in_any_case && placed.path.to_lowercase() == path.to_lowercase();
        Some(self.walk().into_iter().filter(fits).exactly_one().ok()?.field)
    }

    /// The fields from a top-level column down to the one with this id. Empty if there is none.
    pub fn lineage(&self, id: i32) -> Vec<&Field> {
        fn upwards(field: &Field, id: i32) -> Option<Vec<&Field>> {
            let mut below = match field.id == id {
                true => Vec::new(),
                false => field.field_type.children().into_iter().find_map(|child| upwards(child, id))?,
            };
            below.push(field);
            Some(below)
        }
        self.fields.iter().find_map(|field| upwards(field, id)).into_iter().flatten().rev().collect()
    }

    pub(crate) fn place(&self, id: i32) -> Option<Placed<'_>> {
        let lineage = self.lineage(id);
        let (field, parents) = lineage.split_last()?;
        Some(Placed {
            field,
            path: lineage.iter().map(|field| &field.name).join("."),
            depth: lineage.len(),
            repeated: parents.iter().any(|parent| !matches!(parent.field_type, Type::Struct(_))),
            optional_parent: parents.iter().any(|parent| !parent.required),
        })
    }

    /// Every field, each before its children.
    pub(crate) fn walk(&self) -> Vec<Placed<'_>> {
        let top = |field| Placed { field, path: field.name.clone(), depth: 1, repeated: false, optional_parent: false };
        let mut pending: Vec<Placed> = self.fields.iter().rev().map(top).collect();
        let mut all = Vec::new();
        while let Some(parent) = pending.pop() {
            pending.extend(parent.field.field_type.children().into_iter().rev().map(|field| Placed {
                field,
                path: format!("{}.{}", parent.path, field.name),
                depth: parent.depth + 1,
                repeated: parent.repeated || !matches!(parent.field.field_type, Type::Struct(_)),
                optional_parent: parent.optional_parent || !parent.field.required,
            }));
            all.push(parent);
        }
        all
    }

    /// By dotted name, at every depth.
    pub(crate) fn ids_by_path(&self) -> HashMap<String, i32> {
        self.walk().into_iter().map(|placed| (placed.path, placed.field.id)).collect()
    }

    pub fn highest_field_id(&self) -> i32 {
        self.walk().iter().map(|placed| placed.field.id).max().unwrap_or(0)
    }

    /// Numbers the fields from 1, siblings before their children, as other Iceberg libraries do.
    pub fn with_fresh_ids(&self) -> Self {
        self.renumbered().0
    }

    /// The same, with the new id for each old one.
    pub fn renumbered(&self) -> (Self, HashMap<i32, i32>) {
        fn number(mut siblings: Vec<&mut Field>, last: &mut i32, renumbered: &mut HashMap<i32, i32>) {
            for field in &mut siblings {
                *last += 1;
                renumbered.insert(std::mem::replace(&mut field.id, *last), *last);
            }
            for field in siblings {
                number(field.field_type.children_mut(), last, renumbered);
            }
        }
        let (mut fields, mut renumbered) = (self.fields.clone(), HashMap::new());
        number(fields.iter_mut().collect(), &mut 0, &mut renumbered);
        let identifiers = self.identifier_field_ids.iter().filter_map(|id| renumbered.get(id).copied()).collect();
        (Self::new(self.id, fields).with_identifier_field_ids(identifiers), renumbered)
    }

    /// Checks that a table of this format version can have the schema.
    pub fn validate(&self, version: FormatVersion) -> Result<()> {
        if self.fields.is_empty() {
            return Err(Error::Schema("a table needs at least one column".into()));
        }
        let (mut ids, mut paths) = (HashSet::new(), HashSet::new());
        for Placed { field, path, depth, .. } in self.walk() {
            if ids.len() == Self::MAX_FIELDS {
                return Err(Error::Schema(format!("a table has at most {} columns and fields", Self::MAX_FIELDS)));
            }
            if field.name.is_empty() {
                return Err(Error::column(&path, "the name is empty"));
            }
            if depth > Self::MAX_DEPTH {
                return Err(Error::column(&path, format!("types nest at most {} levels deep", Self::MAX_DEPTH)));
            }
            // Other engines index columns by dotted name, so `a.b` also clashes with field `b` of struct `a`.
            if !paths.insert(path.clone()) {
                return Err(Error::column(&path, "the name is used more than once"));
            }
            if !ids.insert(field.id) {
                return Err(Error::column(&path, format!("field id {} is used more than once", field.id)));
            }
            check_field(field, version).map_err(|problem| Error::column(&path, problem))?;
        }
        for &id in &self.identifier_field_ids {
            let placed =
                self.place(id).ok_or_else(|| Error::Schema(format!("identifier field {id} does not exist")))?;
            let exact = placed.field.field_type.as_primitive().is_some_and(|primitive| !primitive.is_floating());
            if !exact || !placed.field.required || placed.repeated || placed.optional_parent {
                let problem = "an identifier must be a required primitive, not a float, and outside lists and maps";
                return Err(Error::column(&placed.path, problem));
            }
        }
        Ok(())
    }
}

fn check_field(field: &Field, version: FormatVersion) -> Result<(), String> {
    let has_default = field.initial_default.is_some() || field.write_default.is_some();
    if has_default && version < FormatVersion::V3 {
        return Err(version.lacks("a default"));
    }
    match &field.field_type {
        Type::Struct(inner) if inner.fields.is_empty() => Err("a struct needs at least one field".into()),
        Type::Primitive(primitive) if primitive.since() > version => {
            Err(version.lacks(format_args!("type {primitive}")))
        }
        Type::Primitive(primitive) if has_default && !primitive.takes_default() => {
            Err(format!("the default of type {primitive} can only be null"))
        }
        Type::Primitive(PrimitiveType::Decimal { precision, scale })
            if !(1..=38).contains(precision) || scale > precision =>
        {
            Err(format!("{} needs a precision from 1 to 38, and a scale no larger", field.field_type))
        }
        Type::Primitive(PrimitiveType::Fixed(0)) => Err("a fixed type needs a length of at least 1".into()),
        Type::Primitive(PrimitiveType::Unknown) if field.required => Err("type unknown cannot be required".into()),
        Type::Primitive(primitive) => {
            let mut defaults = field.initial_default.iter().chain(&field.write_default);
            defaults.try_for_each(|json| crate::Datum::from_json(json, primitive).map(drop).map_err(|e| e.to_string()))
        }
        _ => Ok(()),
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.fields.iter().format(", "))
    }
}
