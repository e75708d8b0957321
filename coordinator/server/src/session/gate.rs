//! What every gRPC call passes through: authentication, its session, and a guard on its request stream.

use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use calve_identity::{Authenticator, Credentials, Identity};
use calve_proto::store::SessionToken;
use calve_sql::Session;
use calve_store::Store;
use futures::TryStreamExt;
use http::header::{AUTHORIZATION, COOKIE, SET_COOKIE, USER_AGENT};
use http::{HeaderMap, HeaderValue};
use tonic::service::Routes;
use tonic::{Code, Status};
use uuid::Uuid;

use super::caller::{Caller, Unchecked};
use super::{RENEWAL_INTERVAL, Sessions, from_state};
use crate::status::OrStatus;

const COOKIE_NAME: &str = "arrow_flight_session_id";
const MAX_UNCHECKED_BYTES: usize = 64 << 10;

pub(crate) struct Gate {
    authenticator: Arc<Authenticator>,
    sessions: Arc<Sessions>,
}

impl Gate {
    pub(crate) fn new(store: Arc<dyn Store>, authenticator: Arc<Authenticator>) -> Arc<Self> {
        Arc::new(Self { authenticator, sessions: Sessions::new(store).into() })
    }

    pub(crate) fn sign(&self, token: &SessionToken) -> String {
        self.authenticator.sign(token)
    }

    pub(crate) fn guard(self: Arc<Self>, routes: Routes) -> Routes {
        routes.into_axum_router().layer(middleware::from_fn_with_state(self, pass)).into()
    }

    /// The token of the session that a cookie continues. It proves nothing: the credentials must be of the same making.
    fn follow_cookie(&self, headers: &HeaderMap, given: &SessionToken) -> Result<Option<SessionToken>, Status> {
        let Some(cookie) = cookie(headers).map(|text| self.authenticator.read(text)) else { return Ok(None) };
        if !given.session_id.is_empty() {
            // JDBC keeps its first bearer token for good, and follows renewals only in the cookie.
            return Ok(cookie.ok().filter(|it| it.session_id == given.session_id && it.issued_at > given.issued_at));
        }
        let SessionToken { user, stamp, access_token, session_id, issued_at, .. } = cookie.or_status()?;
        let is_own = (&user, &stamp, &access_token) == (&given.user, &given.stamp, &given.access_token);
        Ok(is_own.then(|| SessionToken { session_id, issued_at, ..given.clone() }))
    }

    /// The caller, and a token to hand back unless the call came with its session's, and a young one.
    pub(crate) async fn admit(&self, headers: &HeaderMap) -> Result<(Caller, Option<SessionToken>), Status> {
        let credentials = Credentials::of(headers).or_status()?;
        let Identity { principal, token } = self.authenticator.authenticate(credentials.as_ref()).await.or_status()?;
        let mut hand_back = token.session_id.is_empty();
        let mut token = self.follow_cookie(headers, &token)?.unwrap_or(token);
        let (age, mut found) = (self.authenticator.age(&token), None);
        let is_new = token.session_id.is_empty();
        if is_new {
            (token.session_id, token.issued_at) = (Uuid::new_v4().simple().to_string(), self.authenticator.now());
        } else {
            found = self.sessions.load(&token.session_id, age).await?;
            if found.is_none() && age > RENEWAL_INTERVAL {
                (token.issued_at, hand_back) = (self.authenticator.now(), true);
            }
        }
        let (session, stored) = match found {
            Some((state, stored)) => (from_state(principal, state)?, Some(stored)),
            None => (Session::new(principal), None),
        };
        let session_id = token.session_id.clone();
        // ADBC ignores the failure of the call that should open its session.
        let is_forgotten = is_new && headers.get(USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(b"ADBC"));
        let caller = Caller { session, session_id, stored, is_forgotten, sessions: self.sessions.clone() };
        Ok((caller, hand_back.then_some(token)))
    }
}

async fn pass(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    let (mut parts, body) = request.into_parts();
    let method = parts.uri.path().strip_prefix("/arrow.flight.protocol.FlightService/");
    let (mut caller, token) = match gate.admit(&parts.headers).await {
        Ok(admitted) => admitted,
        // The client may be fetching the row count of a write that has been committed, and must not hear "failed".
        Err(outage) if outage.code() == Code::Unavailable && method == Some("DoGet") => {
            let Ok(ticket) = to_bytes(body, MAX_UNCHECKED_BYTES).await else { return outage.into_http() };
            parts.extensions.insert(Unchecked(outage));
            return next.run(Request::from_parts(parts, ticket.into())).await;
        }
        Err(refusal) => return refusal.into_http(),
    };
    // ADBC takes a token from any later call but an upload.
    caller.is_forgotten &= method == Some("DoPut");
    parts.extensions.insert(caller);
    let mut response = next.run(Request::from_parts(parts, fail_when_cancelled(body))).await;
    if let Some(token) = token.map(|token| gate.sign(&token)) {
        // ADBC adopts the first, and sends cookies only when asked to. JDBC adopts the second.
        let values = [(AUTHORIZATION, format!("Bearer {token}")), (SET_COOKIE, format!("{COOKIE_NAME}={token}"))];
        let valid = values.into_iter().filter_map(|(name, value)| Some((name, HeaderValue::try_from(value).ok()?)));
        response.headers_mut().extend(valid);
    }
    response
}

/// tonic presents a request stream that failed as `Cancelled` as one that ended, so half an upload would be committed.
/// Any other code reaches the handler as an error.
fn fail_when_cancelled(body: Body) -> Body {
    let broke = |error| Status::aborted(format!("the client's stream broke before its end: {error}"));
    Body::from_stream(body.into_data_stream().map_err(broke))
}

