//! What drivers are told of Calve's SQL and its types.

use std::collections::BTreeMap;

use arrow_flight::error::Result;
use arrow_flight::sql::metadata::{
    SqlInfoData, SqlInfoDataBuilder, XdbcTypeInfo, XdbcTypeInfoData, XdbcTypeInfoDataBuilder,
};
use arrow_flight::sql::{
    Nullable, Searchable, SqlInfo, SqlNullOrdering as NullOrdering, SqlSupportedCaseSensitivity,
    SqlSupportedTransaction, SqlTransactionIsolationLevel, XdbcDataType, XdbcDatetimeSubcode,
};

/// JDBC fails on an entry that it asks for and does not get, so what is false or unlimited is listed too.
pub(super) fn sql_info() -> Result<SqlInfoData> {
    use SqlInfo::*;

    let mut info = SqlInfoDataBuilder::new();
    for (name, text) in [
        (FlightSqlServerName, "Calve"),
        (FlightSqlServerVersion, env!("CARGO_PKG_VERSION")),
        (FlightSqlServerArrowVersion, arrow::ARROW_VERSION),
        (SqlIdentifierQuoteChar, "\""),
        (SqlSearchStringEscape, "\\"),
        (SqlExtraNameCharacters, "$"),
        (SqlCatalogTerm, "database"),
        (SqlSchemaTerm, "schema"),
        (SqlProcedureTerm, "procedure"),
    ] {
        info.append(name, text);
    }
    for name in [
        FlightSqlServerSql,
        FlightSqlServerCancel,
        FlightSqlServerBulkIngestion,
        SqlDdlCatalog,
        SqlDdlSchema,
        SqlDdlTable,
        SqlAllTablesAreSelectable,
        SqlSupportsColumnAliasing,
        SqlNullPlusNullIsNull,
        SqlSupportsTableCorrelationNames,
        SqlSupportsExpressionsInOrderBy,
        SqlSupportsOrderByUnrelated,
        SqlSupportsLikeEscapeClause,
        SqlSupportsNonNullableColumns,
        SqlCatalogAtStart,
        SqlCorrelatedSubqueriesSupported,
        SqlBatchUpdatesSupported,
        FlightSqlServerIngestTransactionsSupported,
        SqlTransactionsSupported,
    ] {
        info.append(name, true);
    }
    for name in [
        FlightSqlServerReadOnly,
        FlightSqlServerSubstrait,
        SqlSupportsDifferentTableCorrelationNames,
        SqlSupportsIntegrityEnhancementFacility,
        SqlSelectForUpdateSupported,
        SqlStoredProceduresSupported,
        SqlMaxRowSizeIncludesBlobs,
        SqlDataDefinitionCausesTransactionCommit,
        SqlDataDefinitionsInTransactionsIgnored,
        SqlSavepointsSupported,
        SqlNamedParametersSupported,
        SqlLocatorsUpdateCopy,
        SqlStoredFunctionsUsingCallSyntaxSupported,
    ] {
        info.append(name, false);
    }
    for (name, value) in [
        (FlightSqlServerTransaction, SqlSupportedTransaction::Transaction.into()),
        (SqlIdentifierCase, SqlSupportedCaseSensitivity::SqlCaseSensitivityLowercase.into()),
        (SqlNullOrdering, NullOrdering::SqlNullsSortedHigh.into()),
        // The rest are masks, with a bit for each value of the protocol's enumeration.
        (SqlSupportedGroupBy, 0b11),
        (SqlSupportedGrammar, 0b11),
        (SqlAnsi92SupportedLevel, 0b1),
        (SqlOuterJoinsSupportLevel, 0b110),
        (SqlSchemasSupportedActions, 0),
        (SqlCatalogsSupportedActions, 0),
        (SqlSupportedPositionedCommands, 0),
        (SqlSupportedSubqueries, 0b111),
        (SqlSupportedUnions, 0b11),
        (SqlSupportedTransactionsIsolationLevels, 0b10000),
        (SqlSupportedResultSetTypes, 0b10),
        (SqlSupportedConcurrenciesForResultSetForwardOnly, 0b10_i32),
    ] {
        info.append(name, value);
    }
    // Zero stands for a limit that is absent or unknown.
    for name in SqlMaxBinaryLiteralLength as u32..SqlDefaultTransactionIsolation as u32 {
        if name != SqlMaxRowSizeIncludesBlobs as u32 {
            info.append(name, 0_i64);
        }
    }
    info.append(SqlDefaultTransactionIsolation, SqlTransactionIsolationLevel::SqlTransactionSerializable as i64);
    let lists: [(SqlInfo, &[&str]); 5] = [
        (SqlKeywords, &["ICEBERG", "ILIKE", "LIMIT", "OFFSET", "QUALIFY", "SHOW", "USE"]),
        (SqlNumericFunctions, &["ABS", "CEIL", "COS", "EXP", "FLOOR", "LN", "LOG10", "POWER", "ROUND", "SIN", "SQRT"]),
        (SqlStringFunctions, &["ASCII", "CONCAT", "LEFT", "LENGTH", "LTRIM", "REPEAT", "REPLACE", "RIGHT", "RTRIM"]),
        (SqlSystemFunctions, &["IFNULL"]),
        (SqlDatetimeFunctions, &["CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIMESTAMP", "EXTRACT", "NOW"]),
    ];
    for (name, list) in lists {
        info.append(name, list);
    }
    info.append(SqlSupportsConvert, BTreeMap::<i32, Vec<i32>>::new());
    info.build()
}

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
        number("FLOAT", XdbcReal, 24, 2),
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
