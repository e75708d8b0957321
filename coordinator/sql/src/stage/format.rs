//! A file format's options, and what they ask of the readers and writers.

use calve_catalog::{ObjectKind, Privileges, View};
use calve_proto::plan::rules::Matching;
use calve_proto::plan::{Compression, Rules, SourceFile};
use calve_proto::store as pb;
use calve_proto::store::pipeline_object::Part;
use calve_proto::v1::{Format, ReadOptions};
use calve_worker::source;
use calve_worker::source::Source;

use super::{Place, StagedFile};
use crate::parse::{Given, Name};
use crate::{Error, Result, Session};

/// The options that a file format leaves open are settled by each file's name.
#[derive(Debug, Clone, Default)]
pub(crate) struct FileFormat {
    pub(super) options: ReadOptions,
    pub(super) rules: Rules,
    /// In upper case. None for AUTO.
    pub(super) compression: Option<String>,
    pub(super) extension: Option<String>,
    /// `ERROR_ON_COLUMN_COUNT_MISMATCH = FALSE`.
    is_lenient: bool,
}

/// How a file's values are to fill columns.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Shape {
    /// CSV by position, and the others by name, or whole if there is just one variant.
    Usual { is_one_variant: bool },
    /// `MATCH_BY_COLUMN_NAME`.
    Matched { is_exact: bool, ignores_others: bool },
    /// `$1`, `$2` and so on.
    Numbered,
    /// The columns were inferred from the files.
    Inferred,
}

const TYPES: [(&str, Format); 5] = [
    ("CSV", Format::Csv),
    ("JSON", Format::Json),
    ("PARQUET", Format::Parquet),
    ("AVRO", Format::Avro),
    ("ARROW", Format::Arrow),
];

pub(super) const CODECS: [(&str, Compression, &str); 5] = [
    ("NONE", Compression::None, ""),
    ("GZIP", Compression::Gzip, ".gz"),
    ("ZSTD", Compression::Zstd, ".zst"),
    ("BZ2", Compression::Bzip2, ".bz2"),
    ("XZ", Compression::Xz, ".xz"),
];

/// Options that may only ask for what Calve does anyway.
const SETTLED: [(&str, &[&str]); 17] = [
    ("ALLOW_DUPLICATE", &["FALSE"]),
    ("BINARY_AS_TEXT", &["FALSE"]),
    ("BINARY_FORMAT", &["HEX"]),
    ("ENABLE_OCTAL", &["FALSE"]),
    ("ESCAPE", &["NONE"]),
    ("ESCAPE_UNENCLOSED_FIELD", &["NONE"]),
    ("IGNORE_UTF8_ERRORS", &["FALSE"]),
    ("MULTI_LINE", &["TRUE"]),
    ("RECORD_DELIMITER", &["\\N", "\\R\\N", "\n", "\r\n"]),
    ("REPLACE_INVALID_CHARACTERS", &["FALSE"]),
    ("SKIP_BLANK_LINES", &["TRUE"]),
    ("SKIP_BYTE_ORDER_MARK", &["TRUE"]),
    ("STRIP_NULL_VALUES", &["FALSE"]),
    ("TIME_FORMAT", &["AUTO"]),
    ("USE_LOGICAL_TYPE", &["TRUE"]),
    ("USE_VECTORIZED_SCANNER", &["TRUE", "FALSE"]),
    ("VALIDATE_UTF8", &["TRUE"]),
];

/// Calve's strings have no escapes, and Snowflake's scripts write a tab as `\t`, `\011` or `0x09`.
fn character(text: String) -> String {
    let code = |digits: &str, radix| u8::from_str_radix(digits, radix).ok().map(|code| char::from(code).to_string());
    let hex = text.strip_prefix("0x").or(text.strip_prefix("\\x")).and_then(|digits| code(digits, 16));
    match text.as_str() {
        "\\t" | "tab" => "\t".to_owned(),
        "\\\"" | "\\'" | "\\\\" => text[1..].to_owned(),
        _ => hex.or_else(|| code(text.strip_prefix('\\')?, 8)).unwrap_or(text),
    }
}

