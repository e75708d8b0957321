//! A client's access to a table's files on S3: credentials from STS, or signatures for its requests.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use calve_catalog::{Place, Privileges, StagedTable, Table, TablePath, View};
use calve_storage::{Grant, S3Request, Scope, Sts, Vended};
use http::{HeaderMap, HeaderName, HeaderValue};
use moka::Expiry;
use moka::future::Cache;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::call::Call;
use crate::reply::Reply;
use crate::routes::encode;
use crate::{Error, Result, tables};

pub(crate) const STORAGE_CREDENTIALS: &str = "storage-credentials";
/// Credentials last an hour, so those that are handed out again have most of it left.
const REUSED_FOR: Duration = Duration::from_mins(10);
/// A store without STS is not asked on every load.
const FAILURE_KEPT_FOR: Duration = Duration::from_secs(30);

/// Marks a response that holds credentials, or offers signatures.
#[derive(Clone)]
pub(crate) struct WasVended;

type Config = BTreeMap<&'static str, String>;

/// What a client is told of how to reach a table's files. With an empty `config`, it is left to its own keys.
#[derive(Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Access {
    pub(crate) config: Config,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) storage_credentials: Option<Vec<Credential>>,
}

#[derive(Serialize)]
pub(crate) struct Credential {
    prefix: String,
    config: Config,
}

type Outcome = Result<Arc<Vended>, calve_storage::Error>;

pub(crate) struct Lender {
    sts: Sts,
    /// By user and scope. A caller is authorized before this is looked at.
    recent: Cache<(String, Scope), Outcome>,
}

struct Lifetimes;

impl<K> Expiry<K, Outcome> for Lifetimes {
    fn expire_after_create(&self, _: &K, outcome: &Outcome, _: std::time::Instant) -> Option<Duration> {
        Some(if outcome.is_ok() { REUSED_FOR } else { FAILURE_KEPT_FOR })
    }
}

impl Lender {
    pub(crate) fn new(sts: Sts) -> Self {
        Self { sts, recent: Cache::builder().max_capacity(10_000).expire_after(Lifetimes).build() }
    }
}

#[derive(Deserialize)]
struct Sign {
    uri: String,
    method: String,
    headers: BTreeMap<String, Vec<String>>,
    body: Option<String>,
}

/// What a client may be lent, and the query with which it can ask again.
struct Loan {
    path: TablePath,
    scope: Option<Scope>,
    query: String,
}

impl Loan {
    async fn of_table(view: &View, table: &Table) -> Result<Self> {
        let is_on_s3 = Scope::of([Grant { location: table.metadata.location().to_owned(), writes: false }]).is_some();
        let scope = if is_on_s3 { Scope::of(view.folders(table).await?) } else { None };
        Ok(Self { path: table.path(), scope, query: String::new() })
    }

    /// Nothing records a staged table, so the client brings its id and location back.
    fn of_staged(path: TablePath, id: &str, location: &str) -> Self {
        let query = format!("?staged={id}.{}", hex::encode(location));
        Self { path, scope: Scope::of([Grant { location: location.to_owned(), writes: true }]), query }
    }

    /// For the table in the path, or the staged one that has not been committed yet.
    async fn of_call(call: &Call) -> Result<Self> {
        let (view, path) = (call.view().await?, call.table());
        if let Some(staged) = call.query("staged") {
            let parts = staged.split_once('.').and_then(|(id, location)| {
                Some((id.parse().ok()?, String::from_utf8(hex::decode(location).ok()?).ok()?))
            });
            let (id, location) = parts.ok_or_else(|| Error::bad("the parameter staged is not from this server"))?;
            match call.catalog().staged_location(&call.principal, &path, id, &Place::At(location)).await {
                Err(calve_catalog::Error::AlreadyExists(_)) => {}
                location => return Ok(Self::of_staged(path, &id.to_string(), &location?)),
            }
        }
        Self::of_table(&view, &tables::open(call, &view, &path, Privileges::SELECT).await?).await
    }

    fn endpoint(&self, last: &str) -> String {
        let [database, schema, table] =
            [&self.path.database, &self.path.schema, &self.path.table].map(|it| encode(&it.value));
        format!("v1/{database}/namespaces/{schema}/tables/{table}/{last}{}", self.query)
    }

