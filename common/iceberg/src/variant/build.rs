//! Puts a variant together from scalars, arrays, objects and other variants.

use std::collections::HashMap;

use itertools::Itertools;

use super::encode::metadata;
use super::{ContainerBuilder, Encoded, MAX_DEPTH, Value, Variant, invalid, too_deep};
use crate::Result;
use crate::error::excerpt;

/// Takes exactly one value. The function that is given for the items of an array or an object appends one for each.
#[derive(Default)]
pub struct Builder {
    ids: HashMap<String, usize>,
    out: Vec<u8>,
    depth: usize,
}

impl Encoded {
    pub fn build(append: impl FnOnce(&mut Builder) -> Result<()>) -> Result<Self> {
        let mut builder = Builder::default();
        append(&mut builder)?;
        let names = builder.ids.iter().sorted_by_key(|(_, id)| **id).map(|(name, _)| name.as_str());
        Ok(Self { metadata: metadata(&names.collect_vec())?, value: builder.out })
    }
}

impl Builder {
    pub fn scalar(&mut self, value: Value<'_>) -> Result<()> {
        value.encode(&mut self.out)
    }

    pub fn variant(&mut self, variant: Variant<'_>) -> Result<()> {
        variant.validate()?;
        self.copy(variant)
    }

    fn copy(&mut self, variant: Variant<'_>) -> Result<()> {
        match variant.decode()? {
            Value::Array(elements) => self.array(elements.elements()?, Self::copy),
            Value::Object(fields) => self.object(fields.fields()?, Self::copy),
            _ => {
                self.out.extend_from_slice(variant.bytes());
                Ok(())
            }
        }
    }

    pub fn array<T>(
        &mut self,
        elements: impl IntoIterator<Item = T>,
        mut append: impl FnMut(&mut Self, T) -> Result<()>,
    ) -> Result<()> {
        let mut container = self.open()?;
        for element in elements {
            container.element(&self.out);
            append(self, element)?;
        }
        self.depth -= 1;
        container.finish_array(&mut self.out)
    }

    /// The fields come in any order.
    pub fn object<N: AsRef<str>, T>(
        &mut self,
        mut fields: Vec<(N, T)>,
        mut append: impl FnMut(&mut Self, T) -> Result<()>,
    ) -> Result<()> {
        fields.sort_by(|(a, _), (b, _)| a.as_ref().cmp(b.as_ref()));
        if let Some((name, _)) = fields.iter().map(|(name, _)| name.as_ref()).tuple_windows().find(|(a, b)| a == b) {
            return Err(invalid(format_args!("an object has the field \"{}\" twice", excerpt(name))));
        }
        let mut container = self.open()?;
        for (name, value) in fields {
            let next = self.ids.len();
            container.field(*self.ids.entry(name.as_ref().to_owned()).or_insert(next), &self.out);
            append(self, value)?;
        }
        self.depth -= 1;
        container.finish_object(&mut self.out)
    }

    fn open(&mut self) -> Result<ContainerBuilder> {
        if self.depth == MAX_DEPTH {
            return Err(too_deep());
        }
        self.depth += 1;
        Ok(ContainerBuilder::new(&self.out))
    }
}
