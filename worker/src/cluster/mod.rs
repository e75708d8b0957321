//! Workers as a cluster: who is there, how to reach them, and what each serves.

mod channels;
mod guard;
mod key;
mod membership;
mod relay;
mod service;
mod stages;

pub use channels::Channels;
pub use key::ClusterKey;
pub use membership::{Directory, Member, Registration};
pub(crate) use relay::Outbox;
pub use service::{PLAN_VERSION, Service, context_headers};
pub use stages::Stages;
