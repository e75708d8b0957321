//! One page of a plan, as the protocol's file scan tasks.

use std::collections::HashMap;

use base64::Engine;
use calve_catalog::ScanFile;
use calve_iceberg::{ColumnStats, Datum, FileContent, PrimitiveType};
use serde_json::{Map, Value, json};

use super::{BASE64, Planned, Task};
use crate::{Error, Result};

const MOST_FILES: usize = 1000;
/// Each task repeats the filter and names its delete files, so a page ends early where those are large.
const MOST_BYTES: usize = 4 << 20;

pub(super) fn render(planned: &Planned, offset: usize) -> Result<Map<String, Value>> {
    let Planned { first, plan, .. } = planned;
    let filter = first.request.filter.as_ref();
    let filter_bytes = filter.map_or(0, |filter| filter.to_string().len());
    let (mut tasks, mut deletes, mut positions, mut bytes) = (Vec::new(), Vec::new(), HashMap::new(), 0);
    for file in plan.files.iter().skip(offset).take(MOST_FILES) {
        let mut references = Vec::new();
        for &set in &file.deletes {
            let candidates = plan.deletes.get(set as usize).into_iter().flat_map(|set| &set.files).enumerate();
            for (number, delete) in candidates.filter(|(_, delete)| applies(delete, file)) {
                let next = positions.len();
                references.push(*positions.entry((set, number)).or_insert(next));
                if positions.len() > next {
                    deletes.push(describe(planned, delete)?);
                }
            }
        }
        bytes += filter_bytes + 8 * references.len();
        let mut task = json!({"data-file": describe(planned, file)?});
        if !references.is_empty() {
            task["delete-file-references"] = references.into();
        }
        // PyIceberg takes a task without one to match in every row, and counts them unread.
        if let Some(filter) = filter {
            task["residual-filter"] = filter.clone();
        }
        tasks.push(task);
        if bytes > MOST_BYTES {
            break;
        }
    }
    let offset = offset.saturating_add(tasks.len());
    let next = (offset < plan.files.len()).then(|| BASE64.encode(json!(Task { offset, ..first.clone() }).to_string()));
    let lists =
        [("file-scan-tasks", tasks), ("delete-files", deletes), ("plan-tasks", Vec::from_iter(next.map(Value::from)))];
    Ok(lists.into_iter().map(|(name, list)| (name.to_owned(), list.into())).collect())
}

/// A client applies every delete file that it is given, without looking at sequence numbers.
fn applies(delete: &ScanFile, data: &ScanFile) -> bool {
    let (delete, data) = (delete.file(), data.file());
    match delete.content {
        FileContent::EqualityDeletes => delete.sequence_number > data.sequence_number,
        _ => {
            delete.sequence_number >= data.sequence_number
                && delete.referenced_data_file.as_ref().is_none_or(|path| *path == data.path)
        }
    }
}

fn describe(planned: &Planned, scanned: &ScanFile) -> Result<Value> {
    let file = scanned.file();
    let types = planned.state.metadata.partition_types(&scanned.spec).map_err(Error::internal)?;
    let value = |(value, of): (&Option<Datum>, &PrimitiveType)| value.as_ref().map_or(Value::Null, |it| it.to_json(of));
    let content = match file.content {
        FileContent::Data => "data",
        FileContent::PositionDeletes => "position-deletes",
        FileContent::EqualityDeletes => "equality-deletes",
    };
    let mut fields = json!({
        "content": content,
        "file-path": file.path,
        "file-format": file.format.name().to_lowercase(),
        "spec-id": scanned.spec.spec_id,
        "partition": file.partition.iter().zip(&types).map(value).collect::<Value>(),
        "file-size-in-bytes": file.size,
        "record-count": file.record_count,
        "split-offsets": Some(&file.split_offsets).filter(|offsets| !offsets.is_empty()),
        "sort-order-id": file.sort_order_id,
        "first-row-id": file.first_row_id,
        "equality-ids": Some(&file.equality_ids).filter(|ids| !ids.is_empty()),
        "referenced-data-file": file.referenced_data_file,
        "content-offset": file.content_offset,
        "content-size-in-bytes": file.content_size,
    });
    if file.content == FileContent::Data {
        statistics(planned, scanned).for_each(|(name, map)| fields[name] = map);
    }
    fields.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    Ok(fields)
}

/// A bound is the hex of its binary form, which is what Java's client reads.
fn statistics(planned: &Planned, file: &ScanFile) -> impl Iterator<Item = (&'static str, Value)> {
    type Pick = fn(&ColumnStats) -> Option<Value>;
    fn bound(value: Option<&Datum>) -> Option<Value> {
        Some(hex::encode_upper(value?.to_bytes()).into())
    }
    let picks: [(&str, Pick); 6] = [
        ("column-sizes", |stats| stats.size.map(Value::from)),
        ("value-counts", |stats| stats.value_count.map(Value::from)),
        ("null-value-counts", |stats| stats.null_count.map(Value::from)),
        ("nan-value-counts", |stats| stats.nan_count.map(Value::from)),
        ("lower-bounds", |stats| bound(stats.lower.as_ref())),
        ("upper-bounds", |stats| bound(stats.upper.as_ref())),
    ];
    let stats = |&id: &i32| Some((id, file.index.column(&planned.state.schema, id)?.stats(file.position)));
    let columns: Vec<_> = planned.stats.iter().filter_map(stats).collect();
    picks.into_iter().filter_map(move |(name, pick)| {
        let (keys, values): (Vec<_>, Vec<_>) =
            columns.iter().filter_map(|(id, stats)| Some((*id, pick(stats)?))).unzip();
        (!keys.is_empty()).then(|| (name, json!({"keys": keys, "values": values})))
    })
}
