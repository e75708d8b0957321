//! Adds the columns that a table's input has, and that it lacks.

use calve_catalog::{Privileges, Table};
use calve_iceberg::{Alteration, Field, Position, TableMetadata, TableUpdate};
use calve_worker::source::Inference;

use crate::{Error, Result};

/// The updates that add them, and the table as those leave it. Nothing if there are none.
pub(crate) fn with_new_columns(
    table: &Table,
    input: Inference,
    ignored: &[Field],
) -> Result<Option<(Vec<TableUpdate>, TableMetadata)>> {
    let metadata = &table.metadata;
    let new = input.beyond(&[metadata.current_schema().fields(), ignored].concat(), metadata.format_version())?;
    let Some(first) = new.first() else { return Ok(None) };
    if !table.held.contains(Privileges::ADMIN) {
        return Err(Error::Restricted(format!(
            "adding column {} to table {} needs OWNERSHIP or ADMIN",
            first.name,
            table.path()
        )));
    }
    let mut alteration = Alteration::new(metadata);
    for column in new {
        alteration.add_column(None, Field { required: false, ..column }, Position::Last)?;
    }
    let change = alteration.finish()?;
    let evolved = metadata.apply(&change, None, metadata.last_updated_ms())?;
    Ok(Some((change.updates, evolved)))
}
