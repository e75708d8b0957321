//! The functions that are no more than another way to write something.

use datafusion::execution::SessionState;

/// Names, and the function that they mean, with the same arguments and clauses.
const SYNONYMS: &[(&str, &str)] = &[
    ("len", "length"),
    ("startswith", "starts_with"),
    ("endswith", "ends_with"),
    ("char", "chr"),
    ("ascii", "first_byte"),
    ("editdistance", "levenshtein"),
    ("md5_hex", "md5"),
    ("position", "charindex"),
    ("rlike", "regexp_like"),
    ("regexp_extract_all", "regexp_substr_all"),
    ("truncate", "trunc"),
    ("datefromparts", "date_from_parts"),
    ("timestampfromparts timestamp_ntz_from_parts timestampntzfromparts", "timestamp_from_parts"),
    ("timeadd timestampadd", "dateadd"),
    ("timediff timestampdiff", "datediff"),
    ("datetrunc", "date_trunc"),
    ("datepart", "date_part"),
    ("date_format to_varchar", "to_char"),
    ("to_decimal to_numeric", "to_number"),
    ("try_to_decimal try_to_numeric", "try_to_number"),
    ("getdate systimestamp localtimestamp", "now"),
    ("localtime", "current_time"),
    ("variance variance_samp", "var_samp"),
    ("variance_pop", "var_pop"),
    ("approx_count_distinct hll", "approx_distinct"),
    ("approx_percentile", "approx_percentile_cont"),
    ("bitand_agg", "bit_and"),
    ("bitor_agg", "bit_or"),
    ("bitxor_agg", "bit_xor"),
    ("arrayagg", "array_agg"),
    ("mean", "avg"),
];

