//! A client of the Iceberg REST protocol.

mod auth;
mod call;
mod vended;

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use calve_iceberg::{Properties, TableMetadata, TableUpdate, properties};
use calve_proto::store::Integration;
use calve_proto::store::integration::Authentication;
use calve_storage::Storage;
use http::Method;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use self::auth::Auth;
use self::call::{Settings, encode};
use self::vended::{Config, Credential};
use crate::http::{Http, Signer, pages};
use crate::{COMMENT, Error, Fault, Loaded, RemoteCatalog, Result, Step, TableName, parse_metadata};

const PAGE_SIZE: usize = 1000;

pub(crate) struct Rest {
    http: Http,
    auth: Auth,
    /// Without `/v1`.
    uri: String,
    warehouse: String,
    prefix: String,
    asks_for_credentials: bool,
    settings: OnceLock<Settings>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Page {
    namespaces: Option<Vec<Vec<String>>>,
    identifiers: Option<Vec<Identifier>>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
struct Identifier {
    name: String,
}

#[derive(Deserialize)]
struct Namespace {
    properties: Option<Config>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Table {
    metadata_location: Option<String>,
    metadata: Box<RawValue>,
    config: Option<Config>,
    storage_credentials: Option<Vec<Credential>>,
}

fn identifier(table: &TableName) -> Value {
    json!({"namespace": table.namespace, "name": table.name})
}

/// With the fields that the protocol has given up, which older servers still require.
fn request_of(step: &Step) -> Value {
    let change = step.change();
    let mut request = json!(change);
    let listed = request["updates"].as_array_mut().into_iter().flatten();
    for (json, update) in listed.zip(&change.updates) {
        match update {
            TableUpdate::AddSchema { .. } => json["last-column-id"] = step.next.last_column_id().into(),
            TableUpdate::SetStatistics { statistics } => json["snapshot-id"] = statistics.snapshot_id.into(),
            _ => {}
        }
    }
    request["identifier"] = identifier(&step.table);
    request
}

impl Rest {
    pub(crate) fn new(name: &str, integration: &Integration, storage: &Storage) -> Result<Self> {
        let keys = integration.keys.clone().unwrap_or_default();
        let mut http = Http::new(name, &keys, storage)?;
        if integration.authentication() == Authentication::Sigv4 {
            let region = if integration.region.is_empty() { storage.options().region() } else { &integration.region };
            let credentials = storage.aws_signer(&keys, storage.s3_settings().endpoint.as_deref(), region);
            let credentials = credentials.map_err(|reason| http.error(Fault::Denied, reason))?;
            http.signer =
                Some(Signer { credentials, service: integration.signing_name.clone(), region: region.into() });
        }
        let uri = integration.uri.trim_end_matches('/');
        let uri = uri.strip_suffix("/v1").unwrap_or(uri).to_owned();
        let auth = format!("{uri}/v1/oauth/tokens").parse().and_then(|usual| Auth::new(integration, usual));
        Ok(Self {
            auth: auth.map_err(|error| http.error(Fault::Refused, error))?,
            http,
            uri,
            warehouse: integration.catalog_name.clone(),
            prefix: integration.prefix.clone(),
            asks_for_credentials: integration.vends_credentials,
            settings: OnceLock::new(),
        })
    }

    /// `path` ends in `?` or `&`.
    async fn list<T>(&self, path: &str, items: fn(Page) -> Option<Vec<T>>) -> Result<Vec<T>> {
        let page = |token: Option<String>| async move {
            let path = format!("{path}pageSize={PAGE_SIZE}&pageToken={}", encode(&token.unwrap_or_default()));
            let mut page: Page = self.get(&path).await?;
            let next = page.next_page_token.take();
            Ok((items(page).unwrap_or_default(), next))
        };
        pages(&self.http, page).await
    }

    async fn table(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Loaded> {
        let (request, reply) = self.call(method, path, body).await?;
        let Table { metadata_location, metadata, config, storage_credentials } = self.http.json(&request, &reply)?;
        let config = config.unwrap_or_default();
        if config.get("scan-planning-mode").is_some_and(|mode| mode == "server") {
            return Err(self.http.error(Fault::Unsupported, "it allows only scans that it plans itself"));
        }
        let parsed = parse_metadata(Box::<str>::from(metadata).into_boxed_bytes()).await;
        let fault = if request.is_repeatable { Fault::Refused } else { Fault::InDoubt };
        let metadata = parsed.map_err(|reason| self.http.error(fault, format!("the table's metadata: {reason}")))?;
        let layers = [&self.settings().await?.properties, &config];
        let lent = vended::way_to(metadata.location(), layers, &storage_credentials.unwrap_or_default());
        let lent = lent.filter(|_| self.asks_for_credentials);
        Ok(Loaded { metadata_location: metadata_location.unwrap_or_default(), metadata, lent })
    }
}

#[async_trait]
impl RemoteCatalog for Rest {
    fn name(&self) -> &str {
        &self.http.catalog
    }

    fn writes_metadata(&self) -> bool {
        true
    }

    async fn namespaces(&self, parent: &[String]) -> Result<Vec<Vec<String>>> {
        let query = if parent.is_empty() {
            String::new()
        } else {
            format!("parent={}&", self.settings().await?.levels(parent))
        };
        let mut found = match self.list(&format!("namespaces?{query}"), |page| page.namespaces).await {
            // A catalog with one level may refuse the question.
            Err(Error { fault: Fault::Refused | Fault::Unsupported, .. }) if !parent.is_empty() => Vec::new(),
            found => found?,
        };
        // Or answer it as if there were no parent.
        found.retain(|namespace| namespace.len() > parent.len() && namespace.starts_with(parent));
        Ok(found)
    }

    async fn namespace(&self, namespace: &[String]) -> Result<Properties> {
        let found: Namespace = self.get(&self.settings().await?.namespace(namespace)).await?;
        let text = |(name, value): (String, Value)| Some((name, value.as_str()?.to_owned()));
        Ok(found.properties.unwrap_or_default().into_iter().filter_map(text).collect())
    }

    async fn create_namespace(&self, namespace: &[String], comment: Option<&str>) -> Result<()> {
        let properties = comment.map_or(json!({}), |comment| json!({COMMENT: comment}));
        let request = json!({"namespace": namespace, "properties": properties});
        self.post("namespaces", &request).await
    }

    async fn comment_on_namespace(&self, namespace: &[String], comment: Option<&str>) -> Result<()> {
        let request = match comment {
            Some(comment) => json!({"removals": [], "updates": {COMMENT: comment}}),
            None => json!({"removals": [COMMENT], "updates": {}}),
        };
        let path = format!("{}/properties", self.settings().await?.namespace(namespace));
        self.post(&path, &request).await
    }

    async fn drop_namespace(&self, namespace: &[String]) -> Result<()> {
        self.call(Method::DELETE, &self.settings().await?.namespace(namespace), None).await.map(drop)
    }

    async fn tables(&self, namespace: &[String]) -> Result<Vec<String>> {
        let path = format!("{}/tables?", self.settings().await?.namespace(namespace));
        self.list(&path, |page| Some(page.identifiers?.into_iter().map(|it| it.name).collect())).await
    }

    async fn load(&self, table: &TableName) -> Result<Loaded> {
        let loaded = self.table(Method::GET, &self.settings().await?.table(table), None).await?;
        match loaded.metadata_location.is_empty() {
            true => Err(self.http.error(Fault::Unsupported, format!("it names no metadata file for {table}"))),
            false => Ok(loaded),
        }
    }

    async fn stage(&self, table: &TableName, wanted: Arc<TableMetadata>) -> Result<Loaded> {
        let mut set = wanted.properties().clone();
        set.insert(properties::FORMAT_VERSION.to_owned(), wanted.format_version().to_string());
        let mut request = json!({
            "name": table.name,
            "schema": wanted.current_schema(),
            "partition-spec": wanted.default_spec(),
            "write-order": wanted.default_sort_order(),
            "stage-create": true,
            "properties": set,
        });
        if !wanted.location().is_empty() {
            request["location"] = wanted.location().into();
        }
        let path = format!("{}/tables", self.settings().await?.namespace(&table.namespace));
        self.table(Method::POST, &path, Some(&request)).await
    }

    async fn commit(&self, steps: &[Step]) -> Result<Option<Loaded>> {
        let settings = self.settings().await?;
        let [only] = steps else {
            let refusal = || self.http.error(Fault::Unsupported, "it cannot commit several tables at once");
            if settings.lacks("POST /v1/{prefix}/transactions/commit") {
                return Err(refusal());
            }
            let request = json!({"table-changes": steps.iter().map(request_of).collect::<Vec<_>>()});
            let sent = self.post("transactions/commit", &request).await;
            return sent
                .map(|()| None)
                .map_err(|error| if error.fault == Fault::Unsupported { refusal() } else { error });
        };
        let loaded = self.table(Method::POST, &settings.table(&only.table), Some(&request_of(only))).await?;
        Ok(Some(loaded).filter(|it| !it.metadata_location.is_empty()))
    }

    async fn rename(&self, from: &TableName, to: &TableName) -> Result<()> {
        let request = json!({"source": identifier(from), "destination": identifier(to)});
        self.post("tables/rename", &request).await
    }

    async fn drop_table(&self, table: &TableName) -> Result<()> {
        let path = format!("{}?purgeRequested=false", self.settings().await?.table(table));
        self.call(Method::DELETE, &path, None).await.map(drop)
    }

    async fn register(&self, table: &TableName, metadata_location: &str) -> Result<()> {
        let path = format!("{}/register", self.settings().await?.namespace(&table.namespace));
        let mut request = json!({"name": table.name, "metadata-location": metadata_location, "overwrite": true});
        match self.post(&path, &request).await {
            // Servers from before `overwrite` pass over it.
            Err(Error { fault: Fault::AlreadyExists | Fault::Conflict, .. }) => {
                self.drop_table(table).await?;
                request["overwrite"] = false.into();
                self.post(&path, &request).await
            }
            registered => registered,
        }
    }
}
