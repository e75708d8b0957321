//! `COPY INTO` a location. The workers write to a hidden folder, and the files get their names once all are whole.

use std::collections::HashSet;
use std::sync::Arc;

use calve_catalog::{ErrorKind, Privileges};
use calve_proto::plan::Unload;
use calve_proto::v1::{Format, ReadOptions};
use calve_worker::unload::{UnloadExec, Unloaded};
use calve_worker::write::Writers;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, Partitioning, PhysicalExpr};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use uuid::Uuid;

use super::format::CODECS;
use super::{FileFormat, Place, Wanted, files};
use crate::load::MOST_REPORTED;
use crate::parse::CopyOut;
use crate::query::{Planner, syntax};
use crate::run::Attempt;
use crate::statements::listing::Listing;
use crate::{Engine, Error, Outcome, Result, Session, change};

const USUAL_FILE_BYTES: u64 = 128 << 20;
/// S3 copies no larger object in one request, and a file may pass its size by a few rows.
const MOST_FILE_BYTES: u64 = 4 << 30;
const RENAMES_AT_ONCE: usize = 8;

/// What the files are called.
struct Naming {
    /// Empty, or with a slash at its end.
    folder: String,
    stem: String,
    /// With its dot.
    extension: String,
    is_single: bool,
    is_partitioned: bool,
}

impl Naming {
    fn path(&self, number: usize, partition: Option<&str>) -> String {
        let Self { folder, stem, extension, .. } = self;
        let below = match partition {
            _ if self.is_single => return format!("{folder}{stem}{extension}"),
            Some(value) => value.split('/').filter(|part| !part.is_empty()).map(|part| escaped(part) + "/").collect(),
            None if self.is_partitioned => "__NULL__/".to_owned(),
            None => String::new(),
        };
        format!("{folder}{below}{stem}_0_0_{number}{extension}")
    }

    /// Whether an earlier statement like this one may have written the file.
    fn is_own(&self, path: &str) -> bool {
        let (below, name) =
            path.strip_prefix(&self.folder).map(|rest| rest.rsplit_once('/').unwrap_or(("", rest))).unwrap_or_default();
        let number =
            name.strip_prefix(&self.stem).and_then(|it| it.strip_prefix("_0_0_")?.strip_suffix(&self.extension));
        match self.is_single {
            true => path == self.path(0, None),
            false => number.is_some_and(|it| it.parse::<u64>().is_ok()) && (self.is_partitioned || below.is_empty()),
        }
    }
}

/// A user's value as the name of one folder, which is neither hidden nor a step up.
fn escaped(part: &str) -> String {
    let escape = |(at, next): (usize, char)| match next {
        '.' | '_' if at > 0 => next.to_string(),
        _ if next.is_alphanumeric() || "=-+ ,".contains(next) => next.to_string(),
        _ => next.to_string().bytes().map(|byte| format!("%{byte:02X}")).collect(),
    };
    part.char_indices().map(escape).collect()
}

/// How to write the format, and the extension for that.
fn encoding(format: &FileFormat, has_header: Option<bool>) -> Result<(Unload, String)> {
    let FileFormat { options, rules, compression, extension, .. } = format;
    let unusable = [
        (format.spelling().unwrap_or_default(), format.spelling().is_some()),
        ("ENCODING", !["", "utf8", "utf-8"].contains(&options.encoding.to_lowercase().as_str())),
        ("TYPE = AVRO or ARROW", matches!(options.format(), Format::Avro | Format::Arrow)),
        ("HEADER of JSON", options.format() == Format::Json && has_header == Some(true)),
    ];
    if let Some((name, _)) = unusable.iter().find(|(_, is_given)| *is_given) {
        return Err(Error::Unsupported(format!("{name} in COPY INTO a location")));
    }
    let options = ReadOptions { header: has_header.or(options.header), ..options.clone() };
    let mut how = Unload { quote: rules.quote.clone(), ..Unload::default() };
    let (own, suffix) = if options.format() == Format::Parquet {
        let (name, level) = match compression.as_deref().unwrap_or("SNAPPY") {
            "NONE" => ("", "uncompressed"),
            "SNAPPY" => (".snappy", "snappy"),
            "GZIP" => (".gz", "gzip(6)"),
            "ZSTD" => (".zstd", "zstd(3)"),
            other => return Err(Error::Unsupported(format!("Parquet with COMPRESSION = {other}"))),
        };
        how.codec = level.to_owned();
        (format!("{name}.parquet"), "")
    } else {
        let name = compression.as_deref().unwrap_or("GZIP");
        let (_, codec, suffix) = CODECS.into_iter().find(|it| it.0 == name).unwrap_or(CODECS[0]);
        how.set_compression(codec);
        (if options.format() == Format::Json { ".json" } else { ".csv" }.to_owned(), suffix)
    };
    let extension =
        extension.as_ref().map_or(own + suffix, |given| format!(".{}", escaped(given.trim_start_matches('.'))));
    Ok((Unload { options: Some(options), ..how }, extension))
}

