//! Transactions: writes that are applied together if all comparisons hold.

use std::collections::HashSet;

use bytes::Bytes;

use crate::{Entry, Error, LeaseId, Result, Revision};

/// etcd's default limit on a transaction's comparisons, and separately on its writes.
pub const MAX_TXN_OPS: usize = 128;
/// etcd's default limit on a request.
pub const MAX_TXN_BYTES: usize = 1536 * 1024;
/// More than etcd's encoding adds to each key, and to the request as a whole.
const FRAMING_BYTES: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Compare {
    Absent(String),
    /// The key exists and was last written at this revision.
    Revision(String, Revision),
}

impl Compare {
    /// Holds while `key` is as a read found it.
    pub fn unchanged(key: impl Into<String>, read: Option<&Entry>) -> Self {
        match read {
            Some(entry) => Self::Revision(key.into(), entry.revision),
            None => Self::Absent(key.into()),
        }
    }

    pub fn key(&self) -> &str {
        match self {
            Self::Absent(key) | Self::Revision(key, _) => key,
        }
    }

    /// The revision that the key must have, if it must exist.
    pub fn expected(&self) -> Option<Revision> {
        match self {
            Self::Absent(_) => None,
            Self::Revision(_, revision) => Some(*revision),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Op {
    Put { key: String, value: Bytes, lease: Option<LeaseId> },
    Delete { key: String },
}

impl Op {
    pub fn put(key: impl Into<String>, value: impl Into<Bytes>) -> Self {
        Self::Put { key: key.into(), value: value.into(), lease: None }
    }

    /// A put whose key is deleted when the lease ends.
    pub fn put_leased(key: impl Into<String>, value: impl Into<Bytes>, lease: LeaseId) -> Self {
        Self::Put { key: key.into(), value: value.into(), lease: Some(lease) }
    }

    pub fn delete(key: impl Into<String>) -> Self {
        Self::Delete { key: key.into() }
    }

    pub fn key(&self) -> &str {
        match self {
            Self::Put { key, .. } | Self::Delete { key } => key,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Txn {
    pub compares: Vec<Compare>,
    /// At most one for each key.
    pub ops: Vec<Op>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub enum Outcome {
    /// Every key that was put now has this revision.
    Applied(Revision),
    /// A comparison failed, and nothing was written.
    Rejected,
}

impl Txn {
    pub fn new(compares: impl IntoIterator<Item = Compare>, ops: impl IntoIterator<Item = Op>) -> Self {
        Self { compares: compares.into_iter().collect(), ops: ops.into_iter().collect() }
    }

    /// Refuses what etcd would, so that what works on a laptop works on a cluster.
    pub fn check(&self) -> Result<()> {
        let keys = || self.compares.iter().map(Compare::key).chain(self.ops.iter().map(Op::key));
        let values = self.ops.iter().map(|op| match op {
            Op::Put { value, .. } => value.len(),
            Op::Delete { .. } => 0,
        });
        let bytes = FRAMING_BYTES + keys().map(|key| key.len() + FRAMING_BYTES).chain(values).sum::<usize>();
        let ops = self.compares.len().max(self.ops.len());
        if ops > MAX_TXN_OPS || bytes > MAX_TXN_BYTES {
            return Err(Error::TooLarge { ops, bytes });
        }
        let mut written = HashSet::new();
        match self.ops.iter().find(|op| !written.insert(op.key())) {
            Some(op) => Err(Error::Invalid { reason: format!("a transaction writes {} twice", op.key()) }),
            None => Ok(()),
        }
    }
}
