//! The operators that read and write Parquet, and the worker's service.
