//! Shows policies and tags, and where they are used.

use arrow::array::RecordBatch;
use calve_catalog::{
    Attached, ColumnName, Definition, Ident, ObjectInfo, ObjectKind, ObjectPath, Protection, Table, View, is_column,
};
use itertools::Itertools;

use super::definition::ended;
use super::functions::list_text;
use super::listing::{FoundSchema, Listing};
use crate::Result;
use crate::parse::string_text;

fn values_text(values: &[String]) -> String {
    values.iter().map(|value| string_text(value)).join(", ")
}

pub(super) async fn show(
    view: &View,
    kind: ObjectKind,
    schemas: &[FoundSchema],
    wanted: impl Fn(&str) -> bool,
) -> Result<RecordBatch> {
    let mut found = Vec::new();
    for schema in schemas {
        let all = view.list(&ObjectPath::Schema(schema.path()), kind).await?;
        found.extend(all.into_iter().filter(|info| wanted(&info.name)).map(|info| (schema, info)));
    }
    let listing = Listing::of(&found)
        .text("name", |(_, info)| &info.name)
        .text("database_name", |(schema, _)| &schema.database)
        .text("schema_name", |(schema, _)| &schema.info.name)
        .time("created_on", |(_, info)| info.created_ms)
        .text("owner", |(_, info)| &info.owner)
        .maybe_text("comment", |(_, info)| info.comment.as_ref());
    match kind {
        ObjectKind::Tag => listing.maybe_text("allowed_values", |(_, info)| allowed_values(info)).finish(),
        _ => listing.text("kind", |_| kind.word().replace(' ', "_")).finish(),
    }
}

fn allowed_values(tag: &ObjectInfo) -> Option<String> {
    match &tag.definition {
        Some(Definition::Tag(values)) if !values.is_empty() => Some(values_text(values)),
        _ => None,
    }
}

pub(super) fn describe(info: &ObjectInfo) -> Result<RecordBatch> {
    let rows = [info];
    let listing = Listing::of(&rows).text("name", |info| &info.name);
    match &info.definition {
        Some(Definition::Policy(function)) => listing
            .text("signature", |_| list_text(&function.parameters))
            .text("return_type", |_| &function.returns)
            .text("body", |_| &function.body),
        _ => listing.maybe_text("allowed_values", |info| allowed_values(info)),
    }
    .finish()
}

/// The statement that creates a policy or a tag under this name.
pub(super) fn definition(name: &str, info: &ObjectInfo) -> String {
    let rest = match &info.definition {
        Some(Definition::Policy(it)) => {
            format!(" AS {} RETURNS {} ->\n{}", list_text(&it.parameters), it.returns, it.body)
        }
        _ => allowed_values(info).map(|values| format!(" ALLOWED_VALUES {values}")).unwrap_or_default(),
    };
    let comment = info.comment.as_ref().map(|text| format!("\nCOMMENT = {}", string_text(text))).unwrap_or_default();
    ended(format!("CREATE OR REPLACE {} {name}{rest}{comment}", info.kind.word()))
}

fn policy_name(attached: &Attached) -> String {
    let name = Ident::exact(&attached.policy.function.name);
    attached.policy.schema.as_ref().map_or_else(|| name.to_string(), |schema| format!("{schema}.{name}"))
}

/// What the column is called today. Nothing once it is dropped.
fn current_name(table: &Table, column: &ColumnName) -> Option<String> {
    Some(table.metadata.current_schema().fields().iter().find(|field| is_column(column, field))?.name.clone())
}

/// The statements that give a table of this name the policies and tags that this one has.
pub(super) fn attachments(name: &str, table: &Table) -> Vec<String> {
    let quoted = |column: &ColumnName| Some(Ident::exact(current_name(table, column)?).to_string());
    let columns = |attached: &Attached| attached.columns.iter().map(quoted).collect::<Option<Vec<_>>>();
    let Protection { row_filter, masks, tags } = &*table.protection;
    let filter = row_filter.iter().filter_map(|it| {
        Some(format!(
            "DROP ALL ROW ACCESS POLICIES, ADD ROW ACCESS POLICY {} ON ({})",
            policy_name(it),
            columns(it)?.join(", ")
        ))
    });
    let masks = masks.iter().filter_map(|it| {
        let columns = columns(it)?;
        Some(format!(
            "MODIFY COLUMN {} SET MASKING POLICY {} USING ({}) FORCE",
            columns.first()?,
            policy_name(it),
            columns.join(", ")
        ))
    });
    let tags = tags.iter().filter(|tag| tag.distance == 0).filter_map(|tag| {
        let on = tag
            .column
            .as_ref()
            .map_or(Some(String::new()), |column| Some(format!("MODIFY COLUMN {} ", quoted(column)?)))?;
        Some(format!("{on}SET TAG {} = {}", tag.name, string_text(&tag.value)))
    });
    filter.chain(masks).chain(tags).map(|clause| format!("ALTER TABLE {name} {clause};")).collect()
}

/// One use of a policy or a tag.
struct Use {
    object: ObjectPath,
    column: Option<String>,
    kind: ObjectKind,
    name: String,
    /// A tag's value, or a policy's arguments.
    detail: String,
}

/// `information_schema.tag_references`, or else `policy_references`.
pub(super) async fn references(view: &View, database: &Ident, of_tags: bool) -> Result<RecordBatch> {
    let mut uses = Vec::new();
    for reference in view.references(database).await? {
        let table = match &reference.path {
            ObjectPath::Table(path) => view.table_for(path, calve_catalog::Privileges::ANY).await.ok(),
            _ => None,
        };
        let name =
            |column: &ColumnName| table.as_ref().map_or(Some(column.name.clone()), |table| current_name(table, column));
        let mut add = |kind, rule, column: Option<&ColumnName>, detail| {
            if let Some(column) = column.map_or(Some(None), |column| name(column).map(Some)) {
                uses.push(Use { object: reference.path.clone(), column, kind, name: rule, detail });
            }
        };
        let arguments = |attached: &Attached| attached.columns.iter().filter_map(name).join(", ");
        let Protection { row_filter, masks, tags } = &reference.protection;
        row_filter.iter().for_each(|it| add(ObjectKind::RowAccessPolicy, policy_name(it), None, arguments(it)));
        masks.iter().for_each(|it| add(ObjectKind::MaskingPolicy, policy_name(it), it.columns.first(), arguments(it)));
        tags.iter().for_each(|tag| add(ObjectKind::Tag, tag.name.clone(), tag.column.as_ref(), tag.value.clone()));
    }
    uses.retain(|it| (it.kind == ObjectKind::Tag) == of_tags);
    let listing = match of_tags {
        true => Listing::of(&uses).text("tag_name", |it| &it.name).text("tag_value", |it| &it.detail),
        false => Listing::of(&uses)
            .text("policy_name", |it| &it.name)
            .text("policy_kind", |it| it.kind.word().replace(' ', "_"))
            .text("argument_columns", |it| &it.detail),
    };
    listing
        .text("object_kind", |it| it.object.kind().word())
        .text("object_name", |it| it.object.dotted())
        .maybe_text("column_name", |it| it.column.as_ref())
        .finish()
}
