//! Users, with their passwords and access tokens. Only hashes of those are kept.

use std::fmt;
use std::time::Duration;

use argon2::password_hash::SaltString;
use argon2::{Argon2, PasswordHash, PasswordHasher, PasswordVerifier};
use calve_proto::store as pb;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use uuid::Uuid;

use super::roles::{ACCOUNT_ADMIN, Hierarchy};
use super::{ADMIN, AccessError, Principal, Privileges, invalid, is_same_name};
use crate::objects::checked_comment;
use crate::records::{Edit, Reader, USER, USERS, user_key};
use crate::{Catalog, CreateMode, Ident, Result, View};

const MOST_PASSWORD_BYTES: usize = 1024;
const MOST_TOKENS: usize = 100;
const MOST_BYTES: usize = 256 << 10;
const LONGEST_TOKEN: Duration = Duration::from_hours(365 * 24);
/// Secret scanners go by such a prefix.
const TOKEN_PREFIX: &str = "calve_pat_";

/// Each hash takes 19 MiB, and a core for a moment.
static HASHING: Semaphore = Semaphore::const_new(2);

#[derive(Clone)]
pub struct Password(pub String);

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password")
    }
}

/// What is not mentioned stays as it is, and `Some(None)` is unset.
#[derive(Debug, Clone, Default)]
pub struct UserSettings {
    pub password: Option<Option<Password>>,
    pub default_role: Option<Option<String>>,
    pub comment: Option<Option<String>>,
    pub disabled: Option<bool>,
}

#[derive(Debug, Clone)]
pub struct NewToken {
    pub name: Ident,
    pub lifetime: Duration,
    pub role: Option<Ident>,
    pub comment: Option<String>,
}

async fn hash(Password(password): Password) -> Result<String> {
    if !(1..=MOST_PASSWORD_BYTES).contains(&password.len()) {
        return invalid(format!("a password has 1 to {MOST_PASSWORD_BYTES} bytes"));
    }
    let hash = move || {
        let salt = SaltString::encode_b64(&rand::random::<[u8; 16]>())?;
        Argon2::default().hash_password(password.as_bytes(), &salt).map(|hash| hash.to_string())
    };
    in_turn(hash).await?.or_else(invalid)
}

/// The turn ends with the work, and not with a caller who hangs up.
async fn in_turn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let turn = HASHING.acquire().await;
    Ok(spawn_blocking(move || (work(), turn).0).await?)
}

/// Without a hash it takes as long, so that the time does not tell who has a password.
pub async fn verify_password(password: Password, stored: Option<String>) -> Result<bool> {
    let Some(stored) = stored else {
        drop(hash(password).await);
        return Ok(false);
    };
    let verify = move || Argon2::default().verify_password(password.0.as_bytes(), &PasswordHash::new(&stored)?);
    Ok(in_turn(verify).await?.is_ok())
}

/// The user that a text claims to be an access token of, if it looks like one.
pub fn access_token_user(secret: &str) -> Option<String> {
    String::from_utf8(hex::decode(secret.strip_prefix(TOKEN_PREFIX)?.split_once('_')?.1).ok()?).ok()
}

fn admin() -> pb::User {
    pb::User { id: ADMIN.into(), name: ADMIN.into(), role_ids: vec![ACCOUNT_ADMIN.into()], ..Default::default() }
}

pub(super) async fn read(reader: &Reader, name: &str) -> Result<Option<pb::User>> {
    Ok(reader.get(&USER, &user_key(name)).await?.or_else(|| is_same_name(name, ADMIN).then(admin)))
}

pub(super) async fn existing(reader: &Reader, name: &str) -> Result<pb::User> {
    Ok(read(reader, name).await?.ok_or_else(|| AccessError::NotFound(format!("user {}", Ident::exact(name))))?)
}

pub(super) async fn all(reader: &Reader) -> Result<Vec<pb::User>> {
    let mut users = reader.list(USERS, None).await?.iter().map(|it| USER.decode(it)).collect::<Result<Vec<_>, _>>()?;
    if users.iter().all(|user| user.id != ADMIN) {
        users.insert(0, admin());
    }
    Ok(users)
}

