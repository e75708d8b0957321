//! The secret by which a worker knows the processes of its own cluster: only they can read it from the store.

use calve_store::{CLUSTER_SECRET, RecordType, Store, shared_secret};
use http::{HeaderMap, HeaderValue};
use tonic::{Request, Status};

const RECORD: RecordType<Vec<u8>> = RecordType::new("cluster-key", 1);
const HEADER: &str = "calve-cluster-key";

#[derive(Clone)]
pub struct ClusterKey(blake3::Hash);

impl ClusterKey {
    pub async fn read(store: &dyn Store) -> calve_store::Result<Self> {
        Ok(Self(blake3::hash(&shared_secret(store, &RECORD, CLUSTER_SECRET).await?)))
    }

    /// A key for another purpose, which tells nothing of this one.
    pub(super) fn derive(&self, purpose: &str) -> [u8; blake3::KEY_LEN] {
        blake3::derive_key(purpose, self.0.as_bytes())
    }

    pub(super) fn add_to(&self, headers: &mut HeaderMap) {
        if let Ok(mut value) = HeaderValue::from_str(&self.0.to_hex()) {
            value.set_sensitive(true);
            headers.insert(HEADER, value);
        }
    }

    /// Hashes compare in constant time.
    pub(super) fn check(&self, request: Request<()>) -> Result<Request<()>, Status> {
        match request.metadata().get(HEADER).and_then(|given| blake3::Hash::from_hex(given.as_bytes()).ok()) {
            Some(given) if given == self.0 => Ok(request),
            _ => Err(Status::unauthenticated("this worker takes plans only from processes that share its etcd")),
        }
    }
}
