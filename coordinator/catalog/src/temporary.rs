//! Temporary tables, which only their session sees.
//!
//! A session that makes one gets a space. Its tables are ordinary ones, whose parent id names the space as well as the
//! schema, so no other session's lookup leads to them. Their files share a folder, which goes when the space does.

use std::time::Duration;

use calve_proto::store as pb;
use calve_storage::Removal;
use calve_store::{Compare, Entry, Op, Outcome, RecordType, Txn};
use uuid::Uuid;

use crate::records::{NAMES, child_added_key, object_key, pins_key};
use crate::{Catalog, Error, Principal, Result};

const SPACES: &str = "catalog/temporary/";
const SPACE: RecordType<pb::TemporarySpace> = RecordType::new("temporary-space", 1);
/// How long a space lasts unused: a little longer than a session does.
const LIFETIME: Duration = Duration::from_secs(25 * 3600);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(10 * 60);
/// In a parent id, between the space and the schema's id.
const SEPARATOR: char = '~';

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Temporary {
    space: Uuid,
    reach: Reach,
}

/// What a statement does about temporary tables.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reach {
    /// They hide permanent tables of the same name.
    Shadow,
    /// Besides, the tables that it creates are temporary.
    Create,
    /// Besides, it sees no permanent table.
    Only,
}

impl Temporary {
    pub(crate) fn parent_id(&self, schema_id: &str) -> String {
        format!("{}{SEPARATOR}{schema_id}", self.space)
    }

    pub(crate) fn creates(&self) -> bool {
        self.reach != Reach::Shadow
    }

    pub(crate) fn hides_all(&self) -> bool {
        self.reach == Reach::Only
    }

    pub(crate) fn folder(&self, warehouse: &str) -> String {
        folder(warehouse, self.space)
    }
}

/// No other table's location has a part that starts with a dot.
fn folder(warehouse: &str, space: Uuid) -> String {
    format!("{}/.temporary/{space}", warehouse.trim_end_matches('/'))
}

pub(crate) fn is_temporary(object: &pb::CatalogObject) -> bool {
    object.parent_id.contains(SEPARATOR)
}

impl Principal {
    /// Names the session's temporary tables, if it has made any.
    pub fn temporary_space(&self) -> Option<Uuid> {
        self.temporary.map(|temporary| temporary.space)
    }

    pub fn with_temporary_space(&self, space: Option<Uuid>, reach: Reach) -> Self {
        Self { temporary: space.map(|space| Temporary { space, reach }), ..self.clone() }
    }
}

impl Catalog {
    /// The session's space, which is made if it has none.
    pub async fn temporary_space(&self, principal: &Principal) -> Result<Uuid> {
        if let Some(space) = principal.temporary_space() {
            return Ok(space);
        }
        self.sweep_temporary_tables().await;
        let space = Uuid::new_v4();
        self.write_keys(vec![used_at(space, self.now_ms())]).await?;
        Ok(space)
    }

    /// Fails once they are gone, or a name would quietly lead to the permanent table that one of them hid.
    pub(crate) async fn keep_temporary_tables(&self, principal: &Principal) -> Result<()> {
        let Some(space) = principal.temporary_space() else { return Ok(()) };
        loop {
            let entry = self.store().get(&key(space), None).await?.ok_or(Error::TemporaryTablesGone)?;
            match SPACE.decode(&entry)?.used_ms {
                0 => return Err(Error::TemporaryTablesGone),
                used_ms if !self.is_older(used_ms, RENEWAL_INTERVAL) => return Ok(()),
                _ => self.mark(space, &entry, self.now_ms()).await?,
            };
        }
    }

    /// For the end of a session.
    pub async fn remove_temporary_tables(&self, principal: &Principal) -> Result<()> {
        let Some(space) = principal.temporary_space() else { return Ok(()) };
        self.write_keys(vec![used_at(space, 0)]).await?;
        self.remove_space(space).await
    }

    /// Removes the tables of sessions that were never closed. What fails is left for the next sweep.
    pub async fn sweep_temporary_tables(&self) {
        let sweep = async {
            for entry in self.store().list_all(SPACES, None).await?.entries {
                let Some(space) = entry.key.strip_prefix(SPACES).and_then(|id| id.parse().ok()) else { continue };
                if self.is_older(SPACE.decode(&entry)?.used_ms, LIFETIME) && self.mark(space, &entry, 0).await? {
                    self.remove_space(space).await?;
                }
            }
            Ok::<_, Error>(())
        };
        if let Err(error) = sweep.await {
            tracing::warn!(%error, "cannot remove the temporary tables of expired sessions");
        }
    }

    fn is_older(&self, time_ms: i64, age: Duration) -> bool {
        u128::try_from(self.now_ms().saturating_sub(time_ms)).is_ok_and(|elapsed| elapsed > age.as_millis())
    }

    async fn mark(&self, space: Uuid, read: &Entry, used_ms: i64) -> Result<bool> {
        let txn = Txn::new([Compare::unchanged(&read.key, Some(read))], [used_at(space, used_ms)]);
        Ok(self.store().commit(txn).await? != Outcome::Rejected)
    }

    /// Each key goes after those that it leads to, so a removal that is cut short can be repeated.
    async fn remove_space(&self, space: Uuid) -> Result<()> {
        let mut keys = Vec::new();
        for names in self.store().list_all(&format!("catalog/names/{space}"), None).await?.entries {
            let tables = NAMES.decode(&names)?.entries;
            keys.extend(tables.iter().flat_map(|table| [object_key(&table.object_id), pins_key(&table.object_id)]));
            keys.push(names.key);
        }
        let marks = self.store().list_all(&child_added_key(&space.to_string()), None).await?.entries;
        keys.extend(marks.into_iter().map(|mark| mark.key));
        keys.push(key(space));
        self.remove(Removal::Folder(folder(self.warehouse(), space))).await?;
        self.delete_keys(keys).await
    }
}

fn key(space: Uuid) -> String {
    format!("{SPACES}{space}")
}

fn used_at(space: Uuid, used_ms: i64) -> Op {
    Op::put(key(space), SPACE.encode(&pb::TemporarySpace { used_ms }))
}
