//! A snapshot's summary: what it changed, and what the table then holds.

use std::collections::HashSet;

use crate::manifest::sum;
use crate::{DataFile, Datum, FileContent, FileFormat, ManifestContent, ManifestFile, Snapshot};

/// The files on one side of a change: those added, or those removed.
#[derive(Clone, Debug, Default)]
pub(super) struct Counts {
    data: Sum,
    position_files: Sum,
    vectors: Sum,
    equality_files: Sum,
    partitions: HashSet<(i32, Vec<Option<Datum>>)>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Sum {
    files: i64,
    rows: i64,
    bytes: i64,
}

impl Sum {
    fn plus(self, other: Self) -> Self {
        Self {
            files: self.files.saturating_add(other.files),
            rows: self.rows.saturating_add(other.rows),
            bytes: self.bytes.saturating_add(other.bytes),
        }
    }
}

impl Counts {
    pub(super) fn add(&mut self, file: &DataFile) {
        let (sum, bytes) = match file.content {
            FileContent::Data => (&mut self.data, file.size),
            FileContent::EqualityDeletes => (&mut self.equality_files, file.size),
            // Vectors share their Puffin file, so each counts its own bytes.
            _ if file.format == FileFormat::Puffin => (&mut self.vectors, file.content_size.unwrap_or(file.size)),
            FileContent::PositionDeletes => (&mut self.position_files, file.size),
        };
        *sum = sum.plus(Sum { files: 1, rows: file.record_count, bytes });
        self.partitions.insert((file.spec_id, file.partition.clone()));
    }

    pub(super) fn extend(&mut self, other: &Self) {
        self.data = self.data.plus(other.data);
        self.position_files = self.position_files.plus(other.position_files);
        self.vectors = self.vectors.plus(other.vectors);
        self.equality_files = self.equality_files.plus(other.equality_files);
        self.partitions.extend(other.partitions.iter().cloned());
    }

    fn positions(&self) -> Sum {
        self.position_files.plus(self.vectors)
    }

    fn deletes(&self) -> Sum {
        self.positions().plus(self.equality_files)
    }

    fn all(&self) -> Sum {
        self.data.plus(self.deletes())
    }

    /// The names of the counts start with one verb for data files, and with another for the rest.
    fn named(&self, data_verb: &str, verb: &str) -> impl Iterator<Item = (String, i64)> {
        let counts = [
            (format!("{data_verb}-data-files"), self.data.files),
            (format!("{data_verb}-records"), self.data.rows),
            (format!("{verb}-files-size"), self.all().bytes),
            (format!("{verb}-delete-files"), self.deletes().files),
            (format!("{verb}-position-delete-files"), self.position_files.files),
            (format!("{verb}-dvs"), self.vectors.files),
            (format!("{verb}-position-deletes"), self.positions().rows),
            (format!("{verb}-equality-delete-files"), self.equality_files.files),
            (format!("{verb}-equality-deletes"), self.equality_files.rows),
        ];
        counts.into_iter().filter(|(_, count)| *count > 0)
    }
}

/// Totals come from the manifest list where it has them, so one writer's missing or wrong total is not handed down.
/// A total that cannot be known is left out.
pub(super) fn of(
    parent: Option<&Snapshot>,
    added: &Counts,
    removed: &Counts,
    manifests: &[ManifestFile],
) -> Vec<(String, String)> {
    let holding = |content| manifests.iter().filter(move |manifest| manifest.content == content);
    let running = |name: &'static str, is_none_left: bool, count: fn(&Counts) -> i64| {
        let before = parent.map_or(Some(0), |parent| parent.summary_count(name));
        let after = sum([before, Some(count(added)), count(removed).checked_neg()]).filter(|total| *total >= 0);
        (name, if is_none_left { Some(0) } else { after })
    };
    let data_files = sum(holding(ManifestContent::Data).map(ManifestFile::live_files));
    let delete_files = sum(holding(ManifestContent::Deletes).map(ManifestFile::live_files));
    let no_deletes = delete_files == Some(0);
    let totals = [
        ("changed-partition-count", Some(added.partitions.union(&removed.partitions).count() as i64)),
        ("total-records", sum(holding(ManifestContent::Data).map(ManifestFile::live_rows))),
        ("total-data-files", data_files),
        ("total-delete-files", delete_files),
        running("total-files-size", no_deletes && data_files == Some(0), |side| side.all().bytes),
        running("total-position-deletes", no_deletes, |side| side.positions().rows),
        running("total-equality-deletes", no_deletes, |side| side.equality_files.rows),
    ];
    let operation = match (added.data.files, added.deletes().files + removed.all().files) {
        (_, 0) => "append",
        (0, _) => "delete",
        _ => "overwrite",
    };
    let totals = totals.into_iter().filter_map(|(name, count)| Some((name.into(), count?)));
    let counts = added.named("added", "added").chain(removed.named("deleted", "removed")).chain(totals);
    counts.map(|(name, count)| (name, count.to_string())).chain([("operation".into(), operation.into())]).collect()
}
