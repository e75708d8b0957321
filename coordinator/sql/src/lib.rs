//! SQL statements: parse, resolve, plan and run.
//!
//! A statement is parsed once into a typed [`Statement`]. [`Engine::describe`] tells its result's shape without
//! effect, and [`Engine::execute`] runs it, in this process or on the workers.

mod advice;
mod change;
mod channel;
mod derived;
mod diff;
mod engine;
mod error;
mod inspect;
mod load;
mod optimize;
mod outcome;
mod parse;
mod query;
mod result;
mod run;
mod running;
mod seal;
mod semantics;
mod session;
mod stage;
mod statements;
mod table;
mod task;
mod tend;
mod upkeep;
mod walk;

pub use advice::Culprit;
pub use change::statement::Counts;
pub use change::{Load, Replace};
pub use channel::{Channel, Sent};
pub use engine::{Description, Engine, EngineOptions};
pub use error::{Error, Result};
pub use outcome::Outcome;
pub use parse::{
    Class, Control, Lexeme, Put, Statement, holds_password, holds_secret, is_complete, keywords, lexemes, needs_quotes,
    split, type_text,
};
pub use result::{Answer, Rows, TableColumn, present, table_columns, type_name, variants_as_json};
pub use run::Progress;
pub use running::{Headway, Limits, Stop};
pub use session::Session;
pub use stage::Putting;
pub use statements::access::IssuedToken;
pub use statements::deliver::Delivery;
pub use statements::listing::key as table_key;
pub use statements::operations::JobDesk;
pub use tend::Tending;
pub use upkeep::{Allowance, Chore, Left, Schedule, millis, parse_duration};
