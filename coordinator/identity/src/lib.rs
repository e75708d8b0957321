//! Finds out who is calling, for every front door alike.
//!
//! Whatever the credentials, the user's record is read for each call. So a token works on every coordinator, and stops
//! working on all of them once it is revoked, or its user is dropped, disabled or given another password.

mod header;
mod oidc;
mod passwords;
mod signer;

use std::sync::Arc;
use std::time::Duration;

use calve_catalog::{ADMIN, Catalog, ErrorKind, Principal, User, access_token_user};
use calve_proto::store::SessionToken;
pub use header::Credentials;
pub use oidc::Oidc;
pub use signer::names_session;

use self::oidc::Issuer;
use self::passwords::Passwords;
use self::signer::Signer;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Refused(String),
    #[error("there were too many failed sign-ins as this user; wait a moment, or use a token")]
    Throttled,
    #[error("the keys of the OIDC issuer cannot be had: {0}")]
    Issuer(String),
    #[error(transparent)]
    Catalog(#[from] calve_catalog::Error),
}

fn refuse<T>(reason: &str) -> Result<T> {
    Err(Error::Refused(reason.to_owned()))
}

#[derive(Default)]
pub struct Options {
    /// Signs `admin` in, beside any password that SQL has given that user.
    pub admin_password: Option<String>,
    pub oidc: Option<Oidc>,
    /// Whether callers are `admin` for as long as there is no password, no issuer and no user.
    pub may_be_open: bool,
}

pub struct Authenticator {
    catalog: Arc<Catalog>,
    signer: Signer,
    passwords: Passwords,
    issuer: Option<Issuer>,
    may_be_open: bool,
}

#[derive(Debug, Clone)]
pub struct Identity {
    pub principal: Principal,
    /// What a token for the caller says, which ends no later than the credentials that it is made from.
    pub token: SessionToken,
}

impl Authenticator {
    pub async fn open(catalog: Arc<Catalog>, options: Options) -> Result<Arc<Self>> {
        let Options { admin_password, oidc, may_be_open } = options;
        Ok(Arc::new(Self {
            may_be_open: may_be_open && admin_password.is_none() && oidc.is_none(),
            signer: Signer::open(&**catalog.store(), admin_password.as_deref()).await?,
            passwords: Passwords::new(admin_password.as_deref()),
            issuer: oidc.map(Issuer::new).transpose()?,
            catalog,
        }))
    }

    pub async fn is_open(&self) -> Result<bool> {
        Ok(self.may_be_open && !self.catalog.has_users().await?)
    }

    pub async fn authenticate(&self, credentials: Option<&Credentials>) -> Result<Identity> {
        match credentials {
            Some(Credentials::Bearer(text)) => self.bearer(text).await,
            _ if self.is_open().await? => Ok(self.anyone()),
            Some(Credentials::Password { user, password }) => self.password(user, password).await,
            None => refuse("this server needs a user name and password, or a token"),
        }
    }

    /// The caller of an open server.
    pub fn anyone(&self) -> Identity {
        let token = SessionToken { user: ADMIN.to_owned(), issued_at: self.now(), ..SessionToken::default() };
        Identity { principal: Principal::admin(), token }
    }

    /// Seconds since 1970.
    pub fn now(&self) -> i64 {
        self.catalog.now_ms() / 1000
    }

    pub fn age(&self, token: &SessionToken) -> Duration {
        Duration::from_secs(self.now().saturating_sub(token.issued_at).try_into().unwrap_or(0))
    }

    pub fn sign(&self, token: &SessionToken) -> String {
        self.signer.sign(token)
    }

    /// Checks only the signature.
    pub fn read(&self, text: &str) -> Result<SessionToken> {
        self.signer.verify(text)
    }

    async fn enabled_user(&self, name: &str) -> Result<Option<User>> {
        Ok(self.catalog.user(name).await?.filter(|user| !user.disabled))
    }

    fn identity(&self, user: &User) -> Identity {
        let token = SessionToken { user: user.name.clone(), stamp: self.signer.stamp(user), ..self.anyone().token };
        Identity { principal: Principal::named(&user.name), token }
    }

    /// An access token may stand in for the password, for clients that know nothing else.
    async fn password(&self, name: &str, password: &str) -> Result<Identity> {
        if access_token_user(password).is_some_and(|user| user == name.to_lowercase()) {
            return self.bearer(password).await;
        }
        let user = self.enabled_user(name).await?;
        match (self.passwords.check(name, user.as_ref(), password).await?, user) {
            (true, Some(user)) => Ok(self.identity(&user)),
            (_, user) => {
                let refusal = Error::Refused("wrong user name or password".to_owned());
                // What is typed in place of a name is often a password, so only real users are recorded.
                if let Some(user) = user {
                    let recording = self.catalog.start_recording(&mut Principal::named(&user.name), "sign-in", "");
                    recording.fail(ErrorKind::Denied, &refusal);
                }
                Err(refusal)
            }
        }
    }

    async fn bearer(&self, text: &str) -> Result<Identity> {
        if let Some(name) = access_token_user(text) {
            let user = self.enabled_user(&name).await?.unwrap_or_default();
            return self.with_access_token(self.identity(&user), &user, blake3::hash(text.as_bytes()).as_bytes());
        }
        if let Some(issuer) = self.issuer.as_ref().filter(|_| text.contains('.')) {
            let (name, expires_at) = issuer.verify(text).await?;
            let Some(user) = self.enabled_user(&name).await? else {
                return refuse("the token is valid, but names no user of this warehouse; see CREATE USER");
            };
            let Identity { principal, token } = self.identity(&user);
            let until = Some(expires_at);
            return Ok(Identity {
                principal: principal.with_access_token(None),
                token: SessionToken { expires_at: until, renewable_until: until, ..token },
            });
        }
        let token = self.signer.verify(text)?;
        let user = self.enabled_user(&token.user).await?.filter(|user| self.signer.stamp(user) == token.stamp);
        let Some(user) = user else {
            return refuse("the token's user is gone, or the password changed; sign in again");
        };
        if token.expires_at.is_some_and(|end| end <= self.now()) {
            return refuse("the token has expired; sign in again");
        }
        let identity = Identity { principal: Principal::named(&user.name), token };
        match identity.token.access_token.clone() {
            Some(digest) => self.with_access_token(identity, &user, &digest),
            None if identity.token.expires_at.is_some() => {
                Ok(Identity { principal: identity.principal.with_access_token(None), ..identity })
            }
            None => Ok(identity),
        }
    }

    fn with_access_token(&self, identity: Identity, user: &User, digest: &[u8]) -> Result<Identity> {
        let found = user.tokens.iter().find(|it| it.digest == digest && it.expires_ms > self.catalog.now_ms());
        let Some(found) = found else { return refuse("the access token is wrong, has expired or was revoked") };
        let renewable_until = Some(found.expires_ms / 1000 + 1);
        Ok(Identity {
            principal: identity.principal.with_access_token(found.role.clone()),
            token: SessionToken { access_token: Some(digest.to_vec()), renewable_until, ..identity.token },
        })
    }
}
