//! The Apache Iceberg table format.
