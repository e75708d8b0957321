//! How rows are spread over files and ordered within them: transforms, partition specs and sort orders.

mod cover;
mod kernels;
mod partition;
mod sort;
mod sources;
mod transform;

pub use partition::{PartitionField, PartitionSpec, PartitionSpecBuilder};
pub use sort::{NullOrder, SortDirection, SortField, SortOrder};
pub use transform::Transform;