pub(crate) async fn run(engine: &Engine, session: &Session, copy: &CopyOut) -> Result<Outcome> {
    let (planner, mut options) = (Planner::new(engine, session).await?, copy.options.clone());
    let place = Place::of(&planner.view, session, &copy.to, Privileges::WRITE_STAGE, &mut options).await?;
    let format = options.group("FILE_FORMAT", Some("FORMAT_NAME"))?;
    let (how, extension) =
        encoding(&FileFormat::resolve(&planner.view, session, format, &place.format).await?, options.flag("HEADER")?)?;
    let mut is_set = |name| options.flag(name).map(|flag| flag == Some(true));
    let (is_single, overwrites, has_id, is_detailed) =
        (is_set("SINGLE")?, is_set("OVERWRITE")?, is_set("INCLUDE_QUERY_ID")?, is_set("DETAILED_OUTPUT")?);
    let most_file_bytes =
        options.number("MAX_FILE_SIZE", 1..=5 << 30)?.unwrap_or(USUAL_FILE_BYTES).min(MOST_FILE_BYTES);
    options.finish("COPY INTO a location")?;
    let is_partitioned = copy.partition_by.is_some();
    if is_single && (is_partitioned || has_id) {
        return Err(Error::option("SINGLE", "it excludes PARTITION BY and INCLUDE_QUERY_ID"));
    }

    // A path that does not end in a slash is the start of the files' names, as in Snowflake.
    let prefix =
        if is_partitioned && !place.prefix.is_empty() { place.path_of("")? + "/" } else { place.prefix.clone() };
    let (folder, stem) = prefix.split_at(prefix.rfind('/').map_or(0, |slash| slash + 1));
    let id = Uuid::now_v7();
    let naming = Naming {
        folder: folder.to_owned(),
        extension: if is_single && !stem.is_empty() { String::new() } else { extension },
        stem: if stem.is_empty() { "data" } else { stem }.to_owned()
            + &if has_id { format!("_{id}") } else { String::new() },
        is_single,
        is_partitioned,
    };
    let mut earlier = place.at(&naming.folder).list(&Wanted::default(), true).await?;
    earlier.retain(|file| naming.is_own(&file.path));
    if let Some(file) = earlier.first().filter(|_| !overwrites) {
        let reason = format!("{} exists; set OVERWRITE = TRUE, or INCLUDE_QUERY_ID = TRUE", place.shown(&file.path));
        return Err(Error::option("location", reason));
    }

    let query = match &copy.partition_by {
        Some(key) => &syntax::query(
            r#"SELECT *, CAST($1 AS STRING) AS "$folder" FROM source"#,
            Some(syntax::derived(copy.query.clone(), None)),
            std::slice::from_ref(&**key),
        )?,
        None => &copy.query,
    };
    let planned = planner.plan(&change::statement::bind_source(&planner, query).await?, None)?;
    let names = planned
        .schema
        .fields()
        .iter()
        .dropping_back(is_partitioned.into())
        .map(|field| field.name().clone())
        .collect_vec();
    if let Some(twice) = names
        .iter()
        .duplicates()
        .next()
        .filter(|_| how.options.as_ref().is_some_and(|it| matches!(it.format(), Format::Json | Format::Parquet)))
    {
        return Err(Error::Repeated(format!("column {twice}")));
    }
    let hidden = format!("{folder}.calve-{id}/");
    let how = Unload {
        folder: place.location(hidden.trim_end_matches('/')),
        access: place.access.clone(),
        names,
        is_partitioned,
        most_file_bytes: if is_single { u64::MAX } else { most_file_bytes },
        ..how
    };
    let named = async { name(&place, &naming, write(&planner, &planned.plan, &how, is_single).await?).await }.await;
    if let Err(error) = clear(&place.at(&hidden)).await {
        tracing::warn!(%error, folder = how.folder, "unfinished files of an unload are left behind");
    }
    let files = named?;
    let written: HashSet<_> = files.iter().map(|(path, ..)| path).collect();
    if let Err(error) = change::statement::commit_marks(&planner).await {
        // Another has consumed the stream. Without the id, the files may by now be its own.
        if has_id && error.kind() == ErrorKind::Conflict {
            files::delete(&place, written.iter().map(|path| place.location(path)).collect()).await?;
        }
        return Err(error);
    }
    // Any other folder may be that of another export.
    let folder_of = |path: &str| path.rsplit_once('/').map(|(folder, _)| folder.to_owned());
    let folders: HashSet<_> = written.iter().map(|path| folder_of(path)).collect();
    earlier
        .retain(|file| !written.contains(&file.path) && (!is_partitioned || folders.contains(&folder_of(&file.path))));
    files::delete(&place, earlier.into_iter().map(|file| file.info.location).collect()).await?;

    let (rows, bytes) = files.iter().fold((0, 0), |(rows, bytes), (_, size, count)| (rows + count, bytes + size));
    let report = match is_detailed {
        true => Listing::of(&files[..files.len().min(MOST_REPORTED)])
            .text("file_name", |it| &it.0)
            .count("file_size", |it| Some(it.1))
            .count("row_count", |it| Some(it.2))
            .finish(),
        false => Listing::of(&[()])
            .count("rows_unloaded", |()| Some(rows))
            .count("files", |()| Some(files.len() as u64))
            .count("output_bytes", |()| Some(bytes))
            .finish(),
    };
    Ok(Outcome::Report(report?, rows))
}

