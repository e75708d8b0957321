//! What drivers are told of Calve's SQL.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use arrow_flight::error::Result;
use arrow_flight::sql::metadata::{SqlInfoData, SqlInfoDataBuilder};
use arrow_flight::sql::{
    SqlInfo, SqlNullOrdering as NullOrdering, SqlSupportedCaseSensitivity as Case, SqlSupportedTransaction,
    SqlSupportsConvert as Convert, SqlTransactionIsolationLevel as Isolation,
};
use calve_catalog::MAX_NAME_CHARS;

use super::client::Client;

/// The keywords are those beyond SQL:2003, and the functions are those of the escape `{fn ...}`.
const LISTS: [(SqlInfo, &str); 5] = [
    (
        SqlInfo::SqlKeywords,
        "ANALYZE CLONE EXCLUDE EXPLAIN ICEBERG ILIKE LIMIT MINUS OFFSET PIVOT QUALIFY REGEXP RLIKE SHOW UNDROP UNPIVOT USE",
    ),
    (
        SqlInfo::SqlNumericFunctions,
        "ABS ACOS ASIN ATAN ATAN2 CEILING COS COT DEGREES EXP FLOOR LOG LOG10 MOD PI POWER RADIANS RAND ROUND SIGN SIN \
         SQRT TAN TRUNCATE",
    ),
    (
        SqlInfo::SqlStringFunctions,
        "ASCII BIT_LENGTH CHAR CHARACTER_LENGTH CHAR_LENGTH CONCAT INSERT LCASE LEFT LENGTH LOCATE LTRIM OCTET_LENGTH \
         POSITION REPEAT REPLACE RIGHT RTRIM SPACE SUBSTRING UCASE",
    ),
    (SqlInfo::SqlSystemFunctions, "CONVERT DATABASE IFNULL USER"),
    (
        SqlInfo::SqlDatetimeFunctions,
        "CURDATE CURRENT_DATE CURRENT_TIME CURRENT_TIMESTAMP CURTIME DAYNAME DAYOFMONTH DAYOFWEEK DAYOFYEAR EXTRACT \
         HOUR MINUTE MONTH MONTHNAME NOW QUARTER SECOND TIMESTAMPADD TIMESTAMPDIFF WEEK YEAR",
    ),
];

/// arrow-flight calls the parts of the map `keys` and `values`, and Java finds them only by the protocol's names.
pub(super) fn schema() -> SchemaRef {
    fn renamed(field: &FieldRef) -> FieldRef {
        let data_type = match field.data_type() {
            DataType::Union(all, mode) => {
                DataType::Union(all.iter().map(|(id, it)| (id, renamed(it))).collect(), *mode)
            }
            DataType::Map(entries, sorted) => DataType::Map(renamed(entries), *sorted),
            DataType::Struct(pair) => DataType::Struct(
                pair.iter().zip(["key", "value"]).map(|(it, name)| Field::clone(it).with_name(name)).collect(),
            ),
            other => other.clone(),
        };
        Arc::new(Field::clone(field).with_data_type(data_type))
    }
    Arc::new(Schema::new(SqlInfoDataBuilder::schema().fields().iter().map(renamed).collect::<Vec<_>>()))
}

/// What `{fn CONVERT}` can make of each type.
fn conversions() -> BTreeMap<i32, Vec<i32>> {
    use Convert::*;

    let text = [SqlConvertChar, SqlConvertVarchar, SqlConvertLongvarchar];
    let binary = [SqlConvertBinary, SqlConvertVarbinary, SqlConvertLongvarbinary];
    let whole = [SqlConvertTinyint, SqlConvertSmallint, SqlConvertInteger, SqlConvertBigint];
    let numbers = [&whole[..], &[SqlConvertDecimal, SqlConvertNumeric, SqlConvertReal, SqlConvertFloat]].concat();
    let (bit, days, time) = ([SqlConvertBit], [SqlConvertDate, SqlConvertTimestamp], [SqlConvertTime]);
    let families: [(&[Convert], &[&[Convert]]); 8] = [
        (&text, &[&text, &binary, &numbers, &bit, &days, &time]),
        (&binary, &[&text, &binary]),
        (&numbers, &[&text, &numbers]),
        (&whole, &[&bit]),
        (&bit, &[&text, &whole, &bit]),
        (&days, &[&text, &days]),
        (&[SqlConvertTimestamp], &[&time]),
        (&time, &[&text, &time]),
    ];
    let mut all = BTreeMap::<i32, Vec<i32>>::new();
    for (sources, targets) in families {
        for source in sources {
            all.entry(*source as i32).or_default().extend(targets.concat().into_iter().map(i32::from));
        }
    }
    all
}

/// JDBC fails on an entry that it asks for and does not get, so what is false or unlimited is listed too.
pub(super) fn sql_info(client: Client) -> Result<SqlInfoData> {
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
        SqlDdlCatalog,
        SqlDdlSchema,
        SqlDdlTable,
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
    ] {
        info.append(name, true);
    }
    for name in [
        FlightSqlServerReadOnly,
        FlightSqlServerSubstrait,
        SqlAllTablesAreSelectable,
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
        // The rest are masks, with a bit for each value of the protocol's enumeration.
        (SqlSupportedGroupBy, 0b11),
        (SqlSupportedGrammar, 0b11),
        (SqlAnsi92SupportedLevel, 0b1),
        (SqlOuterJoinsSupportLevel, 0b110),
        (SqlSchemasSupportedActions, 0b100),
        (SqlCatalogsSupportedActions, 0b100),
        (SqlSupportedPositionedCommands, 0),
        (SqlSupportedSubqueries, 0b111),
        (SqlSupportedUnions, 0b11),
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
    // The protocol has 32 bits for the first three, but ODBC, which alone reads them, takes 64 without a check.
    for (name, value) in [
        (SqlIdentifierCase, Case::SqlCaseSensitivityLowercase as i64),
        // ODBC takes this for case-sensitive, which has no value of its own.
        (SqlQuotedIdentifierCase, Case::SqlCaseSensitivityUnknown as i64),
        (SqlNullOrdering, NullOrdering::SqlNullsSortedHigh as i64),
        (SqlMaxCatalogNameLength, MAX_NAME_CHARS as i64),
        (SqlDbSchemaNameLength, MAX_NAME_CHARS as i64),
        (SqlMaxTableNameLength, MAX_NAME_CHARS as i64),
    ] {
        info.append(name, value);
    }
    // JDBC's commit and rollback do nothing, and ODBC has none, so their tools must not offer them.
    let has_transactions = !matches!(client, Client::Jdbc | Client::Odbc);
    let isolation =
        if has_transactions { Isolation::SqlTransactionSerializable } else { Isolation::SqlTransactionNone };
    info.append(SqlTransactionsSupported, has_transactions);
    info.append(SqlDefaultTransactionIsolation, isolation as i64);
    info.append(SqlSupportedTransactionsIsolationLevels, 1_i32 << isolation as i32);
    // A JDBC driver fails on an entry that is newer than itself, and none ingests.
    if client != Client::Jdbc {
        info.append(FlightSqlServerBulkIngestion, true);
        info.append(FlightSqlServerIngestTransactionsSupported, true);
    }
    for (name, words) in LISTS {
        // ODBC has a name of its own for LOCATE without a start.
        let more = (name == SqlStringFunctions && client == Client::Odbc).then_some("LOCATE_2");
        info.append(name, words.split(' ').chain(more).collect::<Vec<_>>().as_slice());
    }
    info.append(SqlSupportsConvert, conversions());
    info.build()
}
