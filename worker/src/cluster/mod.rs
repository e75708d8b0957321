//! Workers as a cluster: who is there, how to reach them, and what each serves.

mod channels;
mod guard;
mod key;
mod membership;
mod service;

pub use channels::Channels;
pub use key::ClusterKey;
pub use membership::{Directory, Member, Registration};
pub use service::{PLAN_VERSION, context_headers, service};
