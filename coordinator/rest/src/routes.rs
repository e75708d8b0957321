//! The table of routes, and what every request passes through on its way to one.

use std::sync::Arc;

use axum::body::to_bytes;
use axum::extract::Request;
use axum::response::Response;
use calve_catalog::{DEFAULT_DATABASE, ErrorKind, Ident, Token};
use calve_identity::Credentials;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::StatusCode;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::json;

use crate::call::Call;
use crate::reply::Reply;
use crate::{Error, Rest, Result, commits, namespaces, oauth, plan, replay, storage, tables, views};

const MOST_BODY_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    /// Only a denial is recorded in the history.
    None,
    /// Recorded, since it hands out what the rows can be read with.
    Reveals,
    Changes,
    Commits,
}

struct Route {
    /// The method, and the path after `/v1/{prefix}/`, as the specification spells them.
    endpoint: &'static str,
    effect: Effect,
    handle: for<'a> fn(&'a Call) -> BoxFuture<'a, Result<Reply>>,
}

macro_rules! routes {
    ($($endpoint:literal $effect:ident $handle:path,)*) => {
        &[$(Route { endpoint: $endpoint, effect: Effect::$effect, handle: |call| $handle(call).boxed() }),*]
    };
}

const ROUTES: &[Route] = routes![
    "GET namespaces" None namespaces::list,
    "POST namespaces" Changes namespaces::create,
    "GET namespaces/{namespace}" None namespaces::load,
    "HEAD namespaces/{namespace}" None namespaces::exists,
    "DELETE namespaces/{namespace}" Changes namespaces::drop,
    "POST namespaces/{namespace}/properties" Changes namespaces::update,
    "GET namespaces/{namespace}/tables" None tables::list,
    "POST namespaces/{namespace}/tables" Changes tables::create,
    "POST namespaces/{namespace}/register" Changes tables::register,
    "GET namespaces/{namespace}/tables/{table}" None tables::load,
    "HEAD namespaces/{namespace}/tables/{table}" None tables::exists,
    "POST namespaces/{namespace}/tables/{table}" Commits commits::table,
    "DELETE namespaces/{namespace}/tables/{table}" Changes tables::drop,
    "POST namespaces/{namespace}/tables/{table}/unregister" Changes tables::unregister,
    "POST namespaces/{namespace}/tables/{table}/metrics" None tables::report,
    "GET namespaces/{namespace}/tables/{table}/credentials" Reveals storage::credentials,
    "POST namespaces/{namespace}/tables/{table}/sign" None storage::sign,
    "POST namespaces/{namespace}/tables/{table}/plan" Reveals plan::submit,
    "GET namespaces/{namespace}/tables/{table}/plan/{plan-id}" None plan::fetch,
    "DELETE namespaces/{namespace}/tables/{table}/plan/{plan-id}" None plan::cancel,
    "POST namespaces/{namespace}/tables/{table}/tasks" None plan::tasks,
    "POST tables/rename" Changes tables::rename,
    "POST transactions/commit" Commits commits::transaction,
    "GET namespaces/{namespace}/views" None views::list,
    "POST namespaces/{namespace}/views" Changes views::create,
    "POST namespaces/{namespace}/register-view" Changes views::register,
    "GET namespaces/{namespace}/views/{view}" None views::load,
    "HEAD namespaces/{namespace}/views/{view}" None views::exists,
    "POST namespaces/{namespace}/views/{view}" Commits views::replace,
    "DELETE namespaces/{namespace}/views/{view}" Changes views::drop,
    "POST views/rename" Changes views::rename,
];

const CONFIG: &Route = &Route { endpoint: "GET config", effect: Effect::None, handle: |call| config(call).boxed() };

impl Route {
    /// The values of its variables, if the path is one of this route's.
    fn values<'a>(&self, segments: &'a [String]) -> Option<Vec<&'a String>> {
        let template = self.endpoint.split_once(' ')?.1.split('/');
        let pairs = || template.clone().zip(segments);
        let fits =
            template.clone().count() == segments.len() && pairs().all(|(own, it)| own.starts_with('{') || own == it);
        fits.then(|| pairs().filter(|(own, _)| own.starts_with('{')).map(|(_, value)| value).collect())
    }

    fn takes(&self, method: &str) -> bool {
        self.endpoint.split(' ').next() == Some(method)
    }
}

/// Java sends a space as `+`, and a plus as `%2B`.
fn decode(segment: &str) -> Result<String> {
    let spaced = segment.replace('+', " ");
    Ok(percent_decode_str(&spaced).decode_utf8().map_err(|_| Error::bad("the path is not UTF-8"))?.into_owned())
}

pub(crate) fn encode(segment: &str) -> String {
    const ESCAPED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
    utf8_percent_encode(segment, ESCAPED).to_string()
}

