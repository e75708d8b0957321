//! One authenticated request, and the names and values in it.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use bytes::Bytes;
use calve_catalog::{
    Catalog, Ident, LEVEL_SEPARATOR, ObjectKind, ObjectPath, Principal, SchemaPath, TablePath, Token, View,
};
use http::request::Parts;
use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::reply::Reply;
use crate::{Error, Rest, Result};

const DEFAULT_PAGE_SIZE: usize = 1000;
/// A larger body is parsed off the async runtime.
const SMALL_BODY_BYTES: usize = 64 << 10;

pub(crate) struct Call {
    pub(crate) rest: Arc<Rest>,
    pub(crate) principal: Principal,
    /// For its commit. A request that is repeated under an idempotency key has the same.
    pub(crate) token: Token,
    pub(crate) database: Ident,
    /// Those of the path's variables, in order.
    pub(crate) values: Vec<String>,
    pub(crate) parts: Parts,
    pub(crate) body: Bytes,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Identifier {
    namespace: Vec<String>,
    name: String,
}

#[derive(Deserialize)]
struct Rename {
    source: Identifier,
    destination: Identifier,
}

pub(crate) fn levels(schema: &str) -> Vec<String> {
    schema.split(LEVEL_SEPARATOR).map(str::to_owned).collect()
}

impl Call {
    pub(crate) fn catalog(&self) -> &Arc<Catalog> {
        &self.rest.catalog
    }

    pub(crate) async fn view(&self) -> Result<View> {
        Ok(self.catalog().view(&self.principal).await?)
    }

    pub(crate) async fn json<T: DeserializeOwned + Send + 'static>(&self) -> Result<T> {
        let body = self.body.clone();
        let parse =
            move || serde_json::from_slice(&body).map_err(|error| Error::bad(format!("invalid request: {error}")));
        if self.body.len() <= SMALL_BODY_BYTES { parse() } else { tokio::task::spawn_blocking(parse).await? }
    }

    pub(crate) fn query(&self, name: &str) -> Option<String> {
        let mut pairs = url::form_urlencoded::parse(self.parts.uri.query()?.as_bytes());
        pairs.find(|(own, _)| own == name).map(|(_, value)| value.into_owned())
    }

    /// The items of a header that is a list.
    pub(crate) fn header(&self, name: &str) -> impl Iterator<Item = &str> {
        let values = self.parts.headers.get_all(name).iter().filter_map(|value| value.to_str().ok());
        values.flat_map(|value| value.split(',')).map(str::trim)
    }

    pub(crate) fn value(&self, position: usize) -> &str {
        self.values.get(position).map_or("", String::as_str)
    }

    /// The namespace in the path.
    pub(crate) fn schema(&self) -> SchemaPath {
        SchemaPath { database: self.database.clone(), schema: Ident::exact(self.value(0)) }
    }

    /// The table or view in the path.
    pub(crate) fn table(&self) -> TablePath {
        self.schema().table(Ident::exact(self.value(1)))
    }

    pub(crate) fn schema_of(&self, levels: &[String]) -> Result<SchemaPath> {
        if levels.is_empty() || levels.iter().any(|level| level.is_empty() || level.contains([LEVEL_SEPARATOR, '\0'])) {
            return Err(Error::bad(
                "a namespace has at least one level, and none that is empty or holds U+0000 or U+001F",
            ));
        }
        let name = levels.join(LEVEL_SEPARATOR.encode_utf8(&mut [0]));
        Ok(SchemaPath { database: self.database.clone(), schema: Ident::exact(name) })
    }

    pub(crate) fn table_of(&self, identifier: &Identifier) -> Result<TablePath> {
        Ok(self.schema_of(&identifier.namespace)?.table(Ident::exact(&identifier.name)))
    }

    /// The page that is asked for of some names, under `key`. A token is the last name of the page before.
    pub(crate) fn page(&self, key: &str, names: Vec<String>, item: impl Fn(&str) -> Value) -> Result<Reply> {
        let size = self.query("pageSize").map(|size| size.parse().ok().filter(|size| *size > 0));
        let size =
            size.map_or(Ok(DEFAULT_PAGE_SIZE), |size| size.ok_or_else(|| Error::bad("pageSize must be positive")))?;
        let (after, size) = match self.query("pageToken") {
            Some(token) => {
                (BASE64.decode(token).map_err(|_| Error::bad("the pageToken is not from this server"))?, size)
            }
            None => (Vec::new(), usize::MAX),
        };
        let rest = names.into_iter().filter(|name| name.as_bytes() > &after[..]).sorted().dedup().collect_vec();
        let next = rest.get(size).and(rest.get(size - 1)).map(|last| BASE64.encode(last));
        Ok(Reply::Json(
            json!({key: rest.iter().take(size).map(|name| item(name)).collect_vec(), "next-page-token": next}),
        ))
    }

    /// The tables or views of the namespace in the path.
    pub(crate) async fn list(&self, kind: ObjectKind) -> Result<Reply> {
        let found = self.view().await?.list(&ObjectPath::Schema(self.schema()), kind).await?;
        let identifier = |name: &str| json!(Identifier { namespace: levels(self.value(0)), name: name.to_owned() });
        self.page("identifiers", found.into_iter().map(|info| info.name).collect(), identifier)
    }

    pub(crate) async fn rename(&self, kind: ObjectKind) -> Result<Reply> {
        let Rename { source, destination } = self.json().await?;
        let (from, to) = (self.table_of(&source)?, self.table_of(&destination)?);
        self.principal.trace.note_table(&from);
        self.catalog().rename(&self.principal, &from.of_kind(kind), &to.of_kind(kind)).await?;
        Ok(Reply::Empty)
    }
}
