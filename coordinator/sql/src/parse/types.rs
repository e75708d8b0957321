//! SQL's names for Iceberg's types, in both directions. Field ids are left for the caller to assign.

use calve_catalog::Ident;
use calve_iceberg::{Datum, Field, PrimitiveType as P, Schema, StructType, Type};
use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::tokenizer::Token;
use itertools::Itertools;

use super::cursor::Cursor;
use crate::{Error, Result};

const DEFAULT_CRS: &str = "OGC:CRS84";
const EDGES: [&str; 5] = ["spherical", "vincenty", "thomas", "andoyer", "karney"];

pub(crate) fn parse_type(text: &str) -> Result<Type> {
    let mut cursor = Cursor::of(text)?;
    let parsed = parse(&mut cursor)?;
    if cursor.is_spent() { Ok(parsed) } else { Err(Error::unsupported(format!("the type {text}"))) }
}

/// The `DEFAULT` expressions of a statement. A field that has one holds its number, from 1, in place of an id.
#[derive(Debug, Default)]
pub(crate) struct Defaults(Vec<Expr>);

impl Defaults {
    pub(crate) fn of(&self, field: &Field) -> Option<&Expr> {
        self.0.get(usize::try_from(field.id).ok()?.checked_sub(1)?)
    }
}

pub(super) fn parse(cursor: &mut Cursor) -> Result<Type> {
    let mut defaults = Defaults::default();
    let parsed = with_defaults(cursor, &mut defaults)?;
    if defaults.0.is_empty() { Ok(parsed) } else { Err(Error::unsupported("DEFAULT in a type outside a table")) }
}

pub(super) fn with_defaults(cursor: &mut Cursor, defaults: &mut Defaults) -> Result<Type> {
    let mut parser = TypeParser { cursor, defaults, half_closed: false };
    let parsed = parser.any(0)?;
    if parser.half_closed { Err(Error::Syntax("a type has one > too many".to_owned())) } else { Ok(parsed) }
}

/// What follows a column's name.
pub(super) fn column(cursor: &mut Cursor, name: &Ident, defaults: &mut Defaults) -> Result<Field> {
    let field_type = with_defaults(cursor, defaults)?;
    field(cursor, name, field_type, defaults)
}

/// What may follow a column's or a field's type: whether it is required, its default and its comment.
fn field(cursor: &mut Cursor, name: &Ident, field_type: Type, defaults: &mut Defaults) -> Result<Field> {
    let mut field = Field::new(0, name.stored(), field_type, false);
    loop {
        if cursor.accept("NOT NULL") {
            field.required = true;
        } else if cursor.accept("DEFAULT") {
            if field.id != 0 {
                return Err(Error::Repeated(format!("the DEFAULT of column {name}")));
            }
            defaults.0.push(cursor.operand()?);
            field.id = defaults.0.len().try_into().unwrap_or(i32::MAX);
        } else if let Some(text) = cursor.string_after("COMMENT")? {
            field.doc = Some(text);
        } else if !cursor.accept("NULL") {
            return match cursor.word(0).filter(|word| !matches!(word.as_str(), "FIRST" | "AFTER" | "LAST")) {
                Some(option) => Err(Error::Unsupported(format!("{option} on column {name}"))),
                None => Ok(field),
            };
        }
    }
}

struct TypeParser<'a> {
    cursor: &'a mut Cursor,
    defaults: &'a mut Defaults,
    /// `>>` is one token, which ends two types. This says that the second is still to be ended.
    half_closed: bool,
}

