//! What a manifest records about one data or delete file.

use std::fmt;

use crate::Datum;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DataFile {
    pub content: FileContent,
    pub path: String,
    pub format: FileFormat,
    pub spec_id: i32,
    /// One value for each field of the spec. Read from a manifest, it has the type that the field had back then: see
    /// [`Datum::promote`].
    pub partition: Vec<Option<Datum>>,
    pub record_count: i64,
    /// In bytes.
    pub size: i64,
    pub metrics: Metrics,
    /// Where row groups start. Empty when unknown.
    pub split_offsets: Vec<i64>,
    pub equality_ids: Vec<i32>,
    pub sort_order_id: Option<i32>,
    pub first_row_id: Option<i64>,
    pub referenced_data_file: Option<String>,
    pub content_offset: Option<i64>,
    pub content_size: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum FileContent {
    #[default]
    Data = 0,
    PositionDeletes = 1,
    EqualityDeletes = 2,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum FileFormat {
    #[default]
    Parquet,
    Avro,
    Orc,
    Puffin,
}

impl FileFormat {
    pub(super) const ALL: [Self; 4] = [Self::Parquet, Self::Avro, Self::Orc, Self::Puffin];

    /// The spelling in manifests.
    pub fn name(self) -> &'static str {
        match self {
            Self::Parquet => "PARQUET",
            Self::Avro => "AVRO",
            Self::Orc => "ORC",
            Self::Puffin => "PUFFIN",
        }
    }
}

impl fmt::Display for FileFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A file's column metrics by field id, as recorded. [`crate::ColumnStats`] is what may be concluded from them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metrics {
    /// Sorted by id.
    columns: Vec<(i32, ColumnMetrics)>,
}

/// `None` means unknown, never zero. Bounds are in the binary single-value form.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ColumnMetrics {
    pub size: Option<i64>,
    /// Nulls and NaNs included.
    pub value_count: Option<i64>,
    pub null_count: Option<i64>,
    pub nan_count: Option<i64>,
    pub lower_bound: Option<Vec<u8>>,
    pub upper_bound: Option<Vec<u8>>,
}

impl Metrics {
    pub fn get(&self, field_id: i32) -> Option<&ColumnMetrics> {
        self.columns.binary_search_by_key(&field_id, |(id, _)| *id).ok().map(|at| &self.columns[at].1)
    }

    /// A column's metrics, which start out unknown.
    pub fn entry(&mut self, field_id: i32) -> &mut ColumnMetrics {
        let at = self.columns.binary_search_by_key(&field_id, |(id, _)| *id).unwrap_or_else(|at| {
            self.columns.insert(at, (field_id, ColumnMetrics::default()));
            at
        });
        &mut self.columns[at].1
    }

    pub fn iter(&self) -> impl Iterator<Item = (i32, &ColumnMetrics)> {
        self.columns.iter().map(|(id, column)| (*id, column))
    }
}