    async fn credentials(&self, call: &Call, scope: &Scope) -> Result<Config, calve_storage::Error> {
        let (lender, user) = (&call.rest.lender, call.principal.name());
        let vend = async {
            let vended = call.catalog().storage().vend(&lender.sts, scope, user).await;
            vended.map(Arc::new).inspect_err(|error| tracing::warn!(%error, "cannot vend credentials"))
        };
        let vended = lender.recent.get_with((user.to_owned(), scope.clone()), vend).await?;
        let expires_ms = vended.expires.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        let own = [
            ("s3.access-key-id", vended.access_key_id.clone()),
            ("s3.secret-access-key", vended.secret_access_key.clone()),
            ("s3.session-token", vended.session_token.clone()),
            ("s3.session-token-expires-at-ms", expires_ms.to_string()),
            ("client.refresh-credentials-endpoint", self.endpoint("credentials")),
        ];
        Ok(settings(call, scope).into_iter().chain(own).collect())
    }

    /// Whichever of the two ways that the client asks for can be had.
    async fn offer(&self, call: &Call) -> Access {
        let asks = |way: &str| call.header("x-iceberg-access-delegation").any(|own| own.replace('_', "-") == way);
        match &self.scope {
            Some(scope)
                if asks("vended-credentials")
                    && let Ok(config) = self.credentials(call, scope).await =>
            {
                Access { storage_credentials: Some(by_prefix(scope, &config)), config }
            }
            Some(scope) if asks("remote-signing") => {
                let own = [
                    ("s3.remote-signing-enabled", "true".to_owned()),
                    ("s3.signer", "S3V4RestSigner".to_owned()),
                    ("s3.signer.endpoint", self.endpoint("sign")),
                    ("signer.endpoint", self.endpoint("sign")),
                ];
                Access { config: settings(call, scope).into_iter().chain(own).collect(), storage_credentials: None }
            }
            _ => Access::default(),
        }
    }
}

/// Java and Python have different names for the region.
fn settings(call: &Call, scope: &Scope) -> Config {
    let s3 = call.catalog().storage().s3_settings_at(scope.name());
    let mut all = Config::from([("s3.region", s3.region.clone()), ("client.region", s3.region)]);
    if let Some(endpoint) = s3.endpoint {
        all.extend([("s3.endpoint", endpoint), ("s3.path-style-access", s3.is_path_style.to_string())]);
    }
    all
}

fn by_prefix(scope: &Scope, config: &Config) -> Vec<Credential> {
    scope.locations().map(|prefix| Credential { prefix: prefix.to_owned(), config: config.clone() }).collect()
}

pub(crate) async fn for_table(call: &Call, view: &View, table: &Table) -> Result<Access> {
    Ok(Loan::of_table(view, table).await?.offer(call).await)
}

pub(crate) async fn for_staged(call: &Call, staged: &StagedTable) -> Access {
    Loan::of_staged(staged.path.clone(), staged.id.as_str(), staged.metadata.location()).offer(call).await
}

pub(crate) async fn credentials(call: &Call) -> Result<Reply> {
    let loan = Loan::of_call(call).await?;
    let all = match &loan.scope {
        Some(scope) => by_prefix(scope, &loan.credentials(call, scope).await.map_err(calve_catalog::Error::from)?),
        None => Vec::new(),
    };
    Ok(Reply::Json(json!({STORAGE_CREDENTIALS: all})))
}

pub(crate) async fn sign(call: &Call) -> Result<Reply> {
    let scope = Loan::of_call(call).await?.scope.ok_or_else(|| Error::bad("the table's files are not on S3"))?;
    let Sign { uri, method, headers: given, body } = call.json().await?;
    let mut headers = HeaderMap::new();
    for (name, values) in given {
        for value in values {
            let (name, value) = (HeaderName::try_from(&name).map_err(Error::bad)?, HeaderValue::try_from(value));
            headers.try_append(name, value.map_err(Error::bad)?).map_err(Error::bad)?;
        }
    }
    let request =
        S3Request { method: method.parse().map_err(Error::bad)?, url: uri.parse().map_err(Error::bad)?, headers, body };
    // What is sent must be what was checked, which had no `..` left in it.
    let uri = request.url.to_string();
    let signed = call.catalog().storage().sign(&scope, request).await.map_err(|error| match error {
        calve_storage::Error::Denied { .. } => Error::forbidden(error),
        other => calve_catalog::Error::from(other).into(),
    })?;
    let mut headers = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in &signed {
        headers.entry(name.as_str()).or_default().extend(value.to_str().ok());
    }
    Ok(Reply::Json(json!({"uri": uri, "headers": headers})))
}
