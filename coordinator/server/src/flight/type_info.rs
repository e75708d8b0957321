//! What drivers are told of Calve's types.

use arrow_flight::error::Result;
use arrow_flight::sql::metadata::{XdbcTypeInfo, XdbcTypeInfoData, XdbcTypeInfoDataBuilder};
use arrow_flight::sql::{Nullable, Searchable, XdbcDataType, XdbcDatetimeSubcode};

/// Ordered by type code, as the protocol asks.
pub(super) fn type_info() -> Result<XdbcTypeInfoData> {
    use XdbcDataType::*;

    let plain = |name: &str, data_type, column_size| XdbcTypeInfo {
        type_name: name.into(),
        data_type,
        sql_data_type: data_type,
        column_size,
        nullable: Nullable::NullabilityNullable,
        searchable: Searchable::Basic,
        ..XdbcTypeInfo::default()
    };
    let number = |name, data_type, digits, radix| XdbcTypeInfo {
        unsigned_attribute: Some(false),
        auto_increment: Some(false),
        num_prec_radix: Some(radix),
        ..plain(name, data_type, Some(digits))
    };
    let quoted = |name, data_type, size, prefix: &str| XdbcTypeInfo {
        literal_prefix: Some(prefix.into()),
        literal_suffix: Some("'".into()),
        ..plain(name, data_type, size)
    };
    let temporal = |name, data_type, size, subcode| XdbcTypeInfo {
        sql_data_type: XdbcDatetime,
        datetime_subcode: Some(subcode),
        ..quoted(name, data_type, Some(size), &format!("{name} '"))
    };
    let mut types = XdbcTypeInfoDataBuilder::new();
    for info in [
        plain("BOOLEAN", XdbcBit, Some(1)),
        number("BIGINT", XdbcBigint, 19, 10),
        quoted("BINARY", XdbcVarbinary, None, "X'"),
        XdbcTypeInfo { create_params: Some(vec!["length".into()]), ..quoted("FIXED", XdbcBinary, None, "X'") },
        quoted("UUID", XdbcBinary, Some(16), "'"),
        XdbcTypeInfo {
            create_params: Some(vec!["precision".into(), "scale".into()]),
            minimum_scale: Some(0),
            maximum_scale: Some(38),
            ..number("DECIMAL", XdbcDecimal, 38, 10)
        },
        number("INT", XdbcInteger, 10, 10),
        // Both drivers give this code to a column of 32 bits.
        number("FLOAT", XdbcFloat, 24, 2),
        number("REAL", XdbcReal, 24, 2),
        number("DOUBLE", XdbcDouble, 53, 2),
        XdbcTypeInfo { case_sensitive: true, searchable: Searchable::Full, ..quoted("STRING", XdbcVarchar, None, "'") },
        // The subcode of a date is also that of a year.
        temporal("DATE", XdbcDate, 10, XdbcDatetimeSubcode::XdbcSubcodeYear),
        temporal("TIME", XdbcTime, 15, XdbcDatetimeSubcode::XdbcSubcodeTime),
        temporal("TIMESTAMP", XdbcTimestamp, 26, XdbcDatetimeSubcode::XdbcSubcodeTimestamp),
        temporal("TIMESTAMPTZ", XdbcTimestamp, 32, XdbcDatetimeSubcode::XdbcSubcodeTimestampWithTimezone),
    ] {
        types.append(info);
    }
    types.build()
}
