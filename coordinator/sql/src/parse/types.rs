//! SQL's names for Iceberg's types, in both directions. Field ids are left at 0, for the caller to assign.

use calve_catalog::Ident;
use calve_iceberg::{Field, PrimitiveType as P, Schema, StructType, Type};
use datafusion::sql::sqlparser::tokenizer::Token;
use itertools::Itertools;

use super::cursor::Cursor;
use super::tokens;
use crate::{Error, Result};

pub(crate) fn parse_type(text: &str) -> Result<Type> {
    let mut cursor = Cursor::new(tokens::read(text)?.0);
    let parsed = parse(&mut cursor)?;
    if cursor.at_end() { Ok(parsed) } else { Err(Error::unsupported(format!("the type {text}"))) }
}

pub(super) fn parse(cursor: &mut Cursor) -> Result<Type> {
    let mut parser = TypeParser { cursor, half_closed: false };
    let parsed = parser.any(0)?;
    if parser.half_closed { Err(Error::Syntax("a type has one > too many".to_owned())) } else { Ok(parsed) }
}

/// What may follow a column's or a field's type: whether it is required, and its comment.
pub(super) fn field(cursor: &mut Cursor, name: &Ident, field_type: Type) -> Result<Field> {
    let mut field = Field::new(0, name.stored(), field_type, false);
    loop {
        if cursor.accept("NOT NULL") {
            field.required = true;
        } else if cursor.accept("COMMENT") {
            cursor.accept_token(&Token::Eq);
            field.doc = Some(cursor.string()?);
        } else if !cursor.accept("NULL") {
            return match cursor.word(0) {
                Some(option) => Err(Error::Unsupported(format!("{option} on column {name}"))),
                None => Ok(field),
            };
        }
    }
}

struct TypeParser<'a> {
    cursor: &'a mut Cursor,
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
            fields.push(field(self.cursor, &name, field_type)?);
            if !self.cursor.accept_token(&Token::Comma) || !matches!(self.cursor.peek(0), Token::Word(_)) {
                return Ok(fields);
            }
        }
    }

    fn primitive(&mut self, name: &str) -> Result<P> {
        let _ = (name == "DOUBLE" && self.cursor.accept("PRECISION"))
            || (name.starts_with("CHAR") && self.cursor.accept("VARYING"));
        let sizes: Vec<u32> =
            if self.cursor.at_token(&Token::LParen) { self.cursor.list(Cursor::number)? } else { Vec::new() };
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
            ("DATE", []) => P::Date,
            ("TIME", [] | [6]) => P::Time,
            ("TIMESTAMP" | "TIMESTAMP_NTZ" | "DATETIME", [] | [6]) => P::Timestamp,
            ("TIMESTAMP" | "TIMESTAMP_NTZ" | "DATETIME", [9]) => P::TimestampNs,
            ("TIMESTAMPTZ" | "TIMESTAMP_LTZ", [] | [6]) => P::Timestamptz,
            ("TIMESTAMPTZ" | "TIMESTAMP_LTZ", [9]) => P::TimestamptzNs,
            ("TIME" | "TIMESTAMP" | "TIMESTAMP_NTZ" | "DATETIME" | "TIMESTAMPTZ" | "TIMESTAMP_LTZ", _) => {
                return Err(Error::option(written(), format!("Iceberg keeps microseconds, so write {name}(6)")));
            }
            _ => return Err(Error::unsupported(format!("the type {}", written()))),
        })
    }
}

/// The type as `CREATE TABLE` takes it.
pub(crate) fn type_text(of: &Type) -> String {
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
        Type::Primitive(other) => other.to_string().to_uppercase(),
        Type::List(list) => format!("ARRAY({})", inner(&list.element)),
        Type::Map(map) => format!("MAP({}, {})", type_text(&map.key.field_type), inner(&map.value)),
        Type::Struct(fields) => format!("OBJECT({})", fields.fields.iter().map(field_text).format(", ")),
    }
}

pub(crate) fn field_text(field: &Field) -> String {
    let required = if field.required { " NOT NULL" } else { "" };
    let comment = field.doc.as_deref().map(|doc| format!(" COMMENT {}", string_text(doc))).unwrap_or_default();
    format!("{} {}{required}{comment}", Ident::exact(&field.name), type_text(&field.field_type))
}

pub(crate) fn string_text(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
