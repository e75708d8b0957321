//! Random secrets that all processes of one store share.

use crate::{Compare, Op, RecordType, Result, Store, Txn};

/// The keys of the secrets. A backup leaves them out, since a new store does as well with new ones.
pub const CLUSTER_SECRET: &str = "cluster/key";
pub const SESSION_SECRET: &str = "sessions/key";

/// The secret under `key`, which the first process to ask for it makes.
pub async fn shared_secret(store: &dyn Store, kind: &RecordType<Vec<u8>>, key: &str) -> Result<Vec<u8>> {
    loop {
        if let Some(entry) = store.get(key, None).await? {
            return kind.decode(&entry);
        }
        let record = kind.encode(&rand::random::<[u8; 32]>().into());
        // Whichever process wins, the next read finds its secret.
        let _ = store.commit(Txn::new([Compare::Absent(key.into())], [Op::put(key, record)])).await?;
    }
}