impl TypeParser<'_> {
    fn any(&mut self, depth: usize) -> Result<Type> {
        if depth > Schema::MAX_DEPTH {
            return Err(Error::TooLarge(format!("a type nests more than {} deep", Schema::MAX_DEPTH)));
        }
        let name = self.cursor.word(0).ok_or_else(|| self.cursor.expected("a type"))?;
        self.cursor.advance();
        let mut parsed = match name.as_str() {
            "ARRAY" | "MAP" | "OBJECT" | "STRUCT" | "ROW" => self.nested(&name, depth + 1)?,
            "GEOMETRY" | "GEOGRAPHY" => self.spatial(&name)?.into(),
            _ => self.primitive(&name)?.into(),
        };
        if !self.half_closed && self.cursor.accept_token(&Token::LBracket) {
            self.cursor.expect_token(&Token::RBracket)?;
            parsed = Type::list(0, parsed, false);
        }
        Ok(parsed)
    }

    fn nested(&mut self, name: &str, depth: usize) -> Result<Type> {
        let angled = self.cursor.accept_token(&Token::Lt);
        if !angled && !self.cursor.accept_token(&Token::LParen) {
            return Err(Error::unsupported(format!("{name} without the types of what it holds")));
        }
        let parsed = match name {
            "ARRAY" => Type::list(0, self.any(depth)?, self.not_null()),
            "MAP" => {
                let key = self.any(depth)?;
                self.not_null();
                self.cursor.expect_token(&Token::Comma)?;
                Type::map(0, key, 0, self.any(depth)?, self.not_null())
            }
            _ => StructType { fields: self.fields(depth)? }.into(),
        };
        if !angled {
            self.cursor.expect_token(&Token::RParen)?;
        } else if !std::mem::take(&mut self.half_closed) && !self.cursor.accept_token(&Token::Gt) {
            self.cursor.expect_token(&Token::ShiftRight).map_err(|_| self.cursor.expected(">"))?;
            self.half_closed = true;
        }
        Ok(parsed)
    }

    fn not_null(&mut self) -> bool {
        !self.half_closed && self.cursor.accept("NOT NULL")
    }

    fn fields(&mut self, depth: usize) -> Result<Vec<Field>> {
        let mut fields = Vec::new();
        loop {
            let name = self.cursor.ident()?;
            self.cursor.accept_token(&Token::Colon);
            let field_type = self.any(depth)?;
            if self.half_closed {
                fields.push(Field::new(0, name.stored(), field_type, false));
                return Ok(fields);
            }
            fields.push(field(self.cursor, &name, field_type, self.defaults)?);
            if !self.cursor.accept_token(&Token::Comma) || !matches!(self.cursor.peek(0), Token::Word(_)) {
                return Ok(fields);
            }
        }
    }

    /// `GEOMETRY(crs)` or `GEOGRAPHY(crs, algorithm)`. A number is an SRID.
    fn spatial(&mut self, name: &str) -> Result<P> {
        let given = self.cursor.optional_list(Cursor::value)?;
        let invalid = |reason| Err(Error::option(format!("{name}({})", given.join(", ")), reason));
        let crs = match given.first().map(|crs| crs.trim()) {
            None | Some("4326" | DEFAULT_CRS) => None,
            Some(crs) if crs.is_empty() || crs.contains([',', '(', ')', '[', ']', '{']) => {
                return invalid("name the reference system, as in 'EPSG:3857'");
            }
            Some(srid) if srid.parse::<u32>().is_ok() => Some(format!("srid:{srid}")),
            Some(crs) => Some(crs.to_owned()),
        };
        match (name, given.get(1..).unwrap_or_default()) {
            ("GEOMETRY", []) => Ok(P::Geometry { crs }),
            ("GEOMETRY", _) => invalid("it takes only a reference system"),
            (_, []) => Ok(P::Geography { crs, algorithm: None }),
            (_, [algorithm]) if EDGES.iter().any(|known| known.eq_ignore_ascii_case(algorithm)) => Ok(P::Geography {
                crs: crs.or(Some(DEFAULT_CRS.to_owned())),
                algorithm: Some(algorithm.to_lowercase()),
            }),
            _ => invalid("the second part is one of spherical, vincenty, thomas, andoyer and karney"),
        }
    }

    fn primitive(&mut self, name: &str) -> Result<P> {
        let _ = (name == "DOUBLE" && self.cursor.accept("PRECISION"))
            || (name.starts_with("CHAR") && self.cursor.accept("VARYING"));
        let sizes: Vec<u32> = self.cursor.optional_list(Cursor::number)?;
        let name = match name {
            "TIMESTAMP" if self.cursor.accept("WITH TIME ZONE") || self.cursor.accept("WITH LOCAL TIME ZONE") => {
                "TIMESTAMPTZ"
            }
            "TIMESTAMP" | "TIME" if self.cursor.accept("WITHOUT TIME ZONE") => name,
            other => other,
        };
        let written =
            || if sizes.is_empty() { name.to_owned() } else { format!("{name}({})", sizes.iter().format(",")) };
        Ok(match (name, sizes.as_slice()) {
            ("BOOLEAN" | "BOOL", []) => P::Boolean,
            ("INT" | "INTEGER" | "SMALLINT" | "TINYINT" | "BYTEINT" | "INT4", []) => P::Int,
            ("BIGINT" | "LONG" | "INT8", []) => P::Long,
            ("FLOAT" | "REAL" | "FLOAT4", []) => P::Float,
            ("DOUBLE" | "FLOAT8", []) => P::Double,
            ("NUMBER" | "DECIMAL" | "NUMERIC" | "DEC", [] | [_] | [_, _]) => {
                match (sizes.first().unwrap_or(&38), sizes.get(1).unwrap_or(&0)) {
                    (&precision @ 1..=38, &scale) if scale <= precision => {
                        P::Decimal { precision: precision as u8, scale: scale as u8 }
                    }
                    _ => {
                        return Err(Error::option(
                            written(),
                            "the precision is 1 to 38, and the scale at most the precision",
                        ));
                    }
                }
            }
            ("STRING" | "VARCHAR" | "TEXT" | "CHAR" | "CHARACTER" | "NVARCHAR", [] | [_]) => P::String,
            ("BINARY" | "VARBINARY" | "BYTEA" | "BLOB", [] | [_]) => P::Binary,
            ("FIXED", &[length]) if length > 0 => P::Fixed(length),
            ("UUID", []) => P::Uuid,
            ("VARIANT", []) => P::Variant,
            ("UNKNOWN", []) => P::Unknown,
            ("DATE", []) => P::Date,
            ("TIME", [] | [6]) => P::Time,
            ("TIMESTAMP" | "TIMESTAMP_NTZ" | "DATETIME", [] | [6]) => P::Timestamp,
            ("TIMESTAMP" | "TIMESTAMP_NTZ" | "DATETIME", [9]) => P::TimestampNs,
            ("TIMESTAMPTZ" | "TIMESTAMP_LTZ" | "TIMESTAMP_TZ", [] | [6]) => P::Timestamptz,
            ("TIMESTAMPTZ" | "TIMESTAMP_LTZ" | "TIMESTAMP_TZ", [9]) => P::TimestamptzNs,
            (
                "TIME" | "TIMESTAMP" | "TIMESTAMP_NTZ" | "DATETIME" | "TIMESTAMPTZ" | "TIMESTAMP_LTZ" | "TIMESTAMP_TZ",
                _,
            ) => {
                return Err(Error::option(written(), format!("Iceberg keeps microseconds, so write {name}(6)")));
            }
            _ => return Err(Error::unsupported(format!("the type {}", written()))),
        })
    }
}

