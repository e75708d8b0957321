//! Keeps policies on a table's rows while another system changes what they are attached to.

use calve_iceberg::TableMetadata;
use calve_proto::store as pb;
use calve_store::RecordType;

use crate::access::save_access;
use crate::records::{ACCESS, Edit, access_key};
use crate::{Result, is_column};

/// Under a linked database's id and a UUID, the table that last stood for it.
const HOLDER: RecordType<pb::LocationClaim> = RecordType::new("uuid-holder", 1);

/// Adds the policies and tags that the table lacks. None is taken off.
pub(super) async fn add(edit: &mut Edit, id: &str, more: pb::Access) -> Result<()> {
    let before = edit.access(id).await?;
    let (mut access, masked) = (before.clone(), |mask: &pb::PolicyUse| mask.columns.first().map(|it| it.field_id));
    access.masks.extend(more.masks.into_iter().filter(|new| before.masks.iter().all(|own| masked(own) != masked(new))));
    let is_same = |a: &pb::TagValue, b: &pb::TagValue| a.tag_id == b.tag_id && a.column == b.column;
    access.tags.extend(more.tags.into_iter().filter(|new| !before.tags.iter().any(|own| is_same(own, new))));
    access.row_filter = access.row_filter.or(more.row_filter);
    if access == before { Ok(()) } else { save_access(edit, id, access) }
}

/// A column that is made anew under its name, as by replacing the table, keeps its policies.
pub(super) async fn follow_columns(edit: &mut Edit, id: &str, table: &TableMetadata) -> Result<()> {
    let Some(before) = edit.get(&ACCESS, &access_key(id)).await? else { return Ok(()) };
    let (mut access, fields) = (before.clone(), table.current_schema().fields());
    let arguments = access.masks.iter_mut().chain(&mut access.row_filter).flat_map(|used| &mut used.columns);
    for column in arguments.chain(access.tags.iter_mut().flat_map(|tag| &mut tag.column)) {
        let last = column.field_id.and_then(|id| table.any_field(id)?.pop()).map_or(column.name.clone(), |it| it.name);
        if !fields.iter().any(|field| is_column(column, field))
            && let Some(field) = fields.iter().find(|field| field.name.eq_ignore_ascii_case(&last))
        {
            *column = pb::ColumnName { field_id: Some(field.id), name: field.name.clone() };
        }
    }
    if access == before { Ok(()) } else { save_access(edit, id, access) }
}

/// For a linked table that is loaded for the first time. However it came by its name, if its database has had it under
/// another, it gets the policies that it had there.
pub(super) async fn recall(edit: &mut Edit, object: &pb::CatalogObject, table: &TableMetadata) -> Result<()> {
    if !super::is_linked(object) {
        return Ok(());
    }
    let database = edit.before.object(&object.parent_id).await?.0.parent_id;
    let key = format!("catalog/uuid-holders/{database}/{}", table.uuid());
    if let Some(earlier) = edit.get(&HOLDER, &key).await?
        && let Some(had) = edit.get(&ACCESS, &access_key(&earlier.object_id)).await?
    {
        add(edit, &object.id, had).await?;
    }
    edit.put(&HOLDER, key, &pb::LocationClaim { object_id: object.id.clone() });
    Ok(())
}
