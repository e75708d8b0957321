//! `LOAD_MODE = ADD_FILES_COPY`: Parquet files are copied into the table byte for byte.

use calve_iceberg::{DataFile, TableMetadata, TableUpdate, properties};
use calve_proto::plan::FileTally;
use calve_worker::source;
use calve_worker::source::Source;
use calve_worker::write::Layout;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::pass::{Passed, Verdict};
use crate::query::Planner;
use crate::stage::Place;
use crate::{Engine, Error, Result};

const COPIES_AT_ONCE: usize = 4;

/// With `all_or_none`, nothing is copied if a file does not fit. Also gives what the table needs to read them.
pub(super) async fn add(
    planner: &Planner<'_>,
    place: &Place,
    (table, layout): (&TableMetadata, &Layout),
    sources: &[Source],
    is_exact: bool,
    all_or_none: bool,
) -> Result<(Passed, Option<TableUpdate>)> {
    if !table.default_spec().is_unpartitioned() {
        return Err(Error::unsupported("ADD_FILES_COPY into a partitioned table"));
    }
    let (mut passed, mut fitting, mut mapping) = (Passed::default(), Vec::new(), table.complete_name_mapping()?);
    for source in sources {
        let verdict = match source::adopt(&place.storage, source, table, &mut mapping, is_exact).await {
            Ok(file) => {
                let tally = FileTally { loaded: file.record_count.unsigned_abs(), ..FileTally::default() };
                fitting.extend(
                    (file.record_count > 0).then(|| (source, DataFile { path: layout.location_for_copy(), ..file })),
                );
                Verdict { tally, has_failed: false }
            }
            Err(error) if error.is_of_storage() => return Err(error.into()),
            Err(error) => Verdict::failure(error.report()),
        };
        passed.verdicts.insert(source.file.number, verdict);
    }
    if fitting.is_empty() || (all_or_none && passed.verdicts.values().any(|verdict| verdict.has_failed)) {
        return Ok((passed, None));
    }
    let copies =
        fitting.into_iter().map(|(source, file)| copy(planner.engine, place, source, file).boxed()).collect_vec();
    passed.files = stream::iter(copies).buffered(COPIES_AT_ONCE).try_collect().await?;
    let json = serde_json::to_string(&mapping).map_err(calve_iceberg::Error::Json)?;
    let update = TableUpdate::SetProperties { updates: [(properties::NAME_MAPPING.to_owned(), json)].into() };
    Ok((passed, (table.name_mapping()? != Some(mapping)).then_some(update)))
}

async fn copy(engine: &Engine, place: &Place, source: &Source, file: DataFile) -> Result<DataFile> {
    let (mut bytes, mut upload) =
        (place.storage.stream(&source.location).await?, engine.catalog.storage().upload(file.path.clone())?);
    while let Some(piece) = bytes.try_next().await? {
        upload.write(piece).await?;
    }
    let now = place.storage.head(&source.location).await?;
    let bare = |etag: &Option<String>| etag.as_deref().map(|etag| etag.trim_matches('"').to_owned());
    if now.size != source.size || bare(&now.etag) != bare(&source.file.etag) {
        return Err(Error::option(&source.file.name, "the file changed during the load; nothing was loaded"));
    }
    upload.finish().await?;
    Ok(file)
}
