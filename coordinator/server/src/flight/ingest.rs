//! Bulk ingest: a stream of record batches becomes one commit.

use arrow_flight::FlightData;
use arrow_flight::sql::{CommandStatementIngest, TableDefinitionOptions, TableExistsOption, TableNotExistOption};
use calve_catalog::Ident;
use calve_tasks::Mode;
use futures::{Stream, TryStreamExt};

use super::{FlightSql, Result, decode, refuse_transaction, resolve};
use crate::Caller;
use crate::status::{OrStatus, invalid, unsupported};

impl FlightSql {
    pub(super) async fn ingest(
        &self,
        caller: &Caller,
        command: CommandStatementIngest,
        data: impl Stream<Item = Result<FlightData>> + Send + 'static,
    ) -> Result<u64> {
        refuse_transaction(command.transaction_id.as_deref())?;
        if command.temporary {
            return Err(unsupported("ingest into a temporary table"));
        }
        if let Some(name) = command.options.keys().min() {
            return Err(unsupported(format_args!("the ingest option {name}")));
        }
        let session = &caller.session;
        let view = self.engine.catalog().view(&session.principal).await.or_status()?;
        let given = |name: Option<String>| name.filter(|name| !name.is_empty());
        let parent = resolve::schema(&view, session, given(command.catalog), given(command.schema)).await?;
        // A new table gets exactly the name that was given. Only rows that are appended may go to another spelling.
        let options = command.table_definition_options.unwrap_or_default();
        let path = match options.if_exists() {
            TableExistsOption::Append => resolve::table(&view, &parent, command.table).await?,
            _ => parent.table(Ident::exact(command.table)),
        };
        let mode = mode(options)?;
        if options.if_not_exist() == TableNotExistOption::Fail {
            view.table_info(&path).await.or_status()?;
        }
        drop(view);

        let (schema, batches) = decode::batches(data).await?.ok_or_else(|| invalid("the ingest has no schema"))?;
        let batches = batches.map_err(|status| status.message().to_owned());
        self.jobs.ingest_stream(session, path, mode, schema, batches).await.or_status()
    }
}

fn mode(options: TableDefinitionOptions) -> Result<Mode> {
    use {TableExistsOption as Present, TableNotExistOption as Absent};

    match (options.if_not_exist(), options.if_exists()) {
        (Absent::Create, Present::Fail) => Ok(Mode::Create),
        (Absent::Create, Present::Append) => Ok(Mode::CreateOrAppend),
        (Absent::Fail, Present::Append) => Ok(Mode::Append),
        (Absent::Create | Absent::Fail, Present::Replace) => Ok(Mode::Replace),
        (Absent::Fail, Present::Fail) => {
            Err(invalid("an ingest cannot fail both if its table exists and if it does not"))
        }
        (Absent::Unspecified, _) | (_, Present::Unspecified) => {
            Err(invalid("an ingest must set if_exists and if_not_exist in its table_definition_options"))
        }
    }
}
