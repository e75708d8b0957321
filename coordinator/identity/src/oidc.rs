//! JSON web tokens from an OpenID Connect issuer, whose keys are found through its discovery document.

use std::time::Duration;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk};
use jsonwebtoken::{DecodingKey, Validation};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::{Error, Result, refuse};

const TIMEOUT: Duration = Duration::from_secs(10);
/// A key that the issuer has withdrawn is trusted for this long.
const KEYS_LIFETIME: Duration = Duration::from_mins(10);
/// Tokens with unknown keys make this process ask the issuer no more often.
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone)]
pub struct Oidc {
    pub issuer: String,
    pub audience: String,
    /// The claim that holds the name of a user.
    pub user_claim: String,
}

pub(crate) struct Issuer {
    settings: Oidc,
    client: reqwest::Client,
    /// What the last request for the keys gave, and when.
    keys: Mutex<Option<(Instant, Result<Vec<Jwk>>)>>,
}

#[derive(Deserialize)]
struct Discovery {
    jwks_uri: String,
}

#[derive(Deserialize)]
struct Keys {
    keys: Vec<Value>,
}

fn unreachable(error: reqwest::Error) -> Error {
    tracing::warn!(?error, "cannot ask the OIDC issuer");
    Error::Issuer(error.without_url().to_string())
}

impl Issuer {
    pub(crate) fn new(settings: Oidc) -> Result<Self> {
        let client = reqwest::Client::builder().timeout(TIMEOUT).build().map_err(unreachable)?;
        Ok(Self { settings, client, keys: Mutex::default() })
    }

    /// The user that a token names, and when it expires.
    pub(crate) async fn verify(&self, token: &str) -> Result<(String, i64)> {
        let invalid = |error: jsonwebtoken::errors::Error| {
            let reason = match error.kind() {
                ErrorKind::ExpiredSignature => "has expired",
                ErrorKind::ImmatureSignature => "is not valid yet",
                ErrorKind::InvalidAudience => "is for another audience",
                ErrorKind::InvalidIssuer => "is from another issuer",
                ErrorKind::MissingRequiredClaim(_) => "lacks iss, aud or exp",
                _ => "is malformed, or its signature is wrong",
            };
            Error::Refused(format!("the JSON web token {reason}"))
        };
        let header = jsonwebtoken::decode_header(token).map_err(invalid)?;
        // The library refuses an algorithm of another family than the key's.
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&self.settings.issuer]);
        validation.set_audience(&[&self.settings.audience]);
        validation.set_required_spec_claims(&["iss", "aud", "exp"]);
        (validation.validate_nbf, validation.leeway) = (true, 5);
        let key = DecodingKey::from_jwk(&self.key(header.kid.as_ref()).await?).map_err(invalid)?;
        let claims = jsonwebtoken::decode::<Value>(token, &key, &validation).map_err(invalid)?.claims;
        let name = &self.settings.user_claim;
        match claims[name].as_str().zip(claims["exp"].as_f64()) {
            _ if name == "email" && claims["email_verified"] == false => refuse("the token's email is not verified"),
            Some((user, expires_at)) => Ok((user.to_owned(), expires_at as i64)),
            None => refuse(&format!("the JSON web token has no claim {name}")),
        }
    }

    async fn key(&self, id: Option<&String>) -> Result<Jwk> {
        let find = |keys: &[Jwk]| keys.iter().find(|key| id.is_none() || key.common.key_id.as_ref() == id).cloned();
        let is_fresh = |(asked, keys): &(Instant, Result<Vec<Jwk>>)| {
            let has_it = keys.as_deref().is_ok_and(|keys| find(keys).is_some());
            asked.elapsed() < if has_it { KEYS_LIFETIME } else { SHORTEST_PAUSE }
        };
        let mut known = self.keys.lock().await;
        let (_, keys) = match &mut *known {
            Some(known) if is_fresh(known) => known,
            stale => {
                let keys = self.fetch().await;
                stale.insert((Instant::now(), keys))
            }
        };
        find(&keys.clone()?).map_or_else(|| refuse("the JSON web token is signed with a key that its issuer lacks"), Ok)
    }

    /// Keys of unknown kinds are passed over, and so are shared ones, with which anyone who can fetch them could sign.
    async fn fetch(&self) -> Result<Vec<Jwk>> {
        let issuer = self.settings.issuer.trim_end_matches('/');
        let Discovery { jwks_uri } = self.get(&format!("{issuer}/.well-known/openid-configuration")).await?;
        let keys = self.get::<Keys>(&jwks_uri).await?.keys.into_iter().filter_map(|key| Jwk::deserialize(key).ok());
        Ok(keys.filter(|key| !matches!(key.algorithm, AlgorithmParameters::OctetKey(_))).collect())
    }

    async fn get<T: DeserializeOwned>(&self, url: &str) -> Result<T> {
        async { self.client.get(url).send().await?.error_for_status()?.json().await }.await.map_err(unreachable)
    }
}
