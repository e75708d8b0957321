//! Sends requests with a deadline, signs them, and tries again where that is safe.

use std::time::Duration;

use bytes::Bytes;
use calve_proto::store::Keys;
use calve_storage::Storage;
use http::{HeaderMap, Method, StatusCode};
use http_body_util::{BodyExt, Limited};
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::client::{HttpClient, HttpErrorKind};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout_at};
use url::Url;

use crate::{Error, Fault, Result};

/// For one request, with all its attempts.
pub const DEADLINE: Duration = Duration::from_secs(20);
/// For all pages of one.
const LISTING: Duration = Duration::from_secs(120);
const ATTEMPTS: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MOST_REPLY_BYTES: usize = 256 << 20;
const MOST_QUOTED_CHARS: usize = 400;

pub(crate) struct Signer {
    pub(crate) credentials: AwsCredentialProvider,
    pub(crate) service: String,
    pub(crate) region: String,
}

pub(crate) struct Http {
    pub(crate) catalog: String,
    client: HttpClient,
    pub(crate) signer: Option<Signer>,
    /// A server's message may quote these.
    secrets: Vec<String>,
}

#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) method: Method,
    pub(crate) url: Url,
    pub(crate) headers: Vec<(&'static str, String)>,
    pub(crate) body: Bytes,
    /// Whether applying it twice does no harm.
    pub(crate) is_repeatable: bool,
}

pub(crate) struct Reply {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

impl Http {
    pub(crate) fn new(catalog: &str, keys: &Keys, storage: &Storage) -> Result<Self> {
        let refusal = |reason| Error { catalog: catalog.to_owned(), fault: Fault::Refused, reason };
        let secrets = [&keys.bearer_token, &keys.client_secret, &keys.aws_secret_key, &keys.aws_token];
        Ok(Self {
            catalog: catalog.to_owned(),
            client: storage.http().map_err(|error| refusal(error.to_string()))?,
            signer: None,
            secrets: secrets.into_iter().filter(|secret| !secret.is_empty()).cloned().collect(),
        })
    }

    pub(crate) fn error(&self, fault: Fault, reason: impl ToString) -> Error {
        let reason = self.secrets.iter().fold(reason.to_string(), |text, secret| text.replace(secret, "***"));
        // AWS quotes a request whose signature it refuses, with the session's token.
        let reason = reason.split("The Canonical String").next().unwrap_or_default().replace(char::is_control, " ");
        Error { catalog: self.catalog.clone(), fault, reason: reason.chars().take(MOST_QUOTED_CHARS).collect() }
    }

    /// For a reply that says nothing certain.
    pub(crate) fn outage(&self, request: &Request, reason: impl ToString) -> Error {
        self.error(if request.is_repeatable { Fault::Unavailable } else { Fault::InDoubt }, reason)
    }

    pub(crate) fn json<T: DeserializeOwned>(&self, request: &Request, reply: &Reply) -> Result<T> {
        // The parser's message would quote the reply, which may hold credentials.
        serde_json::from_slice(&reply.body).map_err(|error| {
            let place = format!("line {}, column {}", error.line(), error.column());
            self.outage(
                request,
                format!("its answer to {} is not as the protocol has it ({place})", request.url.path()),
            )
        })
    }

    /// `is_throttled` tells a reply by which the server has turned the request away unread.
    pub(crate) async fn send(&self, request: &Request, is_throttled: fn(&Reply) -> bool) -> Result<Reply> {
        let (deadline, mut attempt) = (Instant::now() + DEADLINE, 0);
        loop {
            let silence = |_| self.outage(request, format!("no answer within {} seconds", DEADLINE.as_secs()));
            let outcome = timeout_at(deadline, self.attempt(request)).await.map_err(silence)?;
            let (goes_again, asked) = match &outcome {
                Ok(reply) => {
                    let seconds = reply.headers.get("retry-after").and_then(|it| it.to_str().ok()?.parse().ok());
                    let is_outage = [408, 500, 502, 503, 504].contains(&reply.status.as_u16());
                    (is_throttled(reply) || (is_outage && request.is_repeatable), seconds.map(Duration::from_secs))
                }
                Err(error) => (error.fault == Fault::Unavailable, None),
            };
            let pause = asked.unwrap_or_else(|| (FIRST_PAUSE * (1 << attempt)).mul_f64(rand::random_range(0.5..1.5)));
            attempt += 1;
            if !goes_again || attempt == ATTEMPTS || pause >= deadline.saturating_duration_since(Instant::now()) {
                return outcome;
            }
            sleep(pause).await;
        }
    }

    async fn attempt(&self, request: &Request) -> Result<Reply> {
        let mut builder = http::Request::builder().method(request.method.clone()).uri(request.url.as_str());
        for (name, value) in &request.headers {
            builder = builder.header(*name, value);
        }
        let mut message =
            builder.body(request.body.clone().into()).map_err(|error| self.error(Fault::Refused, error))?;
        if let Some(Signer { credentials, service, region }) = &self.signer {
            let credential = credentials.get_credential().await.map_err(|error| self.error(Fault::Denied, error))?;
            AwsAuthorizer::new(&credential, service, region).authorize(&mut message, None);
        }
        let host = &request.url[url::Position::BeforeHost..url::Position::AfterPort];
        let (head, body) = match self.client.execute(message).await {
            Ok(response) => response.into_parts(),
            Err(error) => {
                let cause = std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source()).last();
                let reason = format!("cannot reach {host}: {}", cause.unwrap_or(&error));
                let was_not_sent = error.kind() == HttpErrorKind::Connect;
                return Err(if was_not_sent {
                    self.error(Fault::Unavailable, reason)
                } else {
                    self.outage(request, reason)
                });
            }
        };
        let body = Limited::new(body, MOST_REPLY_BYTES).collect().await;
        let body = body.map_err(|error| self.outage(request, format!("the answer from {host} broke off: {error}")))?;
        Ok(Reply { status: head.status, headers: head.headers, body: body.to_bytes() })
    }
}

/// Follows a listing's tokens to its end. A page may be empty and yet not the last.
pub(crate) async fn pages<T, F>(http: &Http, page: impl Fn(Option<String>) -> F) -> Result<Vec<T>>
where
    F: Future<Output = Result<(Vec<T>, Option<String>)>>,
{
    const MOST: usize = 1_000_000;
    let started = std::time::Instant::now();
    let (mut all, mut seen, mut token) = (Vec::new(), std::collections::HashSet::new(), None);
    loop {
        let (items, next) = page(token).await?;
        all.extend(items);
        token = next.filter(|next| !next.is_empty());
        match &token {
            None => return Ok(all),
            Some(next)
                if seen.insert(next.clone())
                    && all.len().max(10 * seen.len()) < MOST
                    && started.elapsed() < LISTING => {}
            Some(_) => {
                return Err(http.error(
                    Fault::Unavailable,
                    format!("a listing takes over {} seconds, or has over a million entries", LISTING.as_secs()),
                ));
            }
        }
    }
}
