//! The token endpoint: client credentials, and the exchange with which Java's client renews a token.

use std::collections::HashMap;

use axum::body::to_bytes;
use axum::extract::Request;
use axum::response::Response;
use calve_identity::Credentials;
use calve_proto::store::SessionToken;
use http::header::CACHE_CONTROL;
use http::{HeaderValue, StatusCode};
use serde_json::{Value, json};

use crate::reply::json_response;
use crate::{Error, Rest};

const LIFETIME_SECONDS: i64 = 3600;
const MOST_BODY_BYTES: usize = 64 << 10;
const EXCHANGE: &str = "urn:ietf:params:oauth:grant-type:token-exchange";

/// The status, and OAuth's own `error` with its description.
type Refusal = (StatusCode, &'static str, String);

pub(crate) async fn token(rest: &Rest, request: Request) -> Response {
    let (status, body) = match issue(rest, request).await {
        Ok(body) => (StatusCode::OK, body),
        Err((status, error, description)) => (status, json!({"error": error, "error_description": description})),
    };
    let mut response = json_response(status, body.to_string());
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

async fn issue(rest: &Rest, request: Request) -> Result<Value, Refusal> {
    let invalid = |reason: &str| (StatusCode::BAD_REQUEST, "invalid_request", reason.to_owned());
    let refused = |error: calve_identity::Error| {
        let Error { status, message, .. } = error.into();
        (status, "invalid_client", message)
    };
    let (parts, body) = request.into_parts();
    let body = to_bytes(body, MOST_BODY_BYTES).await.map_err(|_| invalid("the body has more than 64 KiB"))?;
    let mut form: HashMap<String, String> = url::form_urlencoded::parse(&body).into_owned().collect();
    let credentials =
        match (form.remove("grant_type").as_deref(), form.remove("client_secret"), form.remove("client_id")) {
            (Some("client_credentials"), Some(password), Some(user)) if !user.is_empty() => {
                Some(Credentials::Password { user, password })
            }
            (Some("client_credentials"), Some(token), _) => Some(Credentials::Bearer(token)),
            (Some("client_credentials"), None, _) => Credentials::of(&parts.headers).map_err(refused)?,
            (Some(EXCHANGE), ..) => Some(Credentials::Bearer(
                form.remove("subject_token").ok_or_else(|| invalid("subject_token is missing"))?,
            )),
            (Some(_), ..) => {
                let reason = "the grants are client_credentials and token exchange".to_owned();
                return Err((StatusCode::BAD_REQUEST, "unsupported_grant_type", reason));
            }
            (None, ..) => return Err(invalid("grant_type is missing from the form")),
        };
    let (authenticator, now) = (&rest.authenticator, rest.authenticator.now());
    let token = match authenticator.is_open().await.map_err(refused)? {
        // What anyone could have had must not outlast the first user for long.
        true => SessionToken { renewable_until: Some(now + LIFETIME_SECONDS), ..authenticator.anyone().token },
        false => authenticator.authenticate(credentials.as_ref()).await.map_err(refused)?.token,
    };
    if !token.session_id.is_empty() {
        return Err((StatusCode::UNAUTHORIZED, "invalid_client", "a session's token cannot be exchanged".to_owned()));
    }
    let expires_at = (now + LIFETIME_SECONDS).min(token.renewable_until.unwrap_or(i64::MAX));
    Ok(json!({
        "access_token": authenticator.sign(&SessionToken { issued_at: now, expires_at: Some(expires_at), ..token }),
        "token_type": "bearer",
        "expires_in": expires_at - now,
        "issued_token_type": "urn:ietf:params:oauth:token-type:access_token",
    }))
}
