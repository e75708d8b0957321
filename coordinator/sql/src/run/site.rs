//! The threads and workers that one attempt may use, and how many of them a scan is worth.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use calve_proto::plan::Origin;
use calve_worker::cluster::Member;
use calve_worker::scan::Scan;
use datafusion::common::{Result, exec_datafusion_err, internal_datafusion_err};
use datafusion::prelude::SessionConfig;
use itertools::Itertools;
use url::Url;

use crate::Error;

#[derive(Debug)]
pub(crate) struct Site {
    /// Empty when statements run in this process.
    workers: Vec<Member>,
    /// Those of another release, as during an upgrade.
    incompatible: Vec<Member>,
    threads_per_node: usize,
    pub(super) always_spread: bool,
    /// Differs from one attempt to the next, for work that has no reason to prefer a worker.
    pub(super) turn: usize,
    pub(super) share: Option<Share>,
}

/// In a statement's configuration, keeps each of its plans to one node and one stream. Several would interleave rows
/// that were written in order, which compress worse and are harder to skip.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Share {
    /// Whether it takes none of the slots for which users' statements queue.
    pub(crate) is_background: bool,
}

impl Site {
    pub(super) fn new(workers: Option<Vec<Member>>, own_threads: usize, always_spread: bool) -> Self {
        let (workers, incompatible): (Vec<_>, _) = workers.into_iter().flatten().partition(Member::is_compatible);
        let threads_per_node = workers.iter().map(|worker| worker.threads).max().unwrap_or(own_threads).max(1);
        static TURNS: AtomicUsize = AtomicUsize::new(0);
        let turn = TURNS.fetch_add(1, Ordering::Relaxed);
        Self { workers, incompatible, threads_per_node, always_spread, turn, share: None }
    }

    pub(super) fn narrowed_to(self, share: Share) -> Self {
        let worker = self.turn.checked_rem(self.workers.len()).map(|at| self.workers[at].clone());
        Self {
            workers: worker.into_iter().collect(),
            threads_per_node: 1,
            always_spread: false,
            share: Some(share),
            ..self
        }
    }

    pub(crate) fn of(config: &SessionConfig) -> Result<Arc<Self>> {
        config.get_extension().ok_or_else(|| internal_datafusion_err!("a plan is being made outside an attempt"))
    }

    pub(crate) fn workers(&self) -> &[Member] {
        &self.workers
    }

    pub(super) fn check_has_workers(&self) -> crate::Result<()> {
        match self.incompatible.first().cloned() {
            _ if !self.workers.is_empty() => Ok(()),
            Some(Member { address, version, plan_version: plans, .. }) => {
                Err(Error::OtherRelease { address, version, plans })
            }
            None => Err(Error::NoWorker),
        }
    }

    pub(super) fn url(worker: &Member) -> Result<Url> {
        let url = Url::parse(&format!("{}://{}", if worker.has_tls { "https" } else { "http" }, worker.address));
        url.map_err(|error| {
            exec_datafusion_err!("a worker advertises {}, which is no address: {error}", worker.address)
        })
    }

    /// Whether rows between the workers cross no network, so that compressing them would only cost time.
    pub(super) fn is_one_host(&self) -> bool {
        self.workers.iter().map(|worker| worker.address.rsplit_once(':').map(|(host, _)| host)).all_equal()
    }

    pub(crate) fn total_threads(&self) -> usize {
        self.threads_per_node * self.workers.len().max(1)
    }

    /// A plan of one stream has no exchange at which it could be cut into stages, so a cluster plans for two at least.
    pub(super) fn streams_per_node(&self) -> usize {
        self.threads_per_node.max(self.workers.len().min(2))
    }

    pub(crate) fn streams(&self, scan: &Scan) -> usize {
        if self.always_spread { self.streams_per_node() } else { self.streams_per_node().min(scan.parallelism()) }
    }

    /// How many workers should share a scan.
    pub(super) fn nodes(&self, scan: &Scan) -> usize {
        /// Below this, a second worker costs a query more in shuffles than it saves.
        const QUERY_BYTES_PER_NODE: u64 = 16 << 20;
        let worth = match scan.origin {
            _ if self.always_spread => usize::MAX,
            Origin::Source => scan.parallelism(),
            Origin::Table => scan.parallelism().min(scan.bytes().div_ceil(QUERY_BYTES_PER_NODE) as usize),
        };
        worth.min(self.workers.len()).max(1)
    }
}
