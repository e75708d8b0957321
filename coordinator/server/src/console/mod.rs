//! The console: its page, and the calls that the page makes. They are the page's own, and change with it.

mod loads;
mod statements;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use calve_identity::Authenticator;
use calve_sql::{Engine, Session};
use calve_tasks::Jobs;
use http::header::{AUTHORIZATION, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, StatusCode};
use serde::{Deserialize, Serialize};
use tonic::{Code, Status};

use crate::session::{Caller, Gate};
use crate::status::{OrStatus, invalid};

/// A page of another site cannot send it without asking first, and is never allowed to.
const PROOF: &str = "x-calve-console";
/// The editor sets its styles from its script.
const POLICY: &str = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; base-uri 'none'; \
    form-action 'none'; frame-ancestors 'none'";
const MOST_SCRIPT_BYTES: usize = 32 << 20;

macro_rules! file {
    ($path:literal, $kind:literal) => {
        get(async || {
            let headers = [
                (CONTENT_TYPE, concat!($kind, "; charset=utf-8")),
                (CONTENT_SECURITY_POLICY, POLICY),
                (X_CONTENT_TYPE_OPTIONS, "nosniff"),
                (CACHE_CONTROL, "no-cache"),
            ];
            (headers, include_str!(concat!("../../../../console/", $path)))
        })
    };
}

pub(crate) struct Console {
    pub(crate) engine: Arc<Engine>,
    pub(crate) jobs: Arc<Jobs>,
    pub(crate) authenticator: Arc<Authenticator>,
    pub(crate) grpc_port: u16,
}

impl Console {
    pub(crate) fn routes(self) -> Router {
        let gate = Gate::new(self.engine.catalog().store().clone(), self.authenticator.clone());
        Router::new()
            .route("/console/session", post(welcome))
            .route("/console/close", post(close))
            .route("/console/split", post(statements::split))
            .route("/console/sql", post(statements::run))
            .route("/console/running", post(statements::running))
            .route("/console/preview", post(loads::preview))
            .route("/console/load", post(loads::load))
            .route("/console/job", post(loads::job))
            .route("/console/jobs", post(loads::jobs))
            .route_layer(middleware::from_fn_with_state(gate, admit))
            .layer(DefaultBodyLimit::max(MOST_SCRIPT_BYTES))
            .route("/", file!("index.html", "text/html"))
            .route("/console/app.js", file!("dist/app.js", "text/javascript"))
            .route("/console/app.css", file!("dist/app.css", "text/css"))
            .route("/console/licenses.txt", file!("dist/licenses.txt", "text/plain"))
            .with_state(Arc::new(self))
    }
}

/// A call that is refused, with the message as its body.
struct Refusal(Status);

type Reply<T> = Result<Json<T>, Refusal>;

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let code = match self.0.code() {
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Code::Internal | Code::Unknown | Code::DataLoss => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        (code, self.0.message().to_owned()).into_response()
    }
}

async fn admit(State(gate): State<Arc<Gate>>, mut request: Request, next: Next) -> Result<Response, Refusal> {
    if !request.headers().contains_key(PROOF) {
        return Err(invalid("this route is for the console's page; programs use Flight SQL").into());
    }
    let (caller, token) = gate.admit(request.headers()).await?;
    request.extensions_mut().insert(caller);
    let mut response = next.run(request).await;
    let renewed = token.and_then(|token| HeaderValue::try_from(format!("Bearer {}", gate.sign(&token))).ok());
    response.headers_mut().extend(renewed.map(|value| (AUTHORIZATION, value)));
    Ok(response)
}

/// Where a session stands.
#[derive(Serialize, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
struct Standing {
    database: String,
    schema: String,
    branch: String,
    in_transaction: bool,
}

impl From<&Session> for Standing {
    fn from(session: &Session) -> Self {
        Self {
            database: session.database.clone(),
            schema: session.schema.clone(),
            branch: session.wanted_branch().to_owned(),
            in_transaction: session.principal.in_transaction(),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Welcome {
    user: String,
    version: &'static str,
    is_open: bool,
    grpc_port: u16,
    keywords: Vec<&'static str>,
    #[serde(flatten)]
    standing: Standing,
}

async fn welcome(State(console): State<Arc<Console>>, Extension(caller): Extension<Caller>) -> Reply<Welcome> {
    Ok(Json(Welcome {
        user: caller.session.principal.name().to_owned(),
        version: env!("CARGO_PKG_VERSION"),
        is_open: console.authenticator.is_open().await.or_status()?,
        grpc_port: console.grpc_port,
        keywords: calve_sql::keywords().collect(),
        standing: Standing::from(&caller.session),
    }))
}

async fn close(State(console): State<Arc<Console>>, Extension(caller): Extension<Caller>) -> Reply<()> {
    Ok(Json(caller.end(&console.engine).await?))
}
