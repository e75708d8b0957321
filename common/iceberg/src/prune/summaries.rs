//! Skips whole manifests by the partition summaries in the manifest list.

use super::Predicate;
use super::evaluate::{Bound, Domain};
use super::project::partition_column;
use super::stats::trusted_bounds;
use crate::{Datum, FieldSummary, ManifestFile, PartitionSpec, PrimitiveType, Schema};

/// A row filter, prepared for the manifests of one partition spec.
#[derive(Clone, Debug)]
pub struct ManifestFilter {
    spec_id: i32,
    projected: Predicate,
    /// By field id: the position in the spec, and the type.
    columns: Vec<(i32, (usize, PrimitiveType))>,
}

impl ManifestFilter {
    pub fn new(predicate: &Predicate, schema: &Schema, spec: &PartitionSpec) -> Self {
        let column = |id| Some((id, partition_column(schema, spec, id)?));
        let columns = spec.fields.iter().filter_map(|field| column(field.field_id)).collect();
        Self { spec_id: spec.spec_id, projected: predicate.project(schema, spec), columns }
    }

    /// For the manifests that may list a file of one of these partitions.
    pub(crate) fn of_partitions(partitions: &[&[Option<Datum>]], schema: &Schema, spec: &PartitionSpec) -> Self {
        let filter = Self::new(&Predicate::True, schema, spec);
        let among = |(field_id, (position, primitive)): &(i32, (usize, PrimitiveType))| {
            let value = |of: &&[Option<Datum>]| of.get(*position)?.clone()?.promote(primitive).filter(|v| !v.is_nan());
            let values: Option<Vec<Datum>> = partitions.iter().map(value).collect();
            values.map_or(Predicate::True, |values| Predicate::In { field_id: *field_id, values })
        };
        Self { projected: Predicate::and(filter.columns.iter().map(among)), ..filter }
    }

    /// Whether the manifest may list a live file with a matching row. One of another spec is not judged.
    pub fn may_match(&self, manifest: &ManifestFile) -> bool {
        let summaries = manifest.partitions.as_deref().filter(|_| manifest.spec_id == self.spec_id).unwrap_or_default();
        let find = |id| {
            let (_, (position, primitive)) = self.columns.iter().find(|(field_id, _)| *field_id == id)?;
            Some((summaries.get(*position)?, primitive))
        };
        manifest.may_have_live_files()
            && Bound::new(&self.projected, &find).may_match(&|(summary, primitive)| domain(summary, primitive))
    }
}

fn domain(summary: &FieldSummary, primitive: &PrimitiveType) -> Domain {
    let FieldSummary { contains_null, contains_nan, lower_bound, upper_bound } = summary;
    let (lower, upper) = trusted_bounds(lower_bound.as_deref(), upper_bound.as_deref(), primitive);
    // Without bounds, all values are null or NaN. If there are none of those either, the writer just left them out.
    let only_special =
        lower_bound.is_none() && upper_bound.is_none() && (*contains_null || *contains_nan == Some(true));
    let nan = primitive.is_floating() && *contains_nan != Some(false);
    Domain { null: *contains_null, nan, ordinary: !only_special, lower, upper, area: None }
}