fn strftime(format: String) -> String {
    let elements =
        [("YYYY", "%\0"), ("YY", "%y"), ("MMMM", "%B"), ("MON", "%b"), ("MM", "%m"), ("DD", "%d"), ("\0", "Y")];
    if format.contains('%') {
        format
    } else {
        elements.iter().fold(format.to_uppercase(), |text, (from, to)| text.replace(from, to))
    }
}

impl FileFormat {
    /// The format that a statement gives, or else its stage's. Either may name a stored one.
    pub(crate) async fn resolve(
        view: &View,
        session: &Session,
        given: Option<Given>,
        stage: &pb::FileFormat,
    ) -> Result<Self> {
        let mut given = given.unwrap_or_else(|| Given::of_format(stage));
        if let Some(name) = given.text("FORMAT_NAME")? {
            let path = session.object(ObjectKind::FileFormat, &Name::parse(&name)?)?;
            if let Some(Part::FileFormat(stored)) = view.item(&path, Privileges::USAGE).await?.info.part {
                given = Given::of_format(&stored).with(given);
            }
        }
        let mut format = Self::of(given)?;
        format.rules.time_zone = session.time_zone().to_owned();
        Ok(format)
    }

    pub(crate) fn of(mut given: Given) -> Result<Self> {
        let unless_auto = |text: Option<String>| text.filter(|text| !text.eq_ignore_ascii_case("AUTO"));
        let mut options = ReadOptions { ignore_folder_names: true, ..ReadOptions::default() };
        let mut rules = Rules::default();
        let format = given.choice("TYPE", &TYPES)?.unwrap_or_default();
        options.set_format(format);
        SETTLED.iter().try_for_each(|(name, words)| given.only(name, words))?;
        let compression = unless_auto(given.word("COMPRESSION")?);
        let is_known =
            |name: &str| CODECS.iter().any(|it| it.0 == name) || (format == Format::Parquet && name == "SNAPPY");
        if let Some(name) = compression.as_ref().filter(|name| !is_known(name)) {
            return Err(Error::option(
                "COMPRESSION",
                format!("'{name}' is not supported; give AUTO, NONE, GZIP, ZSTD, BZ2 or XZ"),
            ));
        }
        let (extension, mut is_lenient) = (given.text("FILE_EXTENSION")?, false);
        if matches!(format, Format::Unspecified | Format::Csv | Format::Json) {
            options.nulls =
                given.list("NULL_IF")?.unwrap_or_default().iter().map(|text| text.replace("\\\\", "\\")).collect();
            options.date_format = unless_auto(given.text("DATE_FORMAT")?).map(strftime).unwrap_or_default();
            options.encoding = given.text("ENCODING")?.unwrap_or_default();
            rules.timestamp_format = unless_auto(given.text("TIMESTAMP_FORMAT")?).unwrap_or_default();
            if !source::is_timestamp_format(&rules.timestamp_format) {
                return Err(Error::option("TIMESTAMP_FORMAT", "has an unknown % field"));
            }
        }
        if matches!(format, Format::Unspecified | Format::Json) {
            rules.refuses_array = given.flag("STRIP_OUTER_ARRAY")? == Some(false);
        }
        if matches!(format, Format::Unspecified | Format::Csv) {
            options.delimiter = given.text("FIELD_DELIMITER")?.map(character).unwrap_or_default();
            options.skip_rows = given.number("SKIP_HEADER", 0..=1_000_000)?.unwrap_or(0);
            options.header = given.flag("PARSE_HEADER")?;
            options.decimal_comma = given.choice("DECIMAL_SEPARATOR", &[(".", false), (",", true)])? == Some(true);
            options.thousands = given.text("THOUSANDS_SEPARATOR")?.unwrap_or_default();
            let quote = given.text("FIELD_OPTIONALLY_ENCLOSED_BY")?.map(character).filter(|quote| quote != "\"");
            rules.quote = quote.map(|quote| if quote.eq_ignore_ascii_case("NONE") { String::new() } else { quote });
            rules.trims = given.flag("TRIM_SPACE")? == Some(true);
            rules.keeps_empty = given.flag("EMPTY_FIELD_AS_NULL")? == Some(false);
            is_lenient = given.flag("ERROR_ON_COLUMN_COUNT_MISMATCH")? == Some(false);
        }
        if rules.quote.as_ref().is_some_and(|quote| !["", "'"].contains(&quote.as_str())) {
            return Err(Error::option("FIELD_OPTIONALLY_ENCLOSED_BY", "give a double quote, a single quote or NONE"));
        }
        given.only("TRIM_SPACE", &["FALSE"])?;
        let name = TYPES.iter().find(|(_, it)| *it == format).map_or("file", |(name, _)| name);
        given.finish(&format!("a {name} format"))?;
        source::check_options(&options)
            .map_err(|error| Error::option("file format", source::in_sql_terms(error.problem())))?;
        Ok(Self { options, rules, compression, extension, is_lenient })
    }

