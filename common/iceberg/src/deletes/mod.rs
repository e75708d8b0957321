//! Row-level deletes: which delete files apply to which data files, and what a deletion vector holds.
//!
//! Delete files are gathered into sets, and a data file names a few sets. So the work and the result grow with the
//! number of data files plus that of delete files, never with their product.

mod equality;
mod position;
mod vector;

use std::collections::HashMap;

pub use vector::read_deletion_vector;
pub(crate) use vector::write_deletion_vector;

use crate::{
    Datum, Error, FileContent, PartitionSpec, Predicate, PrimitiveType, Result, ScanFile, Schema, TableMetadata,
};

/// Delete files that are loaded as one unit. It is one of:
///
/// - the deletion vector of a data file, or the position delete files that are about that data file alone;
/// - the other position delete files of a partition;
/// - the equality delete files with the same key columns, of a partition or of the whole table.
///
/// A data file names a set if some file in it may apply. The reader still compares each delete file's sequence number
/// with the data file's, and the paths in position delete files with its path.
#[derive(Clone, Debug)]
pub struct DeleteSet {
    /// Sorted. Empty for positions.
    pub equality_ids: Vec<i32>,
    pub files: Vec<ScanFile>,
}

/// Fills in [`ScanFile::deletes`] of the data files, with positions in the result. Each delete file is in at most one
/// set: those that cannot remove a row from these data files are left out.
///
/// With a `predicate` on `schema`, so are those that can only remove rows that fail it. Without one, no column
/// statistics are consulted at all, and only the specification's rules of scope decide.
pub fn match_deletes(
    data: &mut [ScanFile],
    deletes: Vec<ScanFile>,
    metadata: &TableMetadata,
    schema: &Schema,
    predicate: Option<&Predicate>,
) -> Result<Vec<DeleteSet>> {
    let deletes = match predicate {
        Some(predicate) => equality::matching(&deletes, predicate, schema),
        None => deletes,
    };
    if deletes.is_empty() {
        return Ok(Vec::new());
    }
    let mut partitions = Partitions { metadata, types: HashMap::new(), numbers: HashMap::new(), scopes: Vec::new() };
    partitions.check_vectors(data, &deletes)?;
    let mut global = Scope::default();
    for delete in deletes {
        match delete.file().content {
            FileContent::EqualityDeletes if delete.spec.is_unpartitioned() => global.equality.push(delete),
            FileContent::EqualityDeletes => partitions.add(&delete).equality.push(delete),
            _ => partitions.add(&delete).position.push(delete),
        }
    }
    for (at, file) in data.iter().enumerate() {
        global.data.push(at);
        if let Some(scope) = partitions.find(file) {
            scope.data.push(at);
        }
    }
    let mut matched = Matched { data, sets: Vec::new() };
    for scope in partitions.scopes.into_iter().chain([global]).filter(|scope| !scope.data.is_empty()) {
        position::attach(&mut matched, &scope.data, scope.position, predicate.is_some())?;
        equality::attach(&mut matched, &scope.data, scope.equality, metadata, predicate.is_some());
    }
    Ok(matched.sets)
}

/// Delete files, and the positions of the data files that are within their reach.
#[derive(Default)]
struct Scope {
    data: Vec<usize>,
    position: Vec<ScanFile>,
    equality: Vec<ScanFile>,
}

/// A spec id and partition values. Null equals null here, and NaN equals NaN.
type Partition = (i32, Vec<Option<Datum>>);

/// The scope of each partition that has delete files, in the order of their first one.
struct Partitions<'a> {
    metadata: &'a TableMetadata,
    /// By spec id. An unknown transform has no type, and its values still count.
    types: HashMap<i32, Vec<Option<PrimitiveType>>>,
    numbers: HashMap<Partition, usize>,
    scopes: Vec<Scope>,
}

impl Partitions<'_> {
    fn add(&mut self, file: &ScanFile) -> &mut Scope {
        let partition = self.partition(file);
        let number = *self.numbers.entry(partition).or_insert_with(|| {
            self.scopes.push(Scope::default());
            self.scopes.len() - 1
        });
        &mut self.scopes[number]
    }

    fn find(&mut self, file: &ScanFile) -> Option<&mut Scope> {
        let partition = self.partition(file);
        self.scopes.get_mut(*self.numbers.get(&partition)?)
    }

    /// By the rules of scope a vector in another partition than its data file deletes nothing, though it was meant to.
    fn check_vectors(&mut self, data: &[ScanFile], deletes: &[ScanFile]) -> Result<()> {
        let vectors = deletes.iter().filter(|delete| delete.file().is_vector());
        let by_target: HashMap<_, _> = vectors.map(|it| (it.file().referenced_data_file.as_deref(), it)).collect();
        for file in data {
            let path = &file.file().path;
            if let Some(vector) = by_target.get(&Some(path)).filter(|it| self.partition(it) != self.partition(file)) {
                let vector = &vector.file().path;
                let reason = format!("the deletion vector in {vector} is not in the partition of its data file {path}");
                return Err(Error::CorruptSnapshot(reason));
            }
        }
        Ok(())
    }

    /// A column may have been promoted between a data file and its deletes, so values are compared at their widest.
    fn partition(&mut self, file: &ScanFile) -> Partition {
        let types = self.types.entry(file.spec.spec_id).or_insert_with(|| result_types(self.metadata, &file.spec));
        let widest = |(value, primitive): (&Option<Datum>, &Option<PrimitiveType>)| {
            let value = value.as_ref()?;
            let promoted = primitive.as_ref().and_then(|primitive| value.clone().promote(primitive));
            Some(promoted.unwrap_or_else(|| value.clone()).widened())
        };
        (file.spec.spec_id, file.file().partition.iter().zip(&*types).map(widest).collect())
    }
}

fn result_types(metadata: &TableMetadata, spec: &PartitionSpec) -> Vec<Option<PrimitiveType>> {
    spec.fields.iter().map(|field| field.result_type(metadata.schema_with(field.source_id)?).ok()).collect()
}

/// The result so far.
struct Matched<'a> {
    data: &'a mut [ScanFile],
    sets: Vec<DeleteSet>,
}

impl Matched<'_> {
    /// Adds a set for the data files at these positions, if there are any.
    fn add(&mut self, equality_ids: Vec<i32>, files: Vec<ScanFile>, targets: &[usize]) {
        for &at in targets {
            self.data[at].deletes.push(self.sets.len() as u32);
        }
        if !targets.is_empty() {
            self.sets.push(DeleteSet { equality_ids, files });
        }
    }
}
