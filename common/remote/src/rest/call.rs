//! One call to a REST catalog: its URL, its token, and what its status means.

use bytes::Bytes;
use http::Method;
use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::Rest;
use super::vended::Config;
use crate::http::{Reply, Request};
use crate::{Error, Fault, Result, TableName};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// What `/v1/config` has said.
pub(super) struct Settings {
    /// Up to and with the prefix, and a slash.
    base: String,
    /// Encoded.
    separator: String,
    pub(super) properties: Config,
    endpoints: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Configured {
    defaults: Option<Config>,
    overrides: Option<Config>,
    endpoints: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Failure {
    error: Described,
}

#[derive(Deserialize)]
struct Described {
    #[serde(default)]
    message: String,
    #[serde(default, rename = "type")]
    kind: String,
}

pub(super) fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

impl Settings {
    pub(super) fn levels(&self, namespace: &[String]) -> String {
        namespace.iter().map(|level| encode(level)).join(&self.separator)
    }

    pub(super) fn namespace(&self, namespace: &[String]) -> String {
        format!("namespaces/{}", self.levels(namespace))
    }

    pub(super) fn table(&self, table: &TableName) -> String {
        format!("{}/tables/{}", self.namespace(&table.namespace), encode(&table.name))
    }

    /// A server that lists no endpoints has those that the protocol had at first, which are all that Calve calls.
    pub(super) fn lacks(&self, endpoint: &str) -> bool {
        self.endpoints.as_ref().is_some_and(|all| !all.iter().any(|it| it == endpoint))
    }
}

impl Rest {
    pub(super) async fn settings(&self) -> Result<&Settings> {
        // Callers do not queue for it, or each would wait out the deadlines of all before it.
        if let Some(settings) = self.settings.get() {
            return Ok(settings);
        }
        let query =
            if self.warehouse.is_empty() { String::new() } else { format!("?warehouse={}", encode(&self.warehouse)) };
        let request = self.request(Method::GET, &format!("{}/v1/config{query}", self.uri), None)?;
        let reply = self.send(&request).await.map_err(|error| match error.fault {
            Fault::NotFound => {
                Error { fault: Fault::Refused, reason: format!("{}; check CATALOG_NAME", error.reason), ..error }
            }
            _ => error,
        })?;
        let Configured { defaults, overrides, endpoints } = self.http.json(&request, &reply)?;
        let mut properties = defaults.unwrap_or_default();
        properties.extend((!self.prefix.is_empty()).then(|| ("prefix".to_owned(), self.prefix.clone().into())));
        properties.extend(overrides.unwrap_or_default());
        let get = |name: &str| properties.get(name).and_then(Value::as_str).filter(|text| !text.is_empty());
        let prefix = get("prefix").map(|prefix| format!("{}/", prefix.trim_matches('/'))).unwrap_or_default();
        let (base, separator) =
            (format!("{}/v1/{prefix}", self.uri), get("namespace-separator").unwrap_or("%1F").to_owned());
        Ok(self.settings.get_or_init(|| Settings { base, separator, properties, endpoints }))
    }

    fn request(&self, method: Method, url: &str, body: Option<&Value>) -> Result<Request> {
        // A URL would take these for steps along its path.
        if url.split(['/', '?']).any(|part| part == "." || part == "..") {
            return Err(self.http.error(Fault::Refused, "the REST protocol cannot spell the names . and .."));
        }
        let url = Url::parse(url).map_err(|error| self.http.error(Fault::Refused, error))?;
        let mut headers =
            vec![("accept", "application/json".to_owned()), ("content-type", "application/json".to_owned())];
        headers.extend(
            self.asks_for_credentials.then(|| ("x-iceberg-access-delegation", "vended-credentials".to_owned())),
        );
        let body = body.map_or_else(Bytes::new, |json| json.to_string().into());
        Ok(Request { is_repeatable: method == Method::GET, method, url, headers, body })
    }

    /// `path` is encoded, and follows the prefix.
    pub(super) async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<(Request, Reply)> {
        let mut request = self.request(method, &format!("{}{path}", self.settings().await?.base), body)?;
        request.is_repeatable |= body.is_some_and(|body| body["stage-create"] == true);
        self.send(&request).await.map(|reply| (request, reply))
    }

    /// For a change whose answer says nothing more.
    pub(super) async fn post(&self, path: &str, body: &Value) -> Result<()> {
        self.call(Method::POST, path, Some(body)).await.map(drop)
    }

    pub(super) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let (request, reply) = self.call(Method::GET, path, None).await?;
        self.http.json(&request, &reply)
    }

    async fn send(&self, request: &Request) -> Result<Reply> {
        let with = async |token: &Option<String>| {
            let mut request = request.clone();
            request.headers.extend(token.as_ref().map(|token| ("authorization", format!("Bearer {token}"))));
            self.http.send(&request, |reply| reply.status == 429).await
        };
        let mut token = self.auth.token(&self.http, None).await?;
        let mut reply = with(&token).await?;
        if [401, 419].contains(&reply.status.as_u16()) {
            let fresh = self.auth.token(&self.http, token.as_deref()).await?;
            if fresh != token {
                (reply, token) = (with(&fresh).await?, fresh);
            }
        }
        if reply.status.is_success() { Ok(reply) } else { Err(self.failure(request, &reply, token.as_deref())) }
    }

    fn failure(&self, request: &Request, reply: &Reply, token: Option<&str>) -> Error {
        let described = serde_json::from_slice(&reply.body).ok().map(|failure: Failure| failure.error);
        let kind = described.as_ref().map_or("", |it| &it.kind);
        let fault = match reply.status.as_u16() {
            404 if kind.starts_with("NoSuch") && kind != "NoSuchWarehouseException" => Fault::NotFound,
            404 if request.url.path().ends_with("/v1/config") && described.is_some() => Fault::NotFound,
            404 | 405 | 406 | 501 if !request.is_repeatable || described.is_some() => Fault::Unsupported,
            409 if kind.contains("AlreadyExists") => Fault::AlreadyExists,
            409 if kind.contains("NotEmpty") => Fault::Refused,
            409 => Fault::Conflict,
            401 | 403 | 419 => Fault::Denied,
            404 | 429 => Fault::Unavailable,
            400..=499 if reply.status != 408 => Fault::Refused,
            _ if request.is_repeatable => Fault::Unavailable,
            _ => Fault::InDoubt,
        };
        let reason = match described.filter(|it| !it.message.is_empty()) {
            Some(Described { message, .. }) => format!("{message} ({})", reply.status),
            None => format!("{} answered {}", request.url.path(), reply.status),
        };
        self.http.error(fault, token.iter().fold(reason, |text, token| text.replace(token, "***")))
    }
}