pub(super) fn save(edit: &mut Edit, user: &pb::User) -> Result<()> {
    if prost::Message::encoded_len(user) > MOST_BYTES {
        return invalid(format!("a user may have {MOST_BYTES} bytes of roles, tokens and comments"));
    }
    edit.put(&USER, user_key(&user.name), user);
    Ok(())
}

impl UserSettings {
    /// The change to a record, once the password is hashed.
    async fn prepare(&self) -> Result<impl Fn(&mut pb::User) -> Result<()>> {
        let password_hash = match self.password.clone() {
            Some(Some(password)) => Some(Some(hash(password).await?)),
            unset => unset.map(|_| None),
        };
        Ok(move |user: &mut pb::User| {
            if user.id == ADMIN && self.disabled == Some(true) {
                return invalid("admin cannot be disabled");
            }
            user.password_hash = password_hash.clone().unwrap_or(user.password_hash.take());
            user.default_role = self.default_role.clone().unwrap_or(user.default_role.take());
            user.comment = checked_comment(self.comment.clone().unwrap_or(user.comment.take()))?;
            user.disabled = self.disabled.unwrap_or(user.disabled);
            Ok(())
        })
    }
}

impl Catalog {
    /// For the front doors, which have to find out who is calling.
    pub async fn user(&self, name: &str) -> Result<Option<pb::User>> {
        Ok(self.newest(&USER, &user_key(name)).await?.or_else(|| is_same_name(name, ADMIN).then(admin)))
    }

    /// Whether anyone has been given a way to sign in, so that callers must.
    pub async fn has_users(&self) -> Result<bool> {
        let users = self.store().list(USERS, None, 2, None).await?.entries;
        let users = users.iter().map(|entry| USER.decode(entry)).collect::<Result<Vec<_>, _>>()?;
        Ok(users.iter().any(|user| user.id != ADMIN || user.password_hash.is_some()))
    }

    /// Says whether it changed anything, as do the others here.
    pub async fn create_user(
        &self,
        principal: &Principal,
        name: &Ident,
        mode: CreateMode,
        settings: &UserSettings,
    ) -> Result<bool> {
        name.check_length()?;
        if name.value.contains(|c: char| c == ':' || c.is_control()) {
            return invalid("a user's name cannot have a colon, which ends it in credentials, or a control character");
        }
        self.authorize(principal, Privileges::ADMIN).await?;
        let apply = &settings.prepare().await?;
        self.administer(principal, |mut edit| async move {
            match (read(&edit.before, &name.value).await?, mode) {
                (Some(_), CreateMode::IfNotExists) => return Ok((edit, false)),
                (Some(user), _) if mode == CreateMode::Create || user.id == ADMIN => {
                    return Err(AccessError::AlreadyExists(format!("user {name}")).into());
                }
                _ => {}
            }
            let id = Uuid::new_v4().simple().to_string();
            let mut user = pb::User { id, name: name.stored(), created_ms: self.now_ms(), ..Default::default() };
            apply(&mut user)?;
            save(&mut edit, &user).map(|()| (edit, true))
        })
        .await
    }

    pub async fn drop_user(&self, principal: &Principal, name: &Ident) -> Result<()> {
        self.administer(principal, |mut edit| async move {
            if existing(&edit.before, &name.value).await?.id == ADMIN {
                return invalid("admin cannot be dropped");
            }
            edit.delete(user_key(&name.value));
            Ok((edit, ()))
        })
        .await
    }

    /// Users may change their own password and default role.
    pub async fn alter_user(&self, principal: &Principal, name: &Ident, settings: &UserSettings) -> Result<()> {
        if settings.disabled.is_some() || settings.comment.is_some() {
            self.authorize(principal, Privileges::ADMIN).await?;
        }
        self.authorize_for_user(principal, name).await?;
        self.change_user(principal, name, settings.prepare().await?).await
    }