/// The route, with the database and the values of its variables. A path without a prefix is in the default database.
fn find(method: &str, path: &str) -> Result<(&'static Route, String, Vec<String>)> {
    let segments = path.trim_end_matches('/').split('/').skip(2).map(decode).collect::<Result<Vec<_>>>()?;
    let prefixed = segments.split_first().map(|(database, rest)| (database.as_str(), rest));
    let mut is_known = false;
    for (database, rest) in prefixed.into_iter().chain([(DEFAULT_DATABASE, &segments[..])]) {
        for route in ROUTES.iter().chain([CONFIG]) {
            match route.values(rest) {
                Some(values) if route.takes(method) => {
                    return Ok((route, database.to_owned(), values.into_iter().cloned().collect()));
                }
                other => is_known |= other.is_some(),
            }
        }
    }
    Err(match is_known {
        true => Error::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "UnsupportedOperationException",
            format!("{method} is not served here"),
        ),
        false => Error::missing("NotFoundException", "there is no such route; /v1/config lists the endpoints"),
    })
}

pub(crate) async fn serve(rest: Arc<Rest>, request: Request) -> Response {
    if request.uri().path() == "/v1/oauth/tokens" && request.method() == "POST" {
        return oauth::token(&rest, request).await;
    }
    match admit(rest, request).await {
        // A change runs to its end even if the client hangs up, so that its outcome is recorded.
        Ok((route, call)) if matches!(route.effect, Effect::Changes | Effect::Commits) => {
            let answer = tokio::spawn(answer(route, call)).await;
            answer.unwrap_or_else(|error| Error::from(error).of_commit().into())
        }
        Ok((route, call)) => answer(route, call).await,
        Err(refusal) => refusal,
    }
}

async fn admit(rest: Arc<Rest>, request: Request) -> Result<(&'static Route, Call), Response> {
    let (parts, body) = request.into_parts();
    let found = find(parts.method.as_str(), parts.uri.path());
    let commits = found.as_ref().is_ok_and(|(route, ..)| route.effect == Effect::Commits);
    let call = async {
        let authenticator = &rest.authenticator;
        let identity = match async { authenticator.authenticate(Credentials::of(&parts.headers)?.as_ref()).await }.await
        {
            // Some clients always send a token.
            Err(calve_identity::Error::Refused(_)) if authenticator.is_open().await? => authenticator.anyone(),
            identity => identity?,
        };
        let (route, database, values) = found?;
        let body = to_bytes(body, MOST_BODY_BYTES).await.map_err(|_| {
            let message = format!("the body was cut short, or has more than {} MiB", MOST_BODY_BYTES >> 20);
            Error::new(StatusCode::PAYLOAD_TOO_LARGE, "BadRequestException", message)
        })?;
        let mut principal = identity.principal;
        principal.has_plain_dots = true;
        let (database, token) = (Ident::exact(database), Token::random());
        Ok((route, Call { rest: rest.clone(), principal, token, database, values, parts, body }))
    };
    call.await.map_err(|error: Error| if commits { error.of_commit() } else { error }.into())
}

async fn answer(route: &'static Route, mut call: Call) -> Response {
    let text = format!("{} {}", call.parts.method, call.parts.uri.path());
    let recording = call.rest.catalog.start_recording(&mut call.principal, "rest", &text);
    let reply = match route.effect {
        Effect::Changes | Effect::Commits => replay::once(&mut call, route.handle).await,
        _ => (route.handle)(&call).await,
    };
    let response = async { reply.map_err(|error| error.of_route(route.endpoint))?.render(&call).await }.await;
    match response.map_err(|error| if route.effect == Effect::Commits { error.of_commit() } else { error }) {
        Ok(response) => {
            let is_vended = response.extensions().get::<storage::WasVended>().is_some();
            if route.effect == Effect::None && !is_vended {
                recording.discard()
            } else {
                recording.succeed()
            }
            response
        }
        Err(error) => {
            match error.status {
                StatusCode::FORBIDDEN => recording.fail(ErrorKind::Denied, &error.message),
                _ if route.effect == Effect::None => recording.discard(),
                _ => recording.fail(ErrorKind::Invalid, &error.message),
            }
            error.into()
        }
    }
}

async fn config(call: &Call) -> Result<Reply> {
    let (view, asked) = (call.view().await?, call.query("warehouse").filter(|name| !name.is_empty()));
    let asked = asked.unwrap_or_else(|| DEFAULT_DATABASE.to_owned());
    let database = match view.database_name(&Ident::exact(&asked)).await {
        Err(calve_catalog::Error::NotFound(_)) => view.database_name(&Ident::unquoted(asked)).await?,
        found => found?,
    };
    let endpoints: Vec<_> = ROUTES.iter().map(|route| route.endpoint.replacen(' ', " /v1/{prefix}/", 1)).collect();
    Ok(Reply::Json(json!({
        "defaults": {},
        "overrides": {"prefix": encode(&database)},
        "endpoints": endpoints,
        "idempotency-key-lifetime": replay::LIFETIME,
    })))
}
