//! `SHOW` and `DESCRIBE`, with Snowflake's names for their columns.

use arrow::array::{RecordBatch, StringArray};
use arrow::compute::ilike;
use calve_catalog::parameters::is_transient;
use calve_catalog::{ObjectKind, Privileges, Relation};
use calve_iceberg::arrow::schema_from_arrow;
use calve_iceberg::{Field, PartitionSpec, Schema};
use itertools::Itertools;

use super::listing::{self, FoundTable, Listing};
use super::{access, analyze, definition, functions, lake, operations, parameters, pipelines, protection, views};
use crate::diff::stream::Stream;
use crate::parse::{Show, Subject, type_text};
use crate::query::find_relation;
use crate::session::UTC;
use crate::{Engine, Result, Session, inspect};

pub(crate) async fn run(engine: &Engine, session: &Session, show: &Show) -> Result<RecordBatch> {
    let view = engine.catalog.view(&session.principal).await?;
    let pattern = StringArray::new_scalar(show.like.as_deref().unwrap_or("%"));
    let wanted = |name: &str| ilike(&StringArray::new_scalar(name), &pattern).is_ok_and(|matches| matches.value(0));
    let schemas = |scope| listing::schemas_in(&view, session, scope);
    match &show.subject {
        Subject::Databases => {
            Listing::of(&view.databases().await?.into_iter().filter(|info| wanted(&info.name)).collect_vec())
                .text("name", |info| &info.name)
                .time("created_on", |info| info.created_ms)
                .text("owner", |info| &info.owner)
                .maybe_text("comment", |info| info.comment.as_ref())
                .finish()
        }
        Subject::Schemas(scope) => {
            Listing::of(&schemas(scope).await?.into_iter().filter(|it| wanted(&it.info.name)).collect_vec())
                .text("name", |schema| &schema.info.name)
                .text("database_name", |schema| &schema.database)
                .time("created_on", |schema| schema.info.created_ms)
                .text("owner", |schema| &schema.info.owner)
                .maybe_text("comment", |schema| schema.info.comment.as_ref())
                .finish()
        }
        Subject::Tables(scope) => tables(&listing::tables(&view, &schemas(scope).await?, wanted).await?).finish(),
        Subject::IcebergTables(scope) => {
            let found = listing::tables(&view, &schemas(scope).await?, wanted).await?;
            lake::show::with_ties(&view, tables(&found)).finish()
        }
        Subject::Objects(kind, _) if kind.is_connection() => lake::show::connections(&view, *kind, wanted).await,
        Subject::Object(kind, name) if kind.is_connection() => {
            lake::show::describe(&view.info(&session.object(*kind, name)?, Privileges::ANY).await?)
        }
        Subject::ExternalTables(scope) => {
            let mut found = listing::named(&view, &schemas(scope).await?, ObjectKind::Table, wanted).await?;
            found.retain(|found| found.info.external.is_some());
            tables(&found).finish()
        }
        Subject::Columns(name) => {
            let (table, metadata_table) = match find_relation(&view, &session.table(name)?, Privileges::ANY).await? {
                (Relation::Table(table), metadata_table) => (table.located(), metadata_table),
                (Relation::Stream(item), _) => {
                    let fields = Stream::of(&view, &item, Privileges::ANY).await?.columns();
                    return columns(&fields, &Schema::new(0, Vec::new()), &PartitionSpec::unpartitioned(), wanted);
                }
                (Relation::View(found), _) => {
                    let (_, schema) = found.metadata.current()?;
                    return columns(schema.fields(), schema, &PartitionSpec::unpartitioned(), wanted);
                }
            };
            let state = table.state(None)?;
            match metadata_table {
                None => columns(&table.columns()?, &state.schema, table.metadata.default_spec(), wanted),
                Some(kind) => {
                    let rows = inspect::provider(engine.catalog.clone(), state, kind, UTC)?;
                    let schema = schema_from_arrow(&rows.schema())?;
                    columns(schema.fields(), &schema, &PartitionSpec::unpartitioned(), wanted)
                }
            }
        }
        Subject::Properties(name) => Listing::of(
            &view.table_for(&session.table(name)?, Privileges::ANY).await?.metadata.properties().iter().collect_vec(),
        )
        .text("key", |(key, _)| key)
        .text("value", |(_, value)| value)
        .finish(),
        Subject::Statistics(name) => analyze::show(engine, session, view, name).await,
        Subject::CreateTable(name) => {
            Listing::of(&[definition::of(&view, session, "TABLE", name).await?]).text("ddl", |text| text).finish()
        }
        Subject::Parameters(holder) => parameters::show(&view, session, holder, wanted).await,
        Subject::History(kind, scope) => super::history::show::list(&view, session, *kind, scope, wanted).await,
        Subject::Functions(scope) => functions::show(&view, &schemas(scope).await?, wanted).await,
        Subject::Function(signature) => functions::describe(&view, session, signature).await,
        Subject::Objects(ObjectKind::View, scope) => {
            views::show(&listing::views(&view, &schemas(scope).await?, wanted).await?)
        }
        Subject::Objects(kind, scope) if kind.is_of_pipelines() => {
            let found = pipelines::find(&view, *kind, &schemas(scope).await?, wanted).await?;
            pipelines::show::items(&view, *kind, found).await
        }
        Subject::Object(kind, name) if kind.is_of_pipelines() => {
            pipelines::show::items(&view, *kind, vec![view.item(&session.object(*kind, name)?, Privileges::ANY).await?])
                .await
        }
        Subject::Derived(is_view, scope) => {
            pipelines::show::derived(&view, &schemas(scope).await?, *is_view, wanted).await
        }
        Subject::Channels(scope) => pipelines::show::channels(&view, &schemas(scope).await?, wanted).await,
        Subject::Objects(kind, scope) => protection::show(&view, *kind, &schemas(scope).await?, wanted).await,
        Subject::Object(kind, name) => {
            protection::describe(&view.info(&session.object(*kind, name)?, Privileges::ANY).await?)
        }
        Subject::CreateView(name) => {
            Listing::of(&[definition::of(&view, session, "VIEW", name).await?]).text("ddl", |text| text).finish()
        }
        Subject::Access(subject) => access::show(&view, session, subject, wanted).await,
        Subject::Workers => operations::workers(engine, &view, wanted).await,
        Subject::Queries => operations::queries(engine, &view, session, wanted).await,
        Subject::Jobs => operations::jobs(engine, session, wanted).await,
    }
}

