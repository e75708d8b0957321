//! SQL statements: parse, resolve, plan and run.
//!
//! A statement is parsed once into a typed [`Statement`]. [`Engine::describe`] tells its result's shape without
//! effect, and [`Engine::execute`] runs it, in this process or on the workers.

mod change;
mod engine;
mod error;
mod inspect;
mod optimize;
mod parse;
mod query;
mod result;
mod run;
mod running;
mod seal;
mod semantics;
mod session;
mod statements;
mod table;
mod upkeep;
mod walk;

pub use change::statement::Counts;
pub use change::{Load, Replace};
pub use engine::{Description, Engine, EngineOptions, Outcome};
pub use error::{Error, Result};
pub use parse::{Control, Statement, holds_password, is_complete, split};
pub use result::{Rows, present, table_schema};
pub use run::Progress;
pub use running::{Limits, Stop};
pub use session::Session;
pub use statements::access::IssuedToken;
pub use statements::deliver::Delivery;
pub use statements::operations::JobDesk;
pub use upkeep::{Allowance, Chore, Left, Schedule, millis, parse_duration};