fn cookie(headers: &HeaderMap) -> Option<&str> {
    let pairs =
        headers.get_all(COOKIE).iter().filter_map(|header| header.to_str().ok()).flat_map(|text| text.split(';'));
    let (_, value) = pairs.filter_map(|pair| pair.trim().split_once('=')).find(|(name, _)| *name == COOKIE_NAME)?;
    Some(value.trim_matches('"'))
}

#[cfg(test)]
mod tests {
    use calve_catalog::Catalog;
    use calve_identity::Options;
    use calve_storage::Storage;
    use calve_store::SqliteStore;
    use tonic::codec::Codec;

    use super::*;

    const HOUR: i64 = 3600;

    async fn open(password: Option<&str>) -> (Arc<Gate>, Arc<dyn Store>, tempfile::TempDir) {
        let folder = tempfile::tempdir().unwrap();
        let store: Arc<dyn Store> = Arc::new(SqliteStore::open(folder.path().join("store")).await.unwrap());
        (reopen(&store, &folder, password).await, store, folder)
    }

    async fn reopen(store: &Arc<dyn Store>, folder: &tempfile::TempDir, password: Option<&str>) -> Arc<Gate> {
        let storage = Storage::new(Default::default(), tokio::runtime::Handle::current());
        let catalog = Catalog::open(store.clone(), storage, folder.path().display().to_string()).await.unwrap();
        let options = Options { admin_password: password.map(str::to_owned), oidc: None, may_be_open: true };
        Gate::new(store.clone(), Authenticator::open(catalog, options).await.unwrap())
    }

    fn issue(gate: &Gate) -> SessionToken {
        SessionToken { session_id: "id".into(), ..gate.authenticator.anyone().token }
    }

    fn bearer(gate: &Gate, token: &SessionToken) -> HeaderMap {
        HeaderMap::from_iter([(
            AUTHORIZATION,
            format!("Bearer {}", gate.authenticator.sign(token)).try_into().unwrap(),
        )])
    }

    fn aged(token: &SessionToken, seconds: i64) -> SessionToken {
        SessionToken { issued_at: token.issued_at - seconds, ..token.clone() }
    }

    async fn refusal(gate: &Arc<Gate>, headers: &HeaderMap) -> String {
        let status = gate.admit(headers).await.err().unwrap();
        assert_eq!(status.code(), Code::Unauthenticated);
        status.message().to_owned()
    }

    #[tokio::test]
    async fn a_session_that_changes_nothing_is_renewed_and_closed_without_a_write() {
        let (gate, store, _folder) = open(None).await;
        let before = store.revision().await.unwrap();
        let token = gate.admit(&HeaderMap::new()).await.unwrap().1.unwrap();
        let old = aged(&token, 23 * HOUR);
        let (caller, renewed) = gate.admit(&bearer(&gate, &old)).await.unwrap();
        assert!(renewed.is_some_and(|new| new.session_id == token.session_id && new.issued_at >= token.issued_at));
        caller.save(&caller.session).await.unwrap();
        caller.close().await.unwrap();
        assert_eq!(store.revision().await.unwrap(), before);
    }

    #[tokio::test]
    async fn an_idle_session_is_refused_once_its_lease_took_the_record() {
        let (gate, store, _folder) = open(None).await;
        let (caller, token) = gate.admit(&HeaderMap::new()).await.unwrap();
        caller.save(&Session { schema: "other".into(), ..caller.session.clone() }).await.unwrap();
        let headers = bearer(&gate, &aged(&token.unwrap(), 25 * HOUR));
        assert_eq!(gate.admit(&headers).await.unwrap().0.session.schema, "other");

        let [entry] = &store.list_all("sessions/state/", None).await.unwrap().entries[..] else { panic!() };
        let record: calve_proto::store::SessionRecord =
            calve_store::RecordType::new("session", 1).decode(entry).unwrap();
        store.revoke(calve_store::LeaseId(record.lease)).await.unwrap();
        assert!(store.list_all("sessions/state/", None).await.unwrap().entries.is_empty());
        assert!(refusal(&gate, &headers).await.contains("expired"));
    }

    #[tokio::test]
    async fn a_newer_cookie_keeps_an_old_bearer_token_alive() {
        let (gate, _, _folder) = open(Some("secret")).await;
        let token = issue(&gate);
        let mut headers = bearer(&gate, &aged(&token, 25 * HOUR));
        assert!(refusal(&gate, &headers).await.contains("expired"));
        headers.insert(COOKIE, format!("a=b; {COOKIE_NAME}={}", gate.authenticator.sign(&token)).try_into().unwrap());
        assert!(gate.admit(&headers).await.is_ok());
    }

    #[tokio::test]
    async fn a_token_holds_only_with_the_password_that_it_was_issued_under() {
        let (gate, store, folder) = open(Some("secret")).await;
        let headers = bearer(&gate, &issue(&gate));
        assert!(reopen(&store, &folder, Some("secret")).await.admit(&headers).await.is_ok());
        assert!(refusal(&reopen(&store, &folder, Some("changed")).await, &headers).await.contains("password"));
    }

    #[tokio::test]
    async fn a_cancelled_request_stream_is_an_error() {
        let read = async |guard: fn(Body) -> Body| {
            let body = Body::from_stream(futures::stream::iter([Err::<bytes::Bytes, _>(Status::cancelled("reset"))]));
            let decoder = tonic_prost::ProstCodec::<String, String>::default().decoder();
            tonic::Streaming::new_request(decoder, guard(body), None, None).message().await.map_err(|e| e.code())
        };
        assert_eq!(read(|body| body).await, Ok(None));
        assert_eq!(read(fail_when_cancelled).await, Err(Code::Aborted));
    }
}
