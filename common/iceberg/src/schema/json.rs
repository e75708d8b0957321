//! The JSON form of types: a string for a primitive, a tagged object for the rest.

use std::borrow::Cow;
use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Field, PrimitiveType, StructType, Type};

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "kebab-case")]
enum Nested<'a> {
    Struct { fields: Cow<'a, [Field]> },
    List { element_id: i32, element: Cow<'a, Type>, element_required: bool },
    Map { key_id: i32, key: Cow<'a, Type>, value_id: i32, value: Cow<'a, Type>, value_required: bool },
}

impl Serialize for Type {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let nested = match self {
            Self::Primitive(primitive) => return primitive.serialize(serializer),
            Self::Struct(inner) => Nested::Struct { fields: Cow::Borrowed(&inner.fields) },
            Self::List(list) => Nested::List {
                element_id: list.element.id,
                element: Cow::Borrowed(&list.element.field_type),
                element_required: list.element.required,
            },
            Self::Map(map) => Nested::Map {
                key_id: map.key.id,
                key: Cow::Borrowed(&map.key.field_type),
                value_id: map.value.id,
                value: Cow::Borrowed(&map.value.field_type),
                value_required: map.value.required,
            },
        };
        nested.serialize(serializer)
    }
}

struct TypeVisitor;

impl<'de> Visitor<'de> for TypeVisitor {
    type Value = Type;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an Iceberg type")
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Type, E> {
        text.parse().map(Type::Primitive).map_err(E::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Type, A::Error> {
        Ok(match Nested::deserialize(MapAccessDeserializer::new(map))? {
            Nested::Struct { fields } => Type::Struct(StructType { fields: fields.into_owned() }),
            Nested::List { element_id, element, element_required } => {
                Type::list(element_id, element.into_owned(), element_required)
            }
            Nested::Map { key_id, key, value_id, value, value_required } => {
                Type::map(key_id, key.into_owned(), value_id, value.into_owned(), value_required)
            }
        })
    }
}

impl<'de> Deserialize<'de> for Type {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TypeVisitor)
    }
}

impl Serialize for PrimitiveType {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for PrimitiveType {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}
