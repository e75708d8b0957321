//! Iceberg's types as Arrow's, and columns converted between the two forms that Calve uses.
//!
//! The *storage* form is what Parquet files hold: Iceberg's names, nullability and field ids at every depth. The *SQL*
//! form is what queries see: no field ids, and nested types spelled as query functions produce them, so that a column
//! and a computed value of one type are equal in Arrow's eyes.

mod admit;
mod conform;
mod convert;
mod defaults;
mod evolve;
mod infer;
mod lists;
mod mapping;
mod omit;
mod promote;
mod schema;
mod shred;
mod to_variant;
mod unshred;
mod variant;

pub use admit::check_spaces;
pub use conform::conform;
pub use defaults::{initial_default, write_default};
pub use evolve::evolve;
pub use infer::{schema_from_arrow, schema_in_version};
pub use mapping::with_mapped_ids;
pub use omit::without_unknown;
pub(crate) use schema::{EXTENSION_METADATA, EXTENSION_NAME, GEOMETRY_EXTENSION, primitive_data_type};
pub use schema::{field_id, is_geometry, sql_field, sql_schema, storage_field, storage_schema};
pub use shred::Shredding;
pub use to_variant::{VariantSource, to_variants};
pub use unshred::unshred;
pub use variant::{Variants, collect_variants, holds_variant, is_variant, variant_array, variant_field, variant_type};
