//! Registers managed tables in the REST catalog that their CATALOG_SYNC names.
//!
//! A commit never waits for that. What is wanted is compared with what was last sent, so an outage of any length, or a
//! restart, loses nothing.

use std::collections::HashMap;
use std::sync::Arc;

use calve_iceberg::TableMetadata;
use calve_proto::store as pb;
use calve_remote::{Fault, RemoteCatalog, TableName};
use calve_store::{Op, RecordType};
use itertools::Itertools;

use super::{Connected, Ties, refuse};
use crate::objects::table_part;
use crate::parameters::{Inherited, SYNC, SYNC_DELIMITER, SYNC_MODE};
use crate::records::{OBJECT, OBJECTS, Reader};
use crate::temporary::is_temporary;
use crate::{Catalog, Error, ErrorKind, LEVEL_SEPARATOR, ObjectId, ObjectKind, Result, Table, View};

const PUBLISHED: RecordType<pb::Published> = RecordType::new("published", 1);
/// A table that the catalog refused is tried again so much later.
const RETRY_MS: i64 = 30_000;

fn prefix(integration_id: &str) -> String {
    format!("catalog/published/{integration_id}/")
}

fn name_in(record: &pb::Published) -> TableName {
    TableName { namespace: record.namespace.clone(), name: record.name.clone() }
}

struct Wanted {
    name: TableName,
    metadata_location: String,
}

impl Catalog {
    /// By the tables' ids.
    async fn wanted_in(&self, reader: &Reader, catalog: &Connected) -> Result<HashMap<String, Wanted>> {
        let (mut wanted, mut schemas) = (HashMap::new(), HashMap::new());
        for entry in reader.list(OBJECTS, None).await? {
            let object = OBJECT.decode(&entry)?;
            let (Ok(table), ties) = (table_part(&object), Ties::of(&object)) else { continue };
            let is_own = ties.upstream.is_none()
                || ties.mirrored().is_some()
                || ties.replica.as_ref().is_some_and(|it| !it.copied_location.is_empty());
            // A materialized view is stale until a query of Calve's has read it.
            if !is_own || is_temporary(&object) || table.derivation.as_ref().is_some_and(|it| it.is_view) {
                continue;
            }
            if !schemas.contains_key(&object.parent_id) {
                let above = (reader.live_names(&object.parent_id).await?, Inherited::above(reader, &object).await?);
                schemas.insert(object.parent_id.clone(), above);
            }
            let Some((Some(names), inherited)) = schemas.get(&object.parent_id) else { continue };
            if table.catalog_sync.clone().unwrap_or_else(|| inherited.get(&SYNC).0) == catalog.path.name().value {
                let mut namespace: Vec<_> =
                    names.iter().rev().flat_map(|it| it.split(LEVEL_SEPARATOR)).map(str::to_owned).collect();
                if inherited.get(&SYNC_MODE).0 != SYNC_MODE.default {
                    namespace = vec![namespace.join(&inherited.get(&SYNC_DELIMITER).0)];
                }
                let (name, metadata_location) =
                    (TableName { namespace, name: object.name.clone() }, table.metadata_location.clone());
                wanted.insert(object.id, Wanted { name, metadata_location });
            }
        }
        Ok(wanted)
    }

