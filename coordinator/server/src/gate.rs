//! What every gRPC call passes through: authentication, its session, and a guard on its request stream.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::{Engine, alphabet};
use calve_catalog::Principal;
use calve_proto::store::SessionToken;
use calve_sql::Session;
use calve_store::Store;
use futures::TryStreamExt;
use http::header::{AUTHORIZATION, COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderValue};
use tonic::Status;
use tonic::service::Routes;
use uuid::Uuid;

use crate::session::{self, DriverTransaction, RENEWAL_INTERVAL, Sessions, Signer, Stored};

const ADMIN: &str = "admin";
const COOKIE_NAME: &str = "arrow_flight_session_id";
/// The Go driver leaves the padding off its Basic credentials.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub(crate) struct Gate {
    /// Of `admin:PASSWORD`, as a hash since those compare in constant time.
    credentials: Option<blake3::Hash>,
    signer: Signer,
    sessions: Sessions,
}

/// Who is calling, and in which session.
#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) session: Session,
    pub(crate) driver_transaction: Option<DriverTransaction>,
    session_id: String,
    stored: Option<Stored>,
    gate: Arc<Gate>,
}

impl Caller {
    pub(crate) fn of<T>(request: &tonic::Request<T>) -> Result<Self, Status> {
        request.extensions().get().cloned().ok_or_else(|| Status::internal("the call was not authenticated"))
    }

    /// Makes `session` what later calls see, on every coordinator.
    pub(crate) async fn save(&self, session: &Session) -> Result<(), Status> {
        self.save_with(session, self.driver_transaction).await
    }

    pub(crate) async fn save_with(&self, session: &Session, driver: Option<DriverTransaction>) -> Result<(), Status> {
        if *session == self.session && driver == self.driver_transaction {
            return Ok(());
        }
        self.gate.sessions.save(&self.session_id, self.stored, Some(session::to_state(session)), driver).await
    }

    pub(crate) async fn close(&self) -> Result<(), Status> {
        if self.stored.is_none() {
            return Ok(());
        }
        self.gate.sessions.save(&self.session_id, self.stored, None, None).await
    }
}

impl Gate {
    pub(crate) async fn open(store: Arc<dyn Store>, password: Option<&str>) -> Result<Arc<Self>, calve_store::Error> {
        Ok(Arc::new(Self {
            credentials: password.map(|password| blake3::hash(format!("{ADMIN}:{password}").as_bytes())),
            signer: Signer::open(&*store, password).await?,
            sessions: Sessions::new(store),
        }))
    }

    pub(crate) fn guard(self: Arc<Self>, routes: Routes) -> Routes {
        routes.into_axum_router().layer(middleware::from_fn_with_state(self, pass)).into()
    }

    /// Checks the credentials, and gives the token of the session that the call continues, if any.
    fn authenticate(&self, headers: &HeaderMap) -> Result<Option<SessionToken>, Status> {
        let cookie = cookie(headers).map(|text| self.signer.verify(text));
        match (authorization(headers)?, self.credentials) {
            (Some(Authorization::Bearer(text)), _) => {
                let bearer = self.signer.verify(text)?;
                // JDBC keeps its first bearer token for good, and follows renewals only in the cookie.
                let is_renewal =
                    |other: &SessionToken| other.session_id == bearer.session_id && other.issued_at > bearer.issued_at;
                Ok(Some(cookie.and_then(Result::ok).filter(is_renewal).unwrap_or(bearer)))
            }
            (Some(Authorization::Basic(text)), Some(expected)) => match BASE64.decode(text) {
                Ok(given) if blake3::hash(&given) == expected => cookie.transpose(),
                _ => Err(Status::unauthenticated("wrong user name or password")),
            },
            (None, Some(_)) => Err(Status::unauthenticated("this server needs a user name and password, or a token")),
            (_, None) => cookie.transpose(),
        }
    }

