//! Adds, drops, renames and moves fields, and changes what they require, say and default to.

use serde_json::Value;

use super::Alteration;
use crate::{Error, Field, Result, Type};

const NEEDS_DEFAULT: &str = "a new column that is required (NOT NULL) needs a DEFAULT for the rows that exist, and so \
                             format version 3; or add it as optional, fill it, and then SET NOT NULL";

/// Where a field goes among its siblings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    First,
    After(i32),
    Last,
}

impl Alteration<'_> {
    /// Adds a field to the struct `parent`, or to the table. It and all in it get new ids, and rows that exist take its
    /// default.
    pub fn add_column(&mut self, parent: Option<i32>, mut field: Field, position: Position) -> Result<()> {
        if let Some(parent) = parent {
            self.check_outside_keys(parent)?;
        }
        self.admit(&mut field)?;
        let id = field.id;
        let lacks_default = field.required && field.initial_default.is_none();
        self.fields_of(parent)?.push(field);
        if lacks_default {
            return Err(self.refuse(id, NEEDS_DEFAULT));
        }
        self.move_column(id, position)
    }

    pub fn drop_column(&mut self, id: i32) -> Result<()> {
        let parent = self.parent(id)?;
        self.check_outside_keys(id)?;
        let is_within = |used: i32| self.schema.lineage(used).iter().any(|field| field.id == id);
        // Even an old spec without its source fails Spark's row changes, and DuckDB's filters.
        let mut partitions = self.partition_fields.iter().chain(self.base.specs().iter().flat_map(|spec| &spec.fields));
        if let Some(field) = partitions.find(|field| is_within(field.source_id)) {
            let problem = format!(
                "partition field \"{}\" uses or used it, and other engines need the columns of every partition spec; \
                 rename the column, or copy the others with CREATE OR REPLACE TABLE ... AS SELECT",
                field.name
            );
            return Err(self.refuse(id, problem));
        }
        if self.sort_order.fields.iter().any(|field| is_within(field.source_id)) {
            return Err(self.refuse(id, "the sort order uses it; change that, or DROP CLUSTERING KEY, first"));
        }
        if self.schema.identifier_field_ids().iter().copied().any(is_within) {
            return Err(self.refuse(id, "the table's identifier fields use it"));
        }
        if self.fields_of(parent)?.len() == 1 {
            let holder = if parent.is_some() { "a struct" } else { "a table" };
            return Err(self.refuse(id, format!("it is the only one, and {holder} needs at least one")));
        }
        self.fields_of(parent)?.retain(|field| field.id != id);
        Ok(())
    }

    pub fn rename_column(&mut self, id: i32, name: &str) -> Result<()> {
        self.parent(id)?;
        name.clone_into(&mut self.field(id)?.name);
        Ok(())
    }

    pub fn move_column(&mut self, id: i32, position: Position) -> Result<()> {
        let parent = self.parent(id)?;
        let misplaced = self.refuse(id, "it can only go after another field of the same struct or table");
        let siblings = self.fields_of(parent)?;
        let moved: Vec<_> = siblings.extract_if(.., |field| field.id == id).collect();
        let at = match position {
            Position::First => 0,
            Position::After(other) => siblings.iter().position(|field| field.id == other).ok_or(misplaced)? + 1,
            Position::Last => siblings.len(),
        };
        siblings.splice(at..at, moved);
        Ok(())
    }

    /// See [`Self::tightened`].
    pub fn set_required(&mut self, id: i32, required: bool) -> Result<()> {
        if !required && self.keys_above(id).last() == Some(&id) {
            return Err(self.refuse(id, "the key of a map is always required"));
        }
        let is_new = self.base.current_schema().field_by_id(id).is_none();
        let field = self.field(id)?;
        if required && is_new && !field.required && field.initial_default.is_none() {
            return Err(self.refuse(id, NEEDS_DEFAULT));
        }
        field.required = required;
        Ok(())
    }

    pub fn set_doc(&mut self, id: i32, doc: Option<String>) -> Result<()> {
        self.parent(id)?;
        self.field(id)?.doc = doc;
        Ok(())
    }

    /// Sets the default of rows yet to be written. The initial default never changes.
    pub fn set_default(&mut self, id: i32, default: Option<Value>) -> Result<()> {
        self.parent(id)?;
        self.field(id)?.write_default = default;
        Ok(())
    }

    /// Makes a field, and all in it, new to the table.
    pub(super) fn admit(&mut self, field: &mut Field) -> Result<()> {
        let next = self.last_column_id.checked_add(1);
        self.last_column_id = next.ok_or_else(|| Error::Update("the table has run out of ids".into()))?;
        field.id = self.last_column_id;
        field.initial_default.clone_from(&field.write_default);
        field.field_type.children_mut().into_iter().try_for_each(|child| self.admit(child))
    }

    pub(super) fn field(&mut self, id: i32) -> Result<&mut Field> {
        self.schema.field_by_id_mut(id).ok_or_else(|| Error::Schema(format!("there is no field with id {id}")))
    }

    /// The struct that holds a field, unless the table itself does.
    fn parent(&self, id: i32) -> Result<Option<i32>> {
        match self.schema.lineage(id).as_slice() {
            [] => Err(Error::Schema(format!("there is no field with id {id}"))),
            [_] => Ok(None),
            [.., parent, _] if matches!(parent.field_type, Type::Struct(_)) => Ok(Some(parent.id)),
            _ => {
                Err(self.refuse(id, "of a list's element and a map's key and value, only type and nullability change"))
            }
        }
    }

    fn fields_of(&mut self, parent: Option<i32>) -> Result<&mut Vec<Field>> {
        let Some(parent) = parent else { return Ok(self.schema.fields_mut()) };
        let other = self.refuse(parent, "only a struct has fields; within a list or map, go through element or value");
        match &mut self.field(parent)?.field_type {
            Type::Struct(inner) => Ok(&mut inner.fields),
            _ => Err(other),
        }
    }

    /// The map keys on the way from the table down to a field, that field included.
    fn keys_above(&self, id: i32) -> Vec<i32> {
        let lineage = self.schema.lineage(id);
        let is_key = |parent: &Field, id| matches!(&parent.field_type, Type::Map(map) if map.key.id == id);
        let pairs = lineage.iter().zip(lineage.iter().skip(1));
        pairs.filter(|(parent, child)| is_key(parent, child.id)).map(|(_, child)| child.id).collect()
    }

    fn check_outside_keys(&self, id: i32) -> Result<()> {
        if self.keys_above(id).is_empty() {
            return Ok(());
        }
        Err(self.refuse(id, "the key of a map cannot gain or lose fields, which would change what keys are equal"))
    }
}
