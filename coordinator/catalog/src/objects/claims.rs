//! Locations that users choose. Each is claimed in the store, so that it overlaps no other.

use calve_proto::store as pb;
use calve_storage::{is_url, is_within, local_path, normalize, redact};
use futures::TryStreamExt;
use uuid::Uuid;

use super::{location, table_part};
use crate::access::Guard;
use crate::records::{CHILD_ADDED, CLAIM, Edit, OBJECT, Reader, child_added_key, claim_key, object_key, purged_key};
use crate::{Catalog, Error, Privileges, Result, Siting};

/// The property of a schema under which its new tables lie.
pub(crate) const LOCATION: &str = "location";
const TAKEN: &str = "it overlaps the location of another table, view or schema";
const MOST_BYTES: usize = 700;
/// A listing cannot be compared, so every claim writes this child's key too.
const CLAIMS: &str = "locations";

/// Where a new table or view is to lie.
#[derive(Debug, Clone, Default)]
pub enum Place {
    #[default]
    Usual,
    /// At a relative path under the warehouse, with a suffix.
    Base(String),
    /// At a location that a client names. In the warehouse, it gets a suffix.
    Near(String),
    /// At a location to which a client has written already.
    At(String),
    /// On a volume, or in another catalog.
    Sited(Siting),
    /// In the usual place under this folder, which the catalog has chosen.
    Beside(String),
}

#[derive(Default)]
pub(super) struct Placed {
    pub(super) location: String,
    pub(super) needs_claim: bool,
    /// Empty for none.
    pub(super) volume_id: String,
}

fn refuse<T>(location: &str, reason: &'static str) -> Result<T> {
    Err(Error::Location { location: redact(location), reason })
}

impl Catalog {
    /// Where the tables of a schema lie unless they are told otherwise.
    pub fn usual_folder(&self, database: &str, schema: &str) -> String {
        format!("{}/{}", self.warehouse().trim_end_matches('/'), location::folder(&[database.into(), schema.into()]))
    }

    /// `parents` lead to the schema.
    pub(super) async fn place(
        &self,
        guard: &Guard,
        parents: &[pb::NameEntry],
        (name, id): (&str, Uuid),
        place: &Place,
    ) -> Result<Placed> {
        let [database, schema] = std::array::from_fn(|at| parents.get(at).cloned().unwrap_or_default());
        let siting = if let Place::Sited(siting) = place { siting } else { &Siting::default() };
        let own_folder = guard.names.object(&schema.object_id).await?.0.properties.remove(LOCATION);
        let own_folder = own_folder.filter(|_| siting.volume.is_none() && !matches!(place, Place::Beside(_)));
        let volume = match place {
            Place::Beside(_) => None,
            _ if own_folder.is_some() => None,
            _ => self.volume_for(guard, parents, siting.volume.as_deref()).await?,
        };
        let root = &match (place, &volume) {
            (Place::Beside(root), _) => root.clone(),
            (_, Some(volume)) => self.writable_base(volume)?,
            _ => self.warehouse().trim_end_matches('/').to_owned(),
        };
        // Clients are told of this one, whatever the volume.
        let shown = own_folder.clone().unwrap_or_else(|| self.usual_folder(&database.name, &schema.name));
        let folder =
            own_folder.unwrap_or_else(|| format!("{root}/{}", location::folder(&[database.name, schema.name])));
        let usual = location::pick(&folder, &[name.to_owned()], None, id)?;
        let picked = async |location: String| {
            let is_in_warehouse = is_within(&location, self.warehouse());
            if is_in_warehouse && !is_within(root, self.warehouse()) && !matches!(place, Place::Near(_) | Place::At(_))
            {
                return refuse(&location, "it lies in the warehouse, which is not part of the volume around it");
            }
            if !is_in_warehouse {
                self.check_may_write(&Default::default(), &location)?;
            }
            let top = if is_in_warehouse { self.warehouse().len() + 1 } else { 0 };
            let above = location.match_indices('/').filter(|(end, _)| *end >= top);
            let above: Vec<_> = above.map(|(end, _)| claim_key(&location[..end])).collect();
            for key in above {
                if guard.names.get(&CLAIM, &key).await?.is_some_and(|claim| claim.object_id != schema.object_id) {
                    return refuse(&location, TAKEN);
                }
            }
            let volume_id = volume.as_ref().filter(|_| !is_in_warehouse).map(|it| it.id.clone()).unwrap_or_default();
            Ok(Placed { location, needs_claim: false, volume_id })
        };
        let asked = match place {
            Place::Base(base) | Place::Sited(Siting { base_location: Some(base), .. }) => {
                return picked(location::pick(root, &[], Some(base), id)?).await;
            }
            Place::Usual | Place::Sited(_) | Place::Beside(_) => return picked(usual).await,
            Place::Near(asked) | Place::At(asked) => asked.trim_end_matches('/'),
        };
        // Trino always names a location: the schema's, then the table's name and perhaps 32 random digits.
        let rest = asked.strip_prefix(&format!("{shown}/{name}"));
        let is_default = rest.is_some_and(|rest| {
            rest.is_empty() || rest.strip_prefix('-').is_some_and(|id| Uuid::try_parse(id).is_ok())
        });
        if asked == usual || (matches!(place, Place::Near(_)) && is_default) {
            return picked(usual).await;
        }
        guard.require_on_account(Privileges::USE_LOCATION).await?;
        let asked = absolute(asked)?;
        let base = asked.strip_prefix(self.warehouse().trim_end_matches('/')).and_then(|rest| rest.strip_prefix('/'));
        match base.map(|base| (base, base.strip_suffix(&location::suffix(id)))) {
            Some((_, Some(base))) => picked(location::pick(self.warehouse(), &[], Some(base), id)?).await,
            Some((base, None)) if matches!(place, Place::Near(_)) && !base.split('/').any(location::is_a_table) => {
                picked(location::pick(self.warehouse(), &[], Some(base), id)?).await
            }
            _ => {
                self.check_free(&guard.names, &asked, &id.to_string()).await?;
                Ok(Placed { location: asked, needs_claim: true, volume_id: String::new() })
            }
        }
    }

