//! `GET_DDL`: the statements that would create an object again, without its rows.

use calve_catalog::parameters::{self, Parameter, TRANSIENT};
use calve_catalog::{
    External, Ident, ObjectInfo, ObjectKind, ObjectPath, Privileges, Table, TablePath, View, derived_kind,
};
use calve_iceberg::properties::{GC_ENABLED, NAME_MAPPING};
use calve_iceberg::{NullOrder, PartitionField, Properties, Schema, SortDirection, SortField, Transform};
use itertools::Itertools;

use super::listing::{self, FoundSchema};
use super::table_options::COMMENT;
use super::{lake, pipelines, protection, views};
use crate::parse::{Name, field_text, format_word, name_text, options_text, string_text};
use crate::{Error, Result, Session};

const RULES: [ObjectKind; 3] = [ObjectKind::Tag, ObjectKind::MaskingPolicy, ObjectKind::RowAccessPolicy];

const TABLES: [&str; 5] = ["TABLE", "ICEBERG TABLE", "EXTERNAL TABLE", "DYNAMIC TABLE", "MATERIALIZED VIEW"];
/// Each may name those before it.
const PIPELINES: [ObjectKind; 5] =
    [ObjectKind::FileFormat, ObjectKind::Stage, ObjectKind::Pipe, ObjectKind::Stream, ObjectKind::Task];

pub(crate) async fn of(view: &View, session: &Session, kind: &str, name: &Name) -> Result<String> {
    let (mut statements, schemas) = match kind.to_uppercase().as_str() {
        word if TABLES.contains(&word.replace('_', " ").as_str()) => {
            let path = session.table(name)?;
            let info = view.table_info(&path).await?;
            let (create, attachments) = table_text(view, &Ident::exact(&info.name).to_string(), &path, &info).await?;
            return Ok([create].into_iter().chain(attachments).join("\n"));
        }
        "VIEW" => {
            let found = view.saved_view(&session.table(name)?, Privileges::ANY).await?;
            return views::definition(&found.path.table.to_string(), &found);
        }
        word if let Some(kind) = RULES.into_iter().find(|kind| kind.word() == word.replace('_', " ")) => {
            let info = view.info(&session.object(kind, name)?, Privileges::ANY).await?;
            return Ok(protection::definition(&Ident::exact(&info.name).to_string(), &info));
        }
        word if let Some(kind) = PIPELINES.into_iter().find(|kind| kind.word() == word.replace('_', " ")) => {
            let item = view.item(&session.object(kind, name)?, Privileges::ANY).await?;
            return pipelines::definition::of(view, &Ident::exact(&item.info.name).to_string(), &item).await;
        }
        "SCHEMA" => (Vec::new(), vec![FoundSchema::at(view, &session.schema(name)?).await?]),
        "DATABASE" | "ZONE" => {
            let database = view.database(&session.database(name)?).await?;
            if let Some(text) = lake::definition::of_database(view, &database).await? {
                return Ok(text + &settings_text(&database));
            }
            (
                vec![container_text("DATABASE", &Ident::exact(&database.name).to_string(), &database)],
                listing::schemas(view, vec![database]).await?,
            )
        }
        other => return Err(Error::Unsupported(format!("GET_DDL of a {other}"))),
    };
    // A policy or a view may read the tables of any schema, and a view those that are older than itself.
    let (mut rules, mut attachments, mut readers) = (Vec::new(), Vec::new(), Vec::new());
    for schema in &schemas {
        let name = format!("{}.{}", Ident::exact(&schema.database), Ident::exact(&schema.info.name));
        statements.push(container_text("SCHEMA", &name, &schema.info));
        for found in listing::named(view, std::slice::from_ref(schema), ObjectKind::Table, |_| true).await? {
            if !found.info.temporary {
                let (create, more) = table_text(view, &found.path.to_string(), &found.path, &found.info).await?;
                if found.info.derivation.is_some() {
                    readers.push((found.info.created_ms, create))
                } else {
                    statements.push(create)
                }
                attachments.extend(more);
            }
        }
        statements.extend(super::functions::definitions(view, schema).await?);
        for kind in RULES {
            let all = view.list(&ObjectPath::Schema(schema.path()), kind).await?;
            rules.extend(
                all.iter().map(|info| protection::definition(&format!("{name}.{}", Ident::exact(&info.name)), info)),
            );
        }
    }
    let found = listing::views(view, &schemas, |_| true).await?.into_iter().filter(|found| found.view.shows_text);
    for found in found {
        readers.push((found.info.created_ms, views::definition(&found.path.to_string(), &found.view)?));
    }
    for kind in PIPELINES {
        for item in pipelines::find(view, kind, &schemas, |_| true).await? {
            readers.push((item.info.created_ms, pipelines::definition::of(view, &item.path.dotted(), &item).await?));
        }
    }
    statements.extend(readers.into_iter().sorted_by_key(|(created_ms, _)| *created_ms).map(|(_, text)| text));
    Ok([statements, rules, attachments].concat().join("\n\n"))
}

/// Adds the semicolon to a statement that holds a user's text, whose last line may end in a comment.
pub(super) fn ended(statement: String) -> String {
    let last = statement.lines().last().unwrap_or_default();
    if last.contains("--") || last.contains("//") { statement + "\n;" } else { statement + ";" }
}

fn container_text(kind: &str, name: &str, info: &ObjectInfo) -> String {
    format!("CREATE OR REPLACE {}{kind} {name}{}", transient_text(info.transient), settings_text(info))
}

/// The end of a database's or a schema's statement.
fn settings_text(info: &ObjectInfo) -> String {
    let comment = info.comment.as_deref().map(|comment| format!(" COMMENT = {}", string_text(comment)));
    let parameters = info.parameters.iter().map(|(name, value)| format!(" {}", parameter_text(name, value))).join("");
    format!("{parameters}{};", comment.unwrap_or_default())
}

