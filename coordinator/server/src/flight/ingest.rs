//! Bulk ingest: a stream of record batches becomes one commit.

use arrow_flight::FlightData;
use arrow_flight::sql::{CommandStatementIngest, TableDefinitionOptions, TableExistsOption, TableNotExistOption};
use calve_catalog::Ident;
use calve_proto::v1::Mode;
use calve_tasks::{JobTarget, Placement};
use futures::{Stream, TryStreamExt};
use tonic::metadata::MetadataMap;

use super::{FlightSql, Result, decode, resolve};
use crate::session::Caller;
use crate::status::{OrStatus, invalid, unsupported};

/// ADBC cannot fill the command's options, but can send a header. It holds them as a URL's query does.
const OPTIONS_HEADER: &str = "calve-ingest-options";

pub(super) fn header_options(headers: &MetadataMap) -> Vec<(String, String)> {
    let values = headers.get_all(OPTIONS_HEADER).iter();
    values.flat_map(|value| url::form_urlencoded::parse(value.as_encoded_bytes()).into_owned()).collect()
}

impl FlightSql {
    pub(super) async fn ingest(
        &self,
        caller: &Caller,
        command: CommandStatementIngest,
        more_options: Vec<(String, String)>,
        data: impl Stream<Item = Result<FlightData>> + Send + 'static,
    ) -> Result<u64> {
        let placement = placement(more_options.into_iter().chain(command.options.clone()))?;
        let session = &self.session_for_ingest(caller, &command).await?;
        let _attendance = self.engine.attend(session).await.or_status()?;
        let view = self.engine.catalog().view(&session.principal).await.or_status()?;
        let given = |name: Option<String>| name.filter(|name| !name.is_empty());
        let parent = resolve::schema_path(&view, session, given(command.catalog), given(command.schema)).await?;
        // A new table gets exactly the name that was given. Only rows that are appended may go to another spelling.
        let options = command.table_definition_options.unwrap_or_default();
        let path = match options.if_exists() {
            TableExistsOption::Append => resolve::table(&view, &parent, command.table).await?,
            _ => parent.table(Ident::exact(command.table)),
        };
        let target = target(options)?;
        if placement.mode != Mode::Append && options.if_exists() != TableExistsOption::Append {
            return Err(invalid("the ingest option mode is for a table that is kept: set if_exists to append"));
        }
        if options.if_not_exist() == TableNotExistOption::Fail {
            view.table_info(&path).await.or_status()?;
        }
        drop(view);

        let (schema, batches) = decode::batches(data).await?.ok_or_else(|| invalid("the ingest has no schema"))?;
        let batches = batches.map_err(|status| status.message().to_owned());
        self.jobs.ingest_stream(session, path, target, placement, schema, batches).await.or_status()
    }
}

fn target(options: TableDefinitionOptions) -> Result<JobTarget> {
    use {TableExistsOption as Present, TableNotExistOption as Absent};

    match (options.if_not_exist(), options.if_exists()) {
        (Absent::Create, Present::Fail) => Ok(JobTarget::Create),
        (Absent::Create, Present::Append) => Ok(JobTarget::CreateOrAppend),
        (Absent::Fail, Present::Append) => Ok(JobTarget::Append),
        (Absent::Create | Absent::Fail, Present::Replace) => Ok(JobTarget::Replace),
        (Absent::Fail, Present::Fail) => {
            Err(invalid("an ingest cannot fail both if its table exists and if it does not"))
        }
        (Absent::Unspecified, _) | (_, Present::Unspecified) => {
            Err(invalid("an ingest must set if_exists and if_not_exist in its table_definition_options"))
        }
    }
}

fn placement(options: impl Iterator<Item = (String, String)>) -> Result<Placement> {
    let mut placement = Placement::default();
    for (name, value) in options {
        match name.as_str() {
            "mode" => {
                let mode = Mode::from_str_name(&format!("MODE_{}", value.to_uppercase().replace('-', "_")));
                let choices = || invalid("the ingest option mode is append, overwrite, replace-partitions or upsert");
                placement.mode = mode.ok_or_else(choices)?;
            }
            "key" => placement.key = value.split(',').map(|column| column.trim().to_owned()).collect(),
            "branch" => placement.branch = value,
            _ => return Err(unsupported(format_args!("the ingest option {name}"))),
        }
    }
    Ok(placement)
}