    /// The caller, and a token to hand back if the call had none or an ageing one.
    async fn admit(self: &Arc<Self>, headers: &HeaderMap) -> Result<(Caller, Option<SessionToken>), Status> {
        let (token, found, hand_back) = match self.authenticate(headers)? {
            None => (session::issue(ADMIN.into(), Uuid::new_v4().simple().to_string()), None, true),
            Some(token) => match self.sessions.load(&token).await? {
                None if session::age(&token) > RENEWAL_INTERVAL => {
                    (session::issue(token.user, token.session_id), None, true)
                }
                found => (token, found, !matches!(authorization(headers)?, Some(Authorization::Bearer(_)))),
            },
        };
        let principal = Principal::named(&token.user);
        let (session, stored) = match found {
            Some((state, stored)) => (session::from_state(principal, state)?, Some(stored)),
            None => (Session::new(principal), None),
        };
        let driver_transaction = stored.and_then(|stored| stored.driver_transaction);
        let caller =
            Caller { session, driver_transaction, session_id: token.session_id.clone(), stored, gate: self.clone() };
        Ok((caller, hand_back.then_some(token)))
    }
}

async fn pass(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    let (mut parts, body) = request.into_parts();
    let (caller, token) = match gate.admit(&parts.headers).await {
        Ok(admitted) => admitted,
        Err(refusal) => return refusal.into_http(),
    };
    parts.extensions.insert(caller);
    let mut response = next.run(Request::from_parts(parts, fail_when_cancelled(body))).await;
    if let Some(token) = token.map(|token| gate.signer.sign(&token)) {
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

enum Authorization<'a> {
    Basic(&'a str),
    Bearer(&'a str),
}

fn authorization(headers: &HeaderMap) -> Result<Option<Authorization<'_>>, Status> {
    let Some(header) = headers.get(AUTHORIZATION) else { return Ok(None) };
    match header.to_str().ok().and_then(|text| text.split_once(' ')) {
        Some((scheme, text)) if scheme.eq_ignore_ascii_case("basic") => Ok(Some(Authorization::Basic(text.trim()))),
        Some((scheme, text)) if scheme.eq_ignore_ascii_case("bearer") => Ok(Some(Authorization::Bearer(text.trim()))),
        _ => Err(Status::unauthenticated("the authorization header must be `Basic CREDENTIALS` or `Bearer TOKEN`")),
    }
}

fn cookie(headers: &HeaderMap) -> Option<&str> {
    let pairs =
        headers.get_all(COOKIE).iter().filter_map(|header| header.to_str().ok()).flat_map(|text| text.split(';'));
    let (_, value) = pairs.filter_map(|pair| pair.trim().split_once('=')).find(|(name, _)| *name == COOKIE_NAME)?;
    Some(value.trim_matches('"'))
}

#[cfg(test)]
mod tests {
    use calve_store::SqliteStore;
    use tonic::Code;
    use tonic::codec::Codec;

    use super::*;

    const HOUR: i64 = 3600;

    async fn open(password: Option<&str>) -> (Arc<Gate>, Arc<dyn Store>, tempfile::TempDir) {
        let folder = tempfile::tempdir().unwrap();
        let store: Arc<dyn Store> = Arc::new(SqliteStore::open(folder.path().join("store")).await.unwrap());
        (Gate::open(store.clone(), password).await.unwrap(), store, folder)
    }

    fn bearer(gate: &Gate, token: &SessionToken) -> HeaderMap {
        HeaderMap::from_iter([(AUTHORIZATION, format!("Bearer {}", gate.signer.sign(token)).try_into().unwrap())])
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
        let token = session::issue(ADMIN.into(), "id".into());
        let mut headers = bearer(&gate, &aged(&token, 25 * HOUR));
        assert!(refusal(&gate, &headers).await.contains("expired"));
        headers.insert(COOKIE, format!("a=b; {COOKIE_NAME}={}", gate.signer.sign(&token)).try_into().unwrap());
        assert!(gate.admit(&headers).await.is_ok());
    }

    #[tokio::test]
    async fn a_token_holds_only_with_the_password_that_it_was_issued_under() {
        let (gate, store, _folder) = open(Some("secret")).await;
        let headers = bearer(&gate, &session::issue(ADMIN.into(), "id".into()));
        assert!(Gate::open(store.clone(), Some("secret")).await.unwrap().admit(&headers).await.is_ok());
        assert!(refusal(&Gate::open(store, Some("changed")).await.unwrap(), &headers).await.contains("password"));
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