    /// The first of its options that says how dates or numbers are written.
    pub(super) fn spelling(&self) -> Option<&'static str> {
        let Self { options, rules, .. } = self;
        let all = [
            ("DATE_FORMAT", !options.date_format.is_empty()),
            ("TIMESTAMP_FORMAT", !rules.timestamp_format.is_empty()),
            ("DECIMAL_SEPARATOR", options.decimal_comma),
            ("THOUSANDS_SEPARATOR", !options.thousands.is_empty()),
        ];
        all.into_iter().find_map(|(name, is_given)| is_given.then_some(name))
    }

    /// Unspecified if the files' names are to tell.
    pub(crate) fn kind(&self) -> Format {
        self.options.format()
    }

    pub(crate) fn source(&self, place: &Place, file: &StagedFile, shape: Shape) -> Result<Source, source::Error> {
        let mut rules = Rules { is_ragged: self.is_lenient, ..self.rules.clone() };
        let mut read = source::describe(&file.path, &self.options)?;
        let options = read.options.get_or_insert_default();
        let is_csv = options.format() == Format::Csv;
        rules.set_matching(match shape {
            Shape::Usual { .. } if is_csv && options.header != Some(true) => Matching::Position,
            Shape::Numbered if is_csv => Matching::Fields,
            Shape::Usual { is_one_variant: true } | Shape::Numbered if !is_csv => Matching::WholeRow,
            Shape::Matched { is_exact: true, .. } => Matching::ExactName,
            _ => Matching::Name,
        });
        // Any row of JSON may bring a new member.
        rules.samples_all = shape == Shape::Inferred && options.format() == Format::Json;
        rules.ignores_extra_columns = match shape {
            Shape::Matched { ignores_others, .. } => ignores_others || !is_csv || self.is_lenient,
            _ => self.is_lenient,
        };
        match (rules.matching(), options.header) {
            (Matching::Fields, header) => {
                (options.skip_rows, options.header) = (options.skip_rows + u32::from(header == Some(true)), Some(false))
            }
            // Where names are needed, the last of the lines to skip has them.
            (Matching::Name | Matching::ExactName, None) if options.skip_rows > 0 => {
                (options.skip_rows, options.header) = (options.skip_rows - 1, Some(true));
            }
            _ => {}
        }
        // The others have theirs inside.
        let is_wrapped = matches!(options.format(), Format::Csv | Format::Json | Format::Arrow);
        if let Some((_, codec, _)) =
            CODECS.iter().find(|(name, ..)| is_wrapped && self.compression.as_deref() == Some(name))
        {
            read.set_compression(*codec);
        }
        let info = &file.info;
        let read = SourceFile {
            rules: Some(rules),
            access: place.access.clone(),
            etag: info.etag.clone(),
            modified_ms: Some(info.modified_ms),
            guessed_types: shape == Shape::Inferred,
            ..read
        };
        Ok(Source { location: info.location.clone(), size: info.size, file: read })
    }
}
