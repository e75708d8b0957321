//! Workers as a cluster: who is there, how to reach them, and what each serves.

mod access;
mod channels;
mod deliver;
mod guard;
mod key;
mod membership;
mod outlets;
mod relay;
mod service;
mod stages;

pub use access::loan_for;
pub use channels::Channels;
pub use deliver::{Deliver, DeliverExec};
pub use key::ClusterKey;
pub use membership::{Directory, Member, Registration};
pub use outlets::{Outlets, Part, Undelivered};
pub(crate) use relay::Outbox;
pub use service::{PLAN_VERSION, Service, context_headers};
pub use stages::Stages;