/// The type as `CREATE TABLE` takes it.
pub fn type_text(of: &Type) -> String {
    let inner =
        |field: &Field| format!("{}{}", type_text(&field.field_type), if field.required { " NOT NULL" } else { "" });
    match of {
        Type::Primitive(P::Long) => "BIGINT".to_owned(),
        Type::Primitive(P::Decimal { precision, scale }) => format!("DECIMAL({precision},{scale})"),
        Type::Primitive(P::Fixed(length)) => format!("FIXED({length})"),
        Type::Primitive(P::Timestamp) => "TIMESTAMP_NTZ(6)".to_owned(),
        Type::Primitive(P::Timestamptz) => "TIMESTAMP_LTZ(6)".to_owned(),
        Type::Primitive(P::TimestampNs) => "TIMESTAMP_NTZ(9)".to_owned(),
        Type::Primitive(P::TimestamptzNs) => "TIMESTAMP_LTZ(9)".to_owned(),
        Type::Primitive(P::Geometry { crs: Some(crs) }) => format!("GEOMETRY({})", string_text(crs)),
        Type::Primitive(P::Geography { crs, algorithm }) if crs.is_some() || algorithm.is_some() => {
            let parts = [crs.as_deref().unwrap_or(DEFAULT_CRS)].into_iter().chain(algorithm.as_deref());
            format!("GEOGRAPHY({})", parts.map(string_text).format(", "))
        }
        Type::Primitive(other) => other.to_string().to_uppercase(),
        Type::List(list) => format!("ARRAY({})", inner(&list.element)),
        Type::Map(map) => format!("MAP({}, {})", type_text(&map.key.field_type), inner(&map.value)),
        Type::Struct(fields) => format!("OBJECT({})", fields.fields.iter().map(field_text).format(", ")),
    }
}

pub(crate) fn field_text(field: &Field) -> String {
    let required = if field.required { " NOT NULL" } else { "" };
    let comment = field.doc.as_deref().map(|doc| format!(" COMMENT {}", string_text(doc))).unwrap_or_default();
    let default = default_text(field).map(|default| format!(" DEFAULT {default}")).unwrap_or_default();
    format!("{} {}{required}{default}{comment}", name_text(&field.name), type_text(&field.field_type))
}

/// A column's name, in quotes also where it would be taken for the start of something else.
pub(crate) fn name_text(name: &str) -> String {
    match name {
        "constraint" | "from" | "like" | "select" | "values" | "with" => format!("\"{name}\""),
        _ => Ident::exact(name).to_string(),
    }
}

/// The write default, as a literal that gives the same value in any session.
pub(crate) fn default_text(field: &Field) -> Option<String> {
    let json = field.write_default.as_ref()?;
    let parsed = field.field_type.as_primitive().and_then(|of| Some((Datum::from_json(json, of).ok()?, of)));
    let Some((value, primitive)) = parsed else { return Some(string_text(&json.to_string())) };
    let text = value.to_text(primitive);
    Some(match primitive {
        P::Boolean => text.to_uppercase(),
        P::Int | P::Long | P::Decimal { .. } => text,
        // A longer literal would be read as a decimal, and might be rounded on its way from there.
        P::Float | P::Double if text.len() <= 15 && !text.contains(char::is_alphabetic) && text != "-0.0" => text,
        P::Binary | P::Fixed(_) => format!("X'{text}'"),
        _ => string_text(&text),
    })
}

pub(crate) fn string_text(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