/// Names, their number of arguments, and what a call means. That is in DataFusion's terms, and is not rewritten again.
const EXPANSIONS: &[(&str, usize, &str)] = &[
    ("iff", 3, "CASE WHEN $1 THEN $2 ELSE $3 END"),
    ("zeroifnull", 1, "coalesce($1, 0)"),
    ("nullifzero", 1, "nullif($1, 0)"),
    ("equal_null", 2, "$1 IS NOT DISTINCT FROM $2"),
    ("booland", 2, "$1::BOOLEAN AND $2::BOOLEAN"),
    ("boolor", 2, "$1::BOOLEAN OR $2::BOOLEAN"),
    ("boolxor", 2, "$1::BOOLEAN <> $2::BOOLEAN"),
    ("boolnot", 1, "NOT $1::BOOLEAN"),
    // Numbers.
    ("div0", 2, "CASE WHEN $2 = 0 AND $1 IS NOT NULL THEN 0 ELSE $1 / nullif($2, 0) END"),
    ("div0null", 2, "CASE WHEN coalesce($2, 0) = 0 AND $1 IS NOT NULL THEN 0 ELSE $1 / nullif($2, 0) END"),
    ("mod", 2, "$1 % $2"),
    ("sign", 1, "CASE WHEN $1 > 0 THEN 1 WHEN $1 < 0 THEN -1 WHEN $1 = 0 THEN 0 END"),
    ("square", 1, "power($1::DOUBLE, 2)"),
    ("log", 1, "log(10, $1)"),
    ("bitand", 2, "$1::BIGINT & $2::BIGINT"),
    ("bitor", 2, "$1::BIGINT | $2::BIGINT"),
    ("bitxor", 2, "$1::BIGINT ^ $2::BIGINT"),
    ("bitnot", 1, "-1 - $1::BIGINT"),
    ("random", 0, "random_bits(random(), random())"),
    ("to_double", 1, "$1::DOUBLE"),
    ("try_to_double", 1, "TRY_CAST($1 AS DOUBLE)"),
    ("to_boolean", 1, "$1::BOOLEAN"),
    ("try_to_boolean", 1, "TRY_CAST($1 AS BOOLEAN)"),
    // Text.
    ("left", 2, "left($1::STRING, CASE WHEN $2 < 0 THEN 0 ELSE $2::BIGINT END)"),
    ("right", 2, "right($1::STRING, CASE WHEN $2 < 0 THEN 0 ELSE $2::BIGINT END)"),
    ("split_part", 3, "split_part($1::STRING, $2, CASE WHEN $3 = 0 THEN 1 ELSE $3::BIGINT END)"),
    ("split", 2, "to_variant(split($1::STRING, $2))"),
    ("replace", 2, "replace($1::STRING, $2, '')"),
    ("insert", 4, "concat(substr_at($1, 1, $2 - 1), $4, substr_at($1, $2 + $3))"),
    ("space", 1, "repeat(' ', $1::BIGINT)"),
    ("unicode", 1, "ascii($1)"),
    ("uuid_string", 0, "uuid()"),
    ("sha2 sha2_hex", 1, "encode(sha256($1), 'hex')"),
    ("sha2 sha2_hex", 2, "encode(digest($1, 'sha' || $2), 'hex')"),
    ("hex_encode", 1, "upper(encode($1, 'hex'))"),
    ("hex_decode_binary to_binary", 1, "decode($1, 'hex')"),
    (
        "to_binary",
        2,
        "CASE upper($2) WHEN 'UTF-8' THEN $1::BINARY WHEN 'UTF8' THEN $1::BINARY ELSE decode($1, lower($2)) END",
    ),
    ("hex_decode_string", 1, "decode($1, 'hex')::STRING"),
    ("base64_encode", 1, "encode($1, 'base64pad')"),
    ("base64_decode_binary", 1, "decode($1, 'base64')"),
    ("base64_decode_string", 1, "decode($1, 'base64')::STRING"),
    // Dates.
    ("dayname", 1, "to_varchar($1, 'DY')"),
    ("monthname", 1, "to_varchar($1, 'MON')"),
    ("sysdate", 0, "convert_timezone('UTC', 'UTC', now() AT TIME ZONE 'UTC')"),
    ("convert_timezone", 2, "$2::TIMESTAMP_LTZ AT TIME ZONE $1"),
    ("last_day", 1, "last_day($1, 'month')"),
    ("time_from_parts timefromparts", 3, "timestamp_from_parts(1970, 1, 1, $1, $2, $3)::TIME"),
    ("time_from_parts timefromparts", 4, "timestamp_from_parts(1970, 1, 1, $1, $2, $3, $4)::TIME"),
    ("timestamp_from_parts", 2, "timeadd('us', datediff('us', TIME '00:00:00', $2::TIME), $1::DATE)"),
    // Arrays. Their positions start at 0, and a slice leaves out its end.
    (
        "array_slice",
        3,
        "array_slice($1, CASE WHEN $2 < 0 THEN greatest($2 + array_length($1)::BIGINT, 0) ELSE $2 END + 1, \
         CASE WHEN $3 < 0 THEN greatest($3 + array_length($1)::BIGINT, 0) ELSE $3 END)",
    ),
    ("array_remove", 2, "array_remove_all($1, $2)"),
    ("array_sort", 1, "array_sort($1, 'ASC', 'NULLS LAST')"),
    ("array_cat", 2, "CASE WHEN $1 IS NOT NULL AND $2 IS NOT NULL THEN array_concat($1, $2) END"),
    ("array_append", 2, "CASE WHEN $1 IS NOT NULL THEN array_append($1, $2) END"),
];

/// The functions that are rewritten by code, and that DataFusion does not have.
const OTHERS: &str = "all booland_agg boolor_agg count_if date decode generator greatest_ignore_nulls iceberg_scan \
    least_ignore_nulls max_by min_by ratio_to_report seq1 seq2 seq4 seq8 time to_timestamp_ltz to_timestamp_ntz \
    to_timestamp_tz try_to_date try_to_time try_to_timestamp try_to_timestamp_ltz try_to_timestamp_ntz \
    try_to_timestamp_tz unnest";

pub(super) fn is_among(name: &str, names: &str) -> bool {
    names.split(' ').any(|own| own == name)
}

pub(super) fn synonym(name: &str) -> Option<&'static str> {
    SYNONYMS.iter().find(|(names, _)| is_among(name, names)).map(|(_, meant)| *meant)
}

/// For each number of arguments that has one.
pub(super) fn expansions(name: &str) -> impl Iterator<Item = (usize, &'static str)> {
    EXPANSIONS.iter().filter(move |(names, ..)| is_among(name, names)).map(|(_, count, text)| (*count, *text))
}

pub(crate) fn is_built_in(state: &SessionState, name: &str) -> bool {
    state.scalar_functions().contains_key(name)
        || state.aggregate_functions().contains_key(name)
        || state.window_functions().contains_key(name)
        || state.higher_order_functions().contains_key(name)
        || state.table_functions().contains_key(name)
        || synonym(name).is_some()
        || expansions(name).next().is_some()
        || is_among(name, OTHERS)
        || is_among(name, super::dates::EXTRACTORS)
}
