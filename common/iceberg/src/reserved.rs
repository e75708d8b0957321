//! The fields whose ids the specification reserves: metadata columns, and those of position delete files.

use crate::{Field, FormatVersion, PrimitiveType};

/// The path of a row's data file, as its manifest spells it.
pub const FILE: i32 = i32::MAX - 1;
/// A row's position in its data file, from 0.
pub const POS: i32 = i32::MAX - 2;
pub const DELETE_FILE_PATH: i32 = i32::MAX - 101;
pub const DELETE_POS: i32 = i32::MAX - 102;
pub const ROW_ID: i32 = i32::MAX - 107;
pub const LAST_UPDATED_SEQUENCE_NUMBER: i32 = i32::MAX - 108;

/// The metadata columns that a query may name. Row lineage came with version 3.
pub fn columns(version: FormatVersion) -> Vec<Field> {
    let mut columns = vec![
        Field::new(FILE, "_file", PrimitiveType::String, true),
        Field::new(POS, "_pos", PrimitiveType::Long, true),
    ];
    if version >= FormatVersion::V3 {
        columns.extend(lineage_columns());
    }
    columns
}

/// A row's id, and the sequence number of its last change.
pub fn lineage_columns() -> [Field; 2] {
    [(ROW_ID, "_row_id"), (LAST_UPDATED_SEQUENCE_NUMBER, "_last_updated_sequence_number")]
        .map(|(id, name)| Field::new(id, name, PrimitiveType::Long, false))
}

/// The columns of a position delete file that say which row is deleted.
pub fn position_delete_columns() -> Vec<Field> {
    vec![
        Field::new(DELETE_FILE_PATH, "file_path", PrimitiveType::String, true),
        Field::new(DELETE_POS, "pos", PrimitiveType::Long, true),
    ]
}