    /// Says whether it sent anything. It stops at an outage, and otherwise notes each table's fault with that table.
    pub(super) async fn publish_to(&self, integration_id: &str) -> Result<bool> {
        let reader = Reader::newest(self.store()).await?;
        if self.lake.published.lock().get(integration_id) == Some(&reader.revision()) {
            return Ok(false);
        }
        self.registry_at(&reader).await?;
        let (catalog, prefix) = (self.connected(integration_id)?, prefix(integration_id));
        let (wanted, mut sent) = (self.wanted_in(&reader, &catalog).await?, HashMap::new());
        let (mut has_sent, mut has_faults) = (false, false);
        for entry in reader.list(&prefix, None).await? {
            let (id, record) = (entry.key.trim_start_matches(&prefix), PUBLISHED.decode(&entry)?);
            if wanted.get(id).is_some_and(|it| it.name == name_in(&record)) {
                sent.insert(id.to_owned(), record);
                continue;
            }
            match withdraw(&*catalog.client(self.storage())?, &record).await {
                Ok(()) => self.write_keys(vec![Op::delete(&entry.key)]).await?,
                Err(error) if error.fault == Fault::Unavailable => return Err(error.into()),
                Err(error) => {
                    tracing::debug!(%error, "a table stays in the catalog that it was published to");
                    has_faults = true;
                }
            }
        }
        for (id, Wanted { name, metadata_location }) in wanted {
            let mut record = sent.remove(&id).unwrap_or_default();
            if record.metadata_location == metadata_location && record.error.is_none() {
                continue;
            } else if record.error.is_some() && self.now_ms() - record.published_ms < RETRY_MS {
                has_faults = true;
                continue;
            }
            let (client, key) = (catalog.client(self.storage())?, format!("{prefix}{id}"));
            let save =
                async |record: &pb::Published| self.write_keys(vec![Op::put(&key, PUBLISHED.encode(record))]).await;
            let done = async {
                let metadata = self.files.metadata(&metadata_location).await?;
                (record.namespace, record.name, record.uuid) =
                    (name.namespace.clone(), name.name.clone(), metadata.uuid().to_string());
                let there = check_place(&*client, &record, &metadata, &metadata_location).await?;
                let is_sent = there.as_ref() == Some(&metadata_location);
                // Recorded first, so that it is known as Calve's own even if the answer is lost.
                record.attempted_locations = there.into_iter().chain([metadata_location.clone()]).collect();
                if !is_sent {
                    save(&record).await?;
                    client.register(&name, &metadata_location).await?;
                }
                Ok::<_, Error>(())
            };
            record.error = match done.await {
                Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Unknown) => return Err(error),
                done => done.map(|()| record.metadata_location = metadata_location).err().map(|it| it.to_string()),
            };
            (record.namespace, record.name, record.published_ms) = (name.namespace, name.name, self.now_ms());
            (has_sent, has_faults) = (true, has_faults || record.error.is_some());
            save(&record).await?;
        }
        if !has_faults {
            self.lake.published.lock().insert(integration_id.to_owned(), reader.revision());
        }
        Ok(has_sent)
    }

    /// For a process that ends, and has no scheduler to do this.
    pub(crate) async fn publish_all(&self) -> Result<()> {
        let registry = self.registry();
        for id in if registry.all.is_empty() { Vec::new() } else { self.scheduled().await? } {
            if registry.all.iter().any(|it| it.id == id.0) {
                self.logged(id.as_str(), false, Box::pin(self.publish_to(id.as_str()))).await?;
            }
        }
        Ok(())
    }
}

async fn withdraw(client: &dyn RemoteCatalog, record: &pb::Published) -> calve_remote::Result<()> {
    match client.load(&name_in(record)).await {
        Ok(found) if found.metadata.uuid().to_string() == record.uuid => client.drop_table(&name_in(record)).await,
        Err(error) if error.fault != Fault::NotFound => Err(error),
        _ => Ok(()),
    }
}

/// Gives the metadata file that the catalog has under the name. It fails rather than let a table take the place of
/// another, or of a commit that was made there.
async fn check_place(
    client: &dyn RemoteCatalog,
    record: &pb::Published,
    metadata: &TableMetadata,
    location: &str,
) -> Result<Option<String>> {
    let name = name_in(record);
    match client.load(&name).await {
        Ok(found) if found.metadata.uuid() != metadata.uuid() => {
            refuse(format!("{} has another table named {name}", client.name()))
        }
        Ok(found) => {
            let logged = metadata.metadata_log().iter().map(|entry| &entry.metadata_file);
            if found.metadata_location != location
                && !logged.chain(&record.attempted_locations).contains(&found.metadata_location)
            {
                return refuse(format!(
                    "{name} was changed in {}, where it is only to be read; drop it there",
                    client.name()
                ));
            }
            Ok(Some(found.metadata_location))
        }
        Err(error) if error.fault == Fault::NotFound => {
            for depth in 1..=name.namespace.len() {
                match client.create_namespace(&name.namespace[..depth], None).await {
                    Err(error) if !matches!(error.fault, Fault::AlreadyExists | Fault::Conflict | Fault::Denied) => {
                        return Err(error.into());
                    }
                    _ => {}
                }
            }
            Ok(None)
        }
        Err(error) => Err(error.into()),
    }
}

impl View {
    /// The integration that a table is published to, what was last sent there, and how the last attempt went.
    pub async fn sync_status(&self, table: &Table) -> Result<Option<(String, pb::Published, pb::Runs)>> {
        let (catalog, name) = (self.catalog(), table.inherited.for_table(&SYNC, &table.metadata).0);
        let is_it = |it: &&Arc<Connected>| {
            it.path.kind() == ObjectKind::CatalogIntegration && it.path.name().value.eq_ignore_ascii_case(&name)
        };
        let Some(found) = catalog.registry().all.iter().find(is_it).cloned() else { return Ok(None) };
        let record = self.reader().get(&PUBLISHED, &format!("{}{}", prefix(&found.id), table.id)).await?;
        Ok(Some((
            found.path.name().stored(),
            record.unwrap_or_default(),
            catalog.runs(&ObjectId(found.id.clone())).await?,
        )))
    }
}
