//! What a table's upkeep is to do: which files to write again, and which snapshots to let go.

mod cluster;
mod expiry;
mod overlap;
mod pack;

pub use expiry::{Expiry, Retention};
use itertools::Itertools;
pub use overlap::Overlap;

use crate::file_name::{Marks, Run, filter_bits};
use crate::value::widest;
use crate::{DeleteSet, Properties, Result, ScanFile, TableMetadata, properties};

/// Writing so much again is too cheap to weigh against its gain.
const TRIFLE: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aim {
    /// Only what gains more than it costs.
    Thrifty,
    /// Every delete, every small file and every overlap.
    Thorough,
    /// Only the files that lack Bloom filters.
    Filters,
}

/// What a healthy table looks like.
#[derive(Clone, Debug)]
pub struct Goal<'a> {
    metadata: &'a TableMetadata,
    aim: Aim,
    pub target_size: u64,
    /// A file under this size is small.
    pub small_size: u64,
    /// Whether rows are reclustered along a curve through all keys, and not by one key after the other.
    pub is_curved: bool,
    filters: u64,
}

/// Files of one partition, or of old specs, whose rows one writer is to write again.
#[derive(Clone, Debug)]
pub struct Job {
    pub files: Vec<ScanFile>,
    /// That of the new files.
    pub run: Option<Run>,
    /// Whether the files overlap, and are sorted together. Otherwise they become one, unless they are too large.
    pub reclusters: bool,
}

impl Job {
    pub fn bytes(&self) -> u64 {
        bytes_of(&self.files)
    }
}

fn bytes_of<'a>(files: impl IntoIterator<Item = &'a ScanFile>) -> u64 {
    files.into_iter().map(|file| file.file().size.unsigned_abs()).fold(0, u64::saturating_add)
}

fn by_partition<'a>(files: impl IntoIterator<Item = &'a ScanFile>) -> impl Iterator<Item = Vec<&'a ScanFile>> {
    files.into_iter().into_group_map_by(|file| (file.spec.spec_id, widest(&file.file().partition))).into_values()
}

impl<'a> Goal<'a> {
    /// `properties` are the table's, with what it inherits.
    pub fn new(metadata: &'a TableMetadata, properties: &Properties, aim: Aim) -> Result<Self> {
        let target_size = properties::target_file_size(properties)? as u64;
        let mut filtered = properties::bloom_filters(properties, metadata.current_schema());
        filtered.retain(|_| properties.contains_key(properties::SEARCH_OPTIMIZATION));
        Ok(Self {
            metadata,
            aim,
            target_size,
            small_size: target_size / 4 * 3,
            is_curved: metadata.default_sort_order().fields.len() > 1 && properties::clusters_by_curve(properties)?,
            filters: filter_bits(filtered.into_iter().map(|(id, _)| id)),
        })
    }

    /// The jobs that bring data files, which have these deletes, nearer to the goal; those with most files first.
    ///
    /// Planning again after they are done comes to an end. Each job leaves fewer files, or fewer runs that overlap, or
    /// a run of a higher level, or files without the flaw for which they were picked.
    pub fn jobs(&self, files: &[ScanFile], deletes: &[DeleteSet]) -> Vec<Job> {
        let (is_burden, mut jobs) = (self.burdens(files, deletes), Vec::new());
        let has_burden = |file: &ScanFile| file.deletes.iter().any(|&set| is_burden.get(set as usize) == Some(&true));
        // A writer that still uses an old spec deletes by key only within that, and would miss rows that were moved.
        let keeps_specs = self.aim != Aim::Thorough && self.metadata.gets_equality_deletes();
        let (mut old, current): (Vec<_>, Vec<_>) = files.iter().partition(|file| self.has_old_spec(file));
        old.retain(|_| !keeps_specs);
        // Their rows go to other partitions anyway, and a path keeps the files of one together.
        old.sort_by_key(|&file| &file.file().path);
        jobs.extend(pack::jobs(self, &old, false, |file| self.is_flawed(file)));
        let is_clustered = !self.metadata.default_sort_order().is_unsorted() && self.aim != Aim::Filters;
        for mut files in by_partition(current) {
            // Files that were written one after the other mostly hold neighbouring values.
            files.sort_by_key(|&file| (file.file().sequence_number, &file.file().path));
            if is_clustered {
                files = cluster::take_overlapping(self, &files, &mut jobs);
            }
            jobs.extend(pack::jobs(self, &files, is_clustered, |file| has_burden(file) || self.is_flawed(file)));
        }
        jobs.sort_by_key(|job| std::cmp::Reverse(job.files.len()));
        jobs
    }

    /// For each set of deletes, whether applying it costs a tenth of reading the rows that it is applied to.
    fn burdens(&self, files: &[ScanFile], deletes: &[DeleteSet]) -> Vec<bool> {
        /// Opening a file takes about as long as reading so many rows.
        const OPENING: i128 = 5_000;
        let mut rows = vec![0; deletes.len()];
        for file in files {
            file.deletes.iter().for_each(|&set| rows[set as usize] += i128::from(file.file().record_count));
        }
        let cost = |set: &DeleteSet| set.files.iter().map(|it| OPENING + i128::from(it.file().record_count)).sum();
        let is_burden = |(cost, rows): (i128, i128)| match self.aim {
            Aim::Thrifty => 10 * cost >= rows,
            aim => aim == Aim::Thorough,
        };
        deletes.iter().map(cost).zip(rows).map(is_burden).collect()
    }

    fn is_flawed(&self, file: &ScanFile) -> bool {
        let order = self.metadata.default_sort_order();
        let is_sorted = order.is_unsorted() || file.file().sort_order_id == Some(order.order_id);
        Marks::of(&file.file().path).filters & self.filters != self.filters
            || (self.aim != Aim::Filters && self.has_old_spec(file))
            || (self.aim == Aim::Thorough && !is_sorted && self.run_of(file).is_none())
    }

    fn has_old_spec(&self, file: &ScanFile) -> bool {
        file.spec.spec_id != self.metadata.default_spec().spec_id
    }

    pub fn is_small(&self, file: &ScanFile) -> bool {
        bytes_of([file]) < self.small_size
    }

    fn run_of(&self, file: &ScanFile) -> Option<Run> {
        let order_id = self.metadata.default_sort_order().order_id;
        Marks::of(&file.file().path).run.filter(|run| run.order_id == order_id && !self.has_old_spec(file))
    }

    /// Whether it is waste to write `part` bytes again for the sake of `others`. While it is refused, a byte is
    /// written again only when what it lies in grows by half.
    fn outweighs(&self, part: u64, others: u64) -> bool {
        self.aim == Aim::Thrifty && part > TRIFLE && part / 2 > others
    }
}
