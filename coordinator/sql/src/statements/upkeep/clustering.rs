//! `SYSTEM$CLUSTERING_INFORMATION`, with Snowflake's names. What that calls a partition is a file here.

use std::collections::BTreeMap;

use calve_catalog::ScanFilter;
use calve_iceberg::upkeep::Overlap;
use futures::future::BoxFuture;
use itertools::Itertools;
use serde_json::json;

use crate::parse::{Name, parse_keys};
use crate::query::Planner;
use crate::statements::analyze;
use crate::statements::definition::key_text;
use crate::statements::table_options::Columns;
use crate::{Error, Result};

/// Depths above this are counted under the next power of two.
const EXACT_DEPTHS: usize = 16;

pub(crate) fn information<'a>(
    planner: &'a Planner<'a>,
    name: &'a str,
    keys: Option<&'a str>,
) -> BoxFuture<'a, Result<serde_json::Value>> {
    Box::pin(of_table(planner, name, keys))
}

async fn of_table(planner: &Planner<'_>, name: &str, keys: Option<&str>) -> Result<serde_json::Value> {
    let name = Name::parse(name)?;
    let table = planner.view.table(&planner.session.table(&name)?).await?;
    let state = analyze::unrestricted(planner, &table, "SYSTEM$CLUSTERING_INFORMATION").await?;
    let keys = match keys {
        Some(keys) => Columns { schema: &state.schema, table: &name }.sort_order(&parse_keys(keys)?)?,
        None => (**table.metadata.default_sort_order()).clone(),
    };
    keys.validate(&state.schema)?;
    if keys.is_unsorted() {
        let reason =
            format!("table {name} has no CLUSTER BY; name some columns in a second argument, such as '(a, b)'");
        return Err(Error::option("call of SYSTEM$CLUSTERING_INFORMATION", reason));
    }
    let files = planner.engine.catalog.plan_scan(&state, ScanFilter::Unpruned).await?.files;
    let measure = |key: &calve_iceberg::SortField| {
        (
            key_text(&state.schema, key.source_id, &key.transform),
            Overlap::of(&files, &state.schema, key.source_id, &key.transform),
        )
    };
    let measured = tokio::task::block_in_place(|| keys.fields.iter().map(measure).collect_vec());
    let mean = |counts: &mut dyn Iterator<Item = &usize>| {
        let (sum, count) = counts.fold((0.0, 0.0), |(sum, count), it| (sum + *it as f64, count + 1.0));
        (1e4 * sum / f64::max(count, 1.0)).round() / 1e4
    };
    let mut histogram: BTreeMap<usize, usize> = (0..=EXACT_DEPTHS).map(|depth| (depth, 0)).collect();
    for &depth in measured.iter().take(1).flat_map(|(_, key)| &key.depths) {
        *histogram.entry(if depth <= EXACT_DEPTHS { depth } else { depth.next_power_of_two() }).or_default() += 1;
    }
    let each = measured.iter().map(|(name, key)| {
        json!({"key": name, "average_overlaps": mean(&mut key.overlaps.iter()), "average_depth": mean(&mut key.depths.iter())})
    });
    Ok(json!({
        "cluster_by_keys": format!("({})", measured.iter().map(|(name, _)| name).join(", ")),
        "total_partition_count": files.len(),
        "total_constant_partition_count": measured.first().map(|(_, key)| key.constant_files),
        "average_overlaps": mean(&mut measured.iter().flat_map(|(_, key)| &key.overlaps)),
        "average_depth": mean(&mut measured.iter().flat_map(|(_, key)| &key.depths)),
        "partition_depth_histogram": histogram.into_iter().map(|(depth, files)| (format!("{depth:05}"), files)).collect::<BTreeMap<_, _>>(),
        "keys": each.collect_vec(),
    }))
}
