//! Brings dropped objects back while their retention lasts. A parent's children kept their records, so they come too.

use calve_proto::store as pb;
use futures::{StreamExt, TryStreamExt, stream};

use super::past::{self, Past};
use super::tree::{holder_of, link};
use crate::access::ids_of;
use crate::records::{PAST_NAME, Reader, kind_of, new_past_name_key};
use crate::{Catalog, Error, ObjectInfo, ObjectKind, ObjectPath, Principal, Privileges, Result};

const DAY_MS: i64 = 24 * 3600 * 1000;
const CONCURRENT_READS: usize = 16;

impl Catalog {
    /// Restores the object that last had this name, among those that can be restored.
    pub async fn undrop(&self, principal: &Principal, path: &ObjectPath) -> Result<()> {
        self.edit(principal, |mut edit| async move {
            let guard = self.guard(principal, &edit.before).await?;
            let parents = guard.parents_of_new(&edit.before, path).await?;
            let (parent_id, now_ms) = (edit.before.parent_id(path).await?, self.now_ms());
            if holder_of(&edit, &parent_id, path).await?.is_some() {
                return Err(Error::NameTaken(path.clone()));
            }
            // The search may pass over more tombstones than a transaction can compare.
            let Past { key, record, .. } = self.last_dropped(&edit.before.aside(), &parent_id, path).await?;
            let buried = past::buried(&edit.before, &record.object_id).await?;
            let (object, _) = buried.ok_or_else(|| Error::NotDropped(path.clone()))?;
            guard.require(&[ids_of(&parents), vec![&object.id]].concat(), Privileges::ADMIN, path).await?;
            self.check_claims_kept(&edit.before, &object).await?;
            past::remove_tombstone(&mut edit, &object.id);
            let key = key.unwrap_or_else(|| new_past_name_key(&object));
            edit.put(&PAST_NAME, key, &pb::PastName { dropped: false, ..record });
            link(&mut edit, &object, now_ms).await?;
            Ok((edit, ()))
        })
        .await
    }

    async fn last_dropped(&self, reader: &Reader, parent_id: &str, path: &ObjectPath) -> Result<Past> {
        path.name().check_length()?;
        let mut dropped = past::names(reader, parent_id, Some(&path.name().value)).await?;
        dropped.retain(|past| past.record.dropped);
        let mut spellings: Vec<String> = dropped.iter().map(|past| past.record.name.clone()).collect();
        spellings.sort();
        spellings.dedup();
        let name = path.name().pick(&spellings, |name| name)?.ok_or_else(|| Error::NotDropped(path.clone()))?;
        for past in dropped.into_iter().filter(|past| past.record.name == *name) {
            if self.restorable(reader, &past.record.object_id).await?.is_some() {
                return Ok(past);
            }
        }
        Err(Error::PastRetention(path.clone()))
    }

    /// The dropped children of a parent that can be restored, or `all` that are not purged; the last dropped first.
    pub(super) async fn dropped_children(
        &self,
        reader: &Reader,
        parent_id: &str,
        all: bool,
    ) -> Result<Vec<ObjectInfo>> {
        let names = past::names(reader, parent_id, None).await?.into_iter();
        let ids: Vec<String> = names.filter(|past| past.record.dropped).map(|past| past.record.object_id).collect();
        let reads = stream::iter(ids).map(|id| async move {
            if all { past::buried(reader, &id).await } else { self.restorable(reader, &id).await }
        });
        let found: Vec<_> = reads.buffered(CONCURRENT_READS).try_collect().await?;
        let info = |(object, ms): (pb::CatalogObject, i64)| ObjectInfo { dropped_ms: Some(ms), ..object.into() };
        Ok(found.into_iter().flatten().map(info).collect())
    }

    /// A dropped object and when it was dropped, unless its retention has ended.
    pub(crate) async fn restorable(&self, reader: &Reader, id: &str) -> Result<Option<(pb::CatalogObject, i64)>> {
        let found = past::buried(reader, id).await?.filter(|(object, _)| {
            let kind = kind_of(object);
            kind != ObjectKind::View
                && !kind.is_of_pipelines()
                && !kind.is_connection()
                && !crate::lake::is_linked(object)
        });
        let Some((object, dropped_ms)) = found else { return Ok(None) };
        let days = match self.retention_days(reader, &object).await {
            // Spark purges a table by dropping it, and then deleting its files.
            Err(Error::MissingFile { .. }) => return Ok(None),
            days => days?,
        };
        let age_ms = self.now_ms().saturating_sub(dropped_ms).max(0);
        Ok((age_ms < i64::from(days).saturating_mul(DAY_MS)).then_some((object, dropped_ms)))
    }
}
