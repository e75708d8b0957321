//! What a route answers, and how that becomes a response.

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use calve_iceberg::properties::GC_ENABLED;
use calve_iceberg::{TableChange, TableMetadata};
use http::header::{CONTENT_TYPE, ETAG, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use moka::future::Cache;
use serde::Serialize;
use serde_json::{Value, json};

use crate::call::Call;
use crate::storage::{Access, WasVended};
use crate::{Error, Result};

const RENDERED_BYTES: u64 = 64 << 20;

pub(crate) enum Reply {
    Empty,
    Json(Value),
    Table(TableReply),
    Staged(StagedReply),
    /// The view in this metadata file.
    View(String),
    /// What an earlier request with the same idempotency key was told.
    Replayed(StatusCode, Bytes),
}

pub(crate) struct TableReply {
    pub(crate) form: Form,
    pub(crate) metadata: Arc<TableMetadata>,
    pub(crate) access: Option<Access>,
}

/// A table that has no metadata file until its client commits it.
#[derive(Serialize)]
pub(crate) struct StagedReply {
    pub(crate) metadata: Arc<TableMetadata>,
    #[serde(flatten)]
    pub(crate) access: Access,
}

/// All that decides a table's JSON.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Form {
    pub(crate) metadata_location: String,
    pub(crate) has_heads_only: bool,
    /// Set while a clone reads the table's files, so that no engine deletes any.
    pub(crate) forbids_deleting: bool,
}

/// Metadata files never change, so their JSON is made once.
pub(crate) struct Rendered(Cache<Form, Bytes>);

impl Default for Rendered {
    fn default() -> Self {
        let weigh = |_: &Form, json: &Bytes| u32::try_from(json.len()).unwrap_or(u32::MAX);
        let cache = Cache::builder().max_capacity(RENDERED_BYTES).eviction_policy(moka::policy::EvictionPolicy::lru());
        Self(cache.weigher(weigh).build())
    }
}

impl Form {
    fn etag(&self) -> String {
        let file = blake3::hash(self.metadata_location.as_bytes()).to_hex();
        format!("\"{}{}{}\"", &file[..32], u8::from(self.has_heads_only), u8::from(self.forbids_deleting))
    }

    /// An object that lacks its closing brace.
    fn render(&self, metadata: &TableMetadata) -> Result<Bytes> {
        let mut shown = if self.has_heads_only { metadata.with_heads_only() } else { metadata.clone() };
        if self.forbids_deleting {
            let change = TableChange::default().set_properties([(GC_ENABLED.into(), "false".into())].into());
            shown = shown.apply(&change, None, shown.last_updated_ms()).map_err(Error::internal)?;
        }
        let mut text = format!("{{\"metadata-location\":{},\"metadata\":", json!(self.metadata_location)).into_bytes();
        serde_json::to_writer(&mut text, &shown).map_err(Error::internal)?;
        Ok(text.into())
    }
}

pub(crate) fn json_response(status: StatusCode, body: impl Into<Bytes>) -> Response {
    (status, [(CONTENT_TYPE, "application/json")], body.into()).into_response()
}

impl From<Error> for Response {
    fn from(error: Error) -> Self {
        let mut response = json_response(error.status, error.body().to_string());
        if error.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

impl Reply {
    pub(crate) async fn render(self, call: &Call) -> Result<Response> {
        Ok(match self {
            Self::Empty | Self::Replayed(StatusCode::NO_CONTENT, _) => StatusCode::NO_CONTENT.into_response(),
            Self::Replayed(status, body) => json_response(status, body),
            Self::Json(value) => json_response(StatusCode::OK, value.to_string()),
            Self::View(file) => {
                let metadata = call.catalog().view_metadata(&file).await?;
                json_response(
                    StatusCode::OK,
                    json!({"metadata-location": file, "metadata": *metadata, "config": {}}).to_string(),
                )
            }
            Self::Table(table) => table.render(call).await?,
            Self::Staged(table) => json_response(StatusCode::OK, json!(table).to_string()),
        })
    }
}

/// The end of an object that is still open: the fields of `access`, and the closing brace.
fn closing(access: Option<&Access>) -> String {
    access.map_or_else(|| "}".to_owned(), |access| json!(access).to_string().replacen('{', ",", 1))
}

impl TableReply {
    async fn render(self, call: &Call) -> Result<Response> {
        let Self { form, metadata, access } = self;
        let etag = form.etag();
        let is_known = |known: &str| known.trim_start_matches("W/").trim_matches('"') == etag.trim_matches('"');
        let mut response = if call.parts.method == "GET" && call.header("if-none-match").any(is_known) {
            StatusCode::NOT_MODIFIED.into_response()
        } else {
            let rendered = &call.rest.rendered.0;
            let render = async {
                metrics::gauge!("calve_metadata_cached_bytes", "cache" => "rest").set(rendered.weighted_size() as f64);
                tokio::task::spawn_blocking({
                    let form = form.clone();
                    move || form.render(&metadata)
                })
                .await?
            };
            let start = rendered.try_get_with_by_ref(&form, render).await.map_err(Arc::unwrap_or_clone)?;
            json_response(StatusCode::OK, [&start[..], closing(access.as_ref()).as_bytes()].concat())
        };
        response.headers_mut().extend(HeaderValue::try_from(etag).map(|etag| (ETAG, etag)));
        if access.is_some_and(|access| !access.config.is_empty()) {
            response.extensions_mut().insert(WasVended);
        }
        Ok(response)
    }
}
