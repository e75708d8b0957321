//! Search optimization, which is Iceberg's property for a Bloom filter on a column.

use calve_iceberg::properties::{BLOOM_FILTER_PREFIX, SEARCH_OPTIMIZATION, bloom_filters};
use calve_iceberg::{Alteration, Field, PrimitiveType, Schema, Type};
use itertools::Itertools;

use crate::parse::{Name, type_text};
use crate::statements::table_options::Columns;
use crate::{Error, Result};

/// Whether scans try a filter for a value of its type.
fn can_be_searched(schema: &Schema, field: &Field) -> bool {
    use PrimitiveType as P;
    let is_reachable = |it: &&Field| it.id == field.id || matches!(it.field_type, Type::Struct(_));
    schema.lineage(field.id).iter().all(is_reachable)
        && matches!(
            field.field_type.as_primitive(),
            Some(P::Int | P::Long | P::Decimal { .. } | P::String | P::Binary | P::Fixed(_) | P::Uuid)
        )
}

pub(super) fn set(alteration: &mut Alteration<'_>, table: &Name, is_added: bool, names: Option<&[Name]>) -> Result<()> {
    let schema = alteration.schema().clone();
    let chosen = |name: &Name| match (Columns { schema: &schema, table }).get(name)? {
        field if !is_added || can_be_searched(&schema, field) => Ok(field.id),
        field => {
            Err(Error::Unsupported(format!("search optimization of {name}, of type {},", type_text(&field.field_type))))
        }
    };
    let ids: Vec<i32> = match names {
        Some(names) => names.iter().map(chosen).try_collect()?,
        None if is_added => schema.fields().iter().filter(|it| can_be_searched(&schema, it)).map(|it| it.id).collect(),
        None => bloom_filters(alteration.properties(), &schema).into_iter().map(|(id, _)| id).collect(),
    };
    if is_added && ids.is_empty() {
        return Err(Error::option(
            "SEARCH OPTIMIZATION",
            "no column is of a whole or decimal number, text, bytes or a UUID",
        ));
    }
    let mut names = ids.into_iter().filter_map(|id| Some(format!("{BLOOM_FILTER_PREFIX}{}", schema.name_by_id(id)?)));
    if is_added {
        let names = names.chain([SEARCH_OPTIMIZATION.to_owned()]);
        return Ok(alteration.set_properties(names.map(|name| (name, true.to_string())).collect())?);
    }
    names.try_for_each(|name| alteration.remove_property(&name))?;
    let properties = alteration.properties();
    if properties.contains_key(SEARCH_OPTIMIZATION) && bloom_filters(properties, &schema).is_empty() {
        alteration.remove_property(SEARCH_OPTIMIZATION)?;
    }
    Ok(())
}