fn tables(found: &[FoundTable]) -> Listing<'_, FoundTable> {
    Listing::of(found)
        .text("name", |found| &found.info.name)
        .text("database_name", |found| &found.path.database.value)
        .text("schema_name", |found| &found.path.schema.value)
        .number("rows", |found| found.total("total-records"))
        .number("bytes", |found| found.total("total-files-size"))
        .time("created_on", |found| found.info.created_ms)
        .text("owner", |found| &found.info.owner)
        .maybe_text("comment", |found| found.info.comment.as_ref())
        .text("is_external", |found| if found.info.external.is_some() { "Y" } else { "N" })
        .maybe_text("location", |found| match &found.info.external {
            Some(external) => Some(external.shown_location()),
            None if let Some(remote) = found.info.ties.remote() => {
                Some(remote.location.clone()).filter(|it| !it.is_empty())
            }
            None => Some(found.metadata.as_ref()?.location().to_owned()),
        })
        .text("kind", |found| match &found.metadata {
            _ if found.info.temporary => "TEMPORARY",
            _ if let Some(it) = &found.info.derivation => {
                if it.is_view {
                    "MATERIALIZED VIEW"
                } else {
                    "DYNAMIC"
                }
            }
            Some(metadata) if is_transient(metadata.properties()) => "TRANSIENT",
            _ => "TABLE",
        })
}

fn columns(
    shown: &[Field],
    schema: &Schema,
    spec: &PartitionSpec,
    wanted: impl Fn(&str) -> bool,
) -> Result<RecordBatch> {
    Listing::of(&shown.iter().filter(|field| wanted(&field.name)).collect_vec())
        .text("name", |field| &field.name)
        .text("type", |field| type_text(&field.field_type))
        .text("null?", |field| if field.required { "N" } else { "Y" })
        .maybe_text("partition", |field| {
            let keys = spec
                .fields
                .iter()
                .filter(|key| schema.lineage(key.source_id).first().is_some_and(|root| root.id == field.id));
            Some(keys.map(|key| definition::key_text(schema, key.source_id, &key.transform)).join(", "))
                .filter(|keys| !keys.is_empty())
        })
        .maybe_text("comment", |field| field.doc.as_ref())
        .finish()
}
