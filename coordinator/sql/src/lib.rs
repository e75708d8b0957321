//! SQL statements: parse, resolve, plan and run.