async fn write(planner: &Planner<'_>, plan: &LogicalPlan, how: &Unload, is_single: bool) -> Result<Vec<Unloaded>> {
    let mut attempt = Attempt::first(planner.engine, planner.session, planner.state.clone()).await?;
    loop {
        let written = async {
            let mut rows = attempt.physical(plan).await?;
            let writers = if is_single { Writers::One } else { attempt.writers(&rows)? };
            let folder: Arc<dyn PhysicalExpr> = Arc::new(Column::new("$folder", how.names.len()));
            rows = match writers {
                Writers::One => Arc::new(CoalescePartitionsExec::new(rows)),
                Writers::PerNode(count) if how.is_partitioned => {
                    Arc::new(RepartitionExec::try_new(rows, Partitioning::Hash(vec![Arc::clone(&folder)], count))?)
                }
                Writers::PerNode(_) => rows,
            };
            if let Some(order) =
                LexOrdering::new([PhysicalSortExpr::new_default(folder)]).filter(|_| how.is_partitioned)
            {
                rows = Arc::new(SortExec::new(order, rows).with_preserve_partitioning(true));
            }
            let plan: Arc<dyn ExecutionPlan> = Arc::new(UnloadExec::new(rows, how.clone()));
            attempt.place(plan).await?.start().await?.map_ok(|batch| Unloaded::from_batch(&batch)).try_concat().await
        };
        match written.await {
            Ok(files) => return Ok(files),
            Err(error) => attempt = attempt.after(error).await?,
        }
    }
}

/// Gives each file's path, size and rows.
async fn name(place: &Place, naming: &Naming, mut files: Vec<Unloaded>) -> Result<Vec<(String, u64, u64)>> {
    files.sort_by(|a, b| (&a.partition, &a.location).cmp(&(&b.partition, &b.location)));
    let rename = |(number, file): (usize, Unloaded)| async move {
        let (path, size) =
            (naming.path(number, file.partition.as_deref()), place.storage.head(&file.location).await?.size);
        place.storage.rename(&file.location, &place.location(&path)).await?;
        Ok((path, size, file.rows))
    };
    stream::iter(files.into_iter().enumerate()).map(rename).buffered(RENAMES_AT_ONCE).try_collect().await
}

/// Removes the hidden folder, with what failed attempts have left.
async fn clear(hidden: &Place) -> Result<()> {
    if let Some(path) = calve_storage::local_path(&hidden.location(&hidden.prefix)) {
        return match tokio::fs::remove_dir_all(path).await {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(DataFusionError::from(error).into()),
            _ => Ok(()),
        };
    }
    files::delete(
        hidden,
        hidden.list(&Wanted::default(), true).await?.into_iter().map(|file| file.info.location).collect(),
    )
    .await
}
