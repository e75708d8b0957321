//! Lends clients a part of this process's access to S3, without giving its keys away.

mod sign;
mod sts;

use std::sync::Arc;

use object_store::aws::{AmazonS3ConfigKey as Key, AwsCredential};
pub use sign::S3Request;
pub use sts::{Sts, Vended};

use crate::location::Location;
use crate::{Error, Result, Storage};

/// Only the catalog writes such files. A client that could overwrite one would get around every check of a commit.
const METADATA_SUFFIX: &str = ".metadata.json";

/// A folder that a client may read, and perhaps write to.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Grant {
    pub location: String,
    pub writes: bool,
}

/// Those of some grants that are on S3.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Scope(Vec<Folder>);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Folder {
    grant: Grant,
    bucket: String,
    /// Empty, or with a slash at its end, so that no sibling's key begins with it.
    prefix: String,
}

impl Scope {
    /// Nothing if no grant is on S3.
    pub fn of(grants: impl IntoIterator<Item = Grant>) -> Option<Self> {
        let folder = |grant: Grant| {
            let Ok(Location::S3 { bucket, key }) = Location::parse(&grant.location) else { return None };
            let prefix = if key.is_root() { String::new() } else { format!("{key}/") };
            Some(Folder { bucket: bucket.to_owned(), prefix, grant })
        };
        Some(Self(grants.into_iter().filter_map(folder).collect())).filter(|scope| !scope.0.is_empty())
    }

    pub fn locations(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|folder| folder.grant.location.as_str())
    }

    fn name(&self) -> &str {
        self.locations().next().unwrap_or_default()
    }
}

/// How a client reaches the same S3 as this process. None of it is secret.
#[derive(Debug, Clone)]
pub struct S3Settings {
    pub region: String,
    /// Unless it is AWS's own.
    pub endpoint: Option<String>,
    pub is_path_style: bool,
}

impl Storage {
    pub fn s3_settings(&self) -> S3Settings {
        let get = |key| self.options().s3.get(&key).map(String::as_str);
        S3Settings {
            region: get(Key::Region).or(get(Key::DefaultRegion)).unwrap_or("us-east-1").to_owned(),
            endpoint: self.options().endpoint().map(|endpoint| crate::redact(endpoint.trim_end_matches('/'))),
            is_path_style: !get(Key::VirtualHostedStyleRequest).is_some_and(|on| on.eq_ignore_ascii_case("true")),
        }
    }

    async fn own_credential(&self, scope: &Scope) -> Result<Arc<AwsCredential>> {
        // That refuses to go on where no way to sign in was chosen.
        self.resolve(scope.name())?;
        let bucket = scope.0.first().map(|folder| folder.bucket.as_str()).unwrap_or_default();
        let credential = async { self.bucket(bucket)?.credentials().get_credential().await };
        credential.await.map_err(|error| Error::at(scope.name(), &error))
    }
}