    /// Gives the secret, which cannot be had again.
    pub async fn add_access_token(&self, principal: &Principal, user: &Ident, token: &NewToken) -> Result<String> {
        self.authorize_for_user(principal, user).await?;
        token.name.check_length()?;
        if token.lifetime.is_zero() || token.lifetime > LONGEST_TOKEN {
            return invalid("an access token lasts from a second to 365 days");
        }
        let roles = Hierarchy::read(&Reader::newest(self.store()).await?).await?;
        let secret = [&rand::random::<[u8; 32]>()[..], user.value.to_lowercase().as_bytes()].map(hex::encode).join("_");
        let (secret, created_ms) = (TOKEN_PREFIX.to_owned() + &secret, self.now_ms());
        let record = pb::AccessToken {
            name: token.name.stored(),
            digest: blake3::hash(secret.as_bytes()).as_bytes().into(),
            created_ms,
            expires_ms: created_ms.saturating_add(token.lifetime.as_millis() as i64),
            role: token.role.as_ref().map(|name| roles.existing(name).map(|role| role.name.clone())).transpose()?,
            comment: checked_comment(token.comment.clone())?,
        };
        let add = |user: &mut pb::User| {
            let held = roles.closure(&user.role_ids);
            if let Some(role) = record.role.as_ref().and_then(|name| roles.named(name))
                && !held.contains(&role.id)
                && !held.contains(ACCOUNT_ADMIN)
            {
                return invalid(format!("user {} does not have the role {}", user.name, role.name));
            }
            user.tokens.retain(|token| token.expires_ms > created_ms);
            if user.tokens.iter().any(|other| is_same_name(&other.name, &record.name)) {
                return Err(AccessError::AlreadyExists(format!("access token {}", token.name)).into());
            } else if user.tokens.len() >= MOST_TOKENS {
                return invalid(format!("a user has at most {MOST_TOKENS} access tokens"));
            }
            user.tokens.push(record.clone());
            Ok(())
        };
        self.change_user(principal, user, add).await.map(|()| secret)
    }

    pub async fn remove_access_token(&self, principal: &Principal, user: &Ident, name: &Ident) -> Result<()> {
        self.authorize_for_user(principal, user).await?;
        let remove = |user: &mut pb::User| {
            let found = user.tokens.iter().position(|token| is_same_name(&token.name, &name.value));
            user.tokens.remove(found.ok_or_else(|| AccessError::NotFound(format!("access token {name}")))?);
            Ok(())
        };
        self.change_user(principal, user, remove).await
    }

    /// Whoever holds only a token must not make himself credentials that outlast it.
    async fn authorize_for_user(&self, principal: &Principal, user: &Ident) -> Result<()> {
        match (is_same_name(principal.name(), &user.value), &principal.token) {
            (true, None) => Ok(()),
            (true, Some(_)) => {
                Err(AccessError::Refused("a token cannot change its own user; sign in with the password".into()).into())
            }
            (false, _) => self.authorize(principal, Privileges::ADMIN).await,
        }
    }

    async fn change_user(
        &self,
        principal: &Principal,
        name: &Ident,
        change: impl Fn(&mut pb::User) -> Result<()>,
    ) -> Result<()> {
        let change = &change;
        let edit = |mut edit: Edit| async move {
            let mut user = existing(&edit.before, &name.value).await?;
            change(&mut user)?;
            save(&mut edit, &user).map(|()| (edit, ()))
        };
        self.edit(&principal.at_once(), edit).await
    }
}

impl View {
    /// The caller, or for a monitor of the account all.
    pub async fn users(&self) -> Result<Vec<pb::User>> {
        let guard = self.guard();
        match self.monitors_account().await? {
            true => all(&guard.reader).await,
            false => Ok(vec![existing(&guard.reader, &guard.rights.holder.name).await?]),
        }
    }

    pub async fn user(&self, name: &Ident) -> Result<pb::User> {
        if !is_same_name(&self.guard().rights.holder.name, &name.value) {
            self.authorize(Privileges::MONITOR).await?;
        }
        existing(&self.guard().reader, &name.value).await
    }
}