/// The statement that creates a table, and those that attach its policies and tags.
async fn table_text(view: &View, name: &str, path: &TablePath, info: &ObjectInfo) -> Result<(String, Vec<String>)> {
    let has_none = |it: calve_catalog::Protection| !it.has_policies() && it.tags.is_empty();
    if let Some(external) = &info.external
        && has_none(view.tags(&ObjectPath::Table(path.clone())).await?)
    {
        // Its location may be slow or gone.
        return Ok((external_text(name, external, info), Vec::new()));
    }
    let table = view.table_for(path, Privileges::ANY).await?;
    let create = match (&info.external, lake::definition::of_table(view, name, &table).await?) {
        (Some(external), _) => external_text(name, external, info),
        (_, Some(text)) => text,
        _ => managed_text(name, &table, info, view.catalog().connection_name(&table.ties.volume_id)),
    };
    Ok((create, protection::attachments(name, &table)))
}

fn external_text(name: &str, external: &External, info: &ObjectInfo) -> String {
    let (location, options) = (string_text(&external.shown_location()), options_text(external));
    let mut clauses = vec![format!(
        "CREATE OR REPLACE EXTERNAL TABLE {name} USING {} LOCATION {location}",
        format_word(external.format)
    )];
    clauses.extend((!options.is_empty()).then(|| format!("OPTIONS ({})", options.join(", "))));
    clauses.extend(info.comment.as_deref().map(|comment| format!("COMMENT = {}", string_text(comment))));
    clauses.join("\n") + ";"
}

fn managed_text(name: &str, table: &Table, info: &ObjectInfo, volume: Option<String>) -> String {
    let (metadata, schema) = (&table.metadata, table.metadata.current_schema());
    let kind = table.derivation.as_ref().map_or("ICEBERG TABLE", derived_kind).to_uppercase();
    let mut clauses = vec![format!(
        "CREATE OR REPLACE {}{kind} {name} (\n  {}\n)",
        if info.temporary { "TEMPORARY " } else { transient_text(parameters::is_transient(metadata.properties())) },
        schema.fields().iter().map(field_text).format(",\n  ")
    )];
    let mut properties = portable_properties(table);
    let mut options = Vec::from_iter(volume.map(|name| format!("EXTERNAL_VOLUME = {}", string_text(&name))));
    for parameter in parameters::ALL {
        if let Some(value) = parameter.exact_value(metadata) {
            properties.retain(|name, _| !parameter.properties.contains(&name.as_str()));
            options.push(parameter_text(parameter.name, &value));
        }
    }
    options.extend(properties.remove(COMMENT).map(|comment| format!("COMMENT = {}", string_text(&comment))));

    let mut list = |clause: &str, items: Vec<String>| {
        clauses.extend((!items.is_empty()).then(|| format!("{clause} ({})", items.join(", "))))
    };
    list("PARTITION BY", metadata.default_spec().fields.iter().map(|field| partition_text(schema, field)).collect());
    list("CLUSTER BY", metadata.default_sort_order().fields.iter().map(|key| sort_text(schema, key)).collect());
    list(
        "TBLPROPERTIES",
        properties.iter().map(|(key, value)| format!("{} = {}", string_text(key), string_text(value))).collect(),
    );
    clauses.extend(options);
    match &table.derivation {
        Some(derivation) => ended(clauses.join("\n") + &pipelines::definition::of_derivation(derivation)),
        None => clauses.join("\n") + ";",
    }
}

/// The properties that a new table of the same definition has. The others speak of this one's files or kind.
pub(super) fn portable_properties(table: &Table) -> Properties {
    let mut all = table.metadata.properties().clone();
    all.retain(|name, _| match name.as_str() {
        TRANSIENT | NAME_MAPPING => false,
        GC_ENABLED => !table.shares_files,
        _ => true,
    });
    all
}

fn partition_text(schema: &Schema, field: &PartitionField) -> String {
    let key = key_text(schema, field.source_id, &field.transform);
    let usual = field.transform.field_name(&schema.name_by_id(field.source_id).unwrap_or_default());
    if field.name == usual { key } else { format!("{key} AS {}", name_text(&field.name)) }
}

fn transient_text(transient: bool) -> &'static str {
    if transient { "TRANSIENT " } else { "" }
}

fn parameter_text(name: &str, value: &str) -> String {
    match Parameter::named(name).map(Parameter::type_name) {
        Some("NUMBER" | "BOOLEAN") => format!("{name} = {}", value.to_uppercase()),
        _ => format!("{name} = {}", string_text(value)),
    }
}

pub(super) fn key_text(schema: &Schema, source_id: i32, transform: &Transform) -> String {
    let column = schema.lineage(source_id).iter().map(|field| Ident::exact(&field.name)).join(".");
    match transform {
        Transform::Identity => column,
        Transform::Bucket(count) => format!("BUCKET({count}, {column})"),
        Transform::Truncate(width) => format!("TRUNCATE({width}, {column})"),
        other => format!("{}({column})", other.to_string().to_uppercase()),
    }
}

fn sort_text(schema: &Schema, key: &SortField) -> String {
    let order = match (key.direction, key.null_order) {
        (SortDirection::Ascending, NullOrder::Last) => "",
        (SortDirection::Ascending, NullOrder::First) => " NULLS FIRST",
        (SortDirection::Descending, NullOrder::First) => " DESC",
        (SortDirection::Descending, NullOrder::Last) => " DESC NULLS LAST",
    };
    key_text(schema, key.source_id, &key.transform) + order
}