    /// Gives the location as it is spelled from then on. The caller has checked that the user may name locations.
    pub(crate) async fn claim(&self, edit: &mut Edit, location: &str, object_id: &str) -> Result<String> {
        let location = absolute(location)?;
        edit.before.entry(&child_added_key(CLAIMS)).await?;
        self.check_free(&edit.before.aside(), &location, object_id).await?;
        edit.put(&CHILD_ADDED, child_added_key(CLAIMS), &pb::ChildAdded {});
        edit.put(&CLAIM, claim_key(&location), &pb::LocationClaim { object_id: object_id.to_owned() });
        Ok(location)
    }

    /// The very location of a dropped table is free unless a clone reads it, and that table can then no longer be restored.
    async fn check_free(&self, reader: &Reader, location: &str, object_id: &str) -> Result<()> {
        if let Some(holder) = reader.get(&CLAIM, &claim_key(location)).await?.map(|claim| claim.object_id) {
            let is_gone = !location.split('/').any(location::is_a_table)
                && reader.entry(&object_key(&holder)).await?.is_none()
                && reader.entry(&purged_key(&holder)).await?.is_none()
                && !crate::pins::is_cloned(reader, &holder).await?;
            return if holder == object_id || is_gone { Ok(()) } else { refuse(location, TAKEN) };
        }
        if is_within(self.warehouse(), location) {
            return refuse(location, "the warehouse lies in it");
        }
        let own = location.strip_prefix(self.warehouse()).filter(|_| is_within(location, self.warehouse()));
        if own.is_some_and(|own| own.contains("/.") || own.split('/').any(location::is_a_table)) {
            return refuse(location, TAKEN);
        }
        if overlaps_claim(reader, location).await? {
            return refuse(location, TAKEN);
        }
        if own.is_some() {
            let mut files = self.storage().list(location);
            while let Some(file) = files.try_next().await? {
                if file.location[location.len()..].rsplit('/').skip(1).any(location::is_a_table) {
                    return refuse(location, TAKEN);
                }
            }
        }
        Ok(())
    }

    /// Whether reading what lies there could get around the grants on a managed table.
    pub(crate) async fn may_hold_managed(&self, reader: &Reader, location: &str) -> Result<bool> {
        Ok(location::picked_folder(location).is_some()
            || is_within(location, self.warehouse())
            || is_within(self.warehouse(), location)
            || overlaps_claim(reader, location).await?)
    }

    /// Lets the table that lies there be registered again, whoever picked its location.
    pub(super) fn release(edit: &mut Edit, object: &pb::CatalogObject) -> Result<()> {
        for root in table_part(object)?.roots.iter().filter(|root| root.owned) {
            edit.put(
                &CLAIM,
                claim_key(&normalize(&root.location)),
                &pb::LocationClaim { object_id: object.id.clone() },
            );
        }
        Ok(())
    }

    pub(super) async fn check_claims_kept(&self, reader: &Reader, object: &pb::CatalogObject) -> Result<()> {
        for root in table_part(object).iter().flat_map(|table| &table.roots).filter(|root| root.owned) {
            let claim = reader.aside().get(&CLAIM, &claim_key(&normalize(&root.location))).await?;
            if let Some(claim) = claim.filter(|claim| claim.object_id != object.id)
                && reader.get(&OBJECT, &object_key(&claim.object_id)).await?.is_some()
            {
                return refuse(&root.location, "another table lies there now");
            }
        }
        Ok(())
    }
}

/// Whether a claim lies around the location, at it or within it.
async fn overlaps_claim(reader: &Reader, location: &str) -> Result<bool> {
    for (end, _) in location.match_indices('/') {
        if reader.entry(&claim_key(&location[..end])).await?.is_some() {
            return Ok(true);
        }
    }
    Ok(!reader.list(&claim_key(location), Some(1)).await?.is_empty())
}

fn absolute(location: &str) -> Result<String> {
    let is_absolute = local_path(location).is_some() || location.contains("://");
    let normal = normalize(location);
    if !is_absolute || is_url(location) || !is_within(&normal, &normal) || location.split('/').any(|part| part == "..")
    {
        return refuse(location, "give an absolute path, or s3://BUCKET/KEY, without empty parts or ..");
    } else if normal.len() > MOST_BYTES {
        return refuse(&normal[..normal.floor_char_boundary(80)], "it has more than 700 bytes");
    }
    Ok(normal)
}
