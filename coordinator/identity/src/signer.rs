//! Bearer tokens, signed with a key that every coordinator can derive.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use calve_catalog::{ADMIN, User, access_token_user};
use calve_proto::store::SessionToken;
use calve_store::{RecordType, SESSION_SECRET, Store, shared_secret};
use prost::Message;

use crate::{Error, Result};

const VERSION: u32 = 2;
const KEY_RECORD: RecordType<Vec<u8>> = RecordType::new("session-key", 1);

pub(crate) struct Signer {
    key: [u8; blake3::KEY_LEN],
}

impl Signer {
    /// The stored secret keeps a token's holder from guessing the password offline. The password is mixed in so that
    /// changing it revokes every token.
    pub(crate) async fn open(store: &dyn Store, password: Option<&str>) -> Result<Self> {
        let secret = shared_secret(store, &KEY_RECORD, SESSION_SECRET).await.map_err(calve_catalog::Error::from)?;
        let material = [&secret, password.unwrap_or_default().as_bytes()].concat();
        Ok(Self { key: blake3::derive_key("calve session tokens, version 1", &material) })
    }

    /// Changes with the user's id and password. It is empty for an `admin` that SQL has given no password.
    pub(crate) fn stamp(&self, user: &User) -> Vec<u8> {
        match user.password_hash.as_deref() {
            None if user.id == ADMIN => Vec::new(),
            hash => {
                let material = format!("{}\0{}", user.id, hash.unwrap_or_default());
                blake3::derive_key("calve user stamps, version 1", material.as_bytes())[..16].to_vec()
            }
        }
    }

    /// A token that says no more than one of version 1 could is such a one, so that an older coordinator takes it.
    pub(crate) fn sign(&self, token: &SessionToken) -> String {
        let is_plain = token.stamp.is_empty() && token.expires_at.is_none() && token.access_token.is_none();
        let body = SessionToken { version: if is_plain { 1 } else { VERSION }, ..token.clone() }.encode_to_vec();
        BASE64_URL_SAFE_NO_PAD.encode([blake3::keyed_hash(&self.key, &body).as_bytes(), &body[..]].concat())
    }

    pub(crate) fn verify(&self, text: &str) -> Result<SessionToken> {
        let refused =
            || Error::Refused("the token is not from this warehouse, or the password changed; connect again".into());
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).map_err(|_| refused())?;
        let (signature, body) = bytes.split_first_chunk::<{ blake3::OUT_LEN }>().ok_or_else(refused)?;
        // Hashes compare in constant time.
        if blake3::keyed_hash(&self.key, body) != *signature {
            return Err(refused());
        }
        match SessionToken::decode(body).map_err(|_| refused())? {
            token if token.version <= VERSION => Ok(token),
            token => Err(Error::Refused(format!("the token has version {}; upgrade this coordinator", token.version))),
        }
    }
}

/// Whether a client that presents this token continues a session, rather than opens one. The signature is not checked.
pub fn names_session(text: &str) -> bool {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).unwrap_or_default();
    let token = bytes.get(blake3::OUT_LEN..).and_then(|body| SessionToken::decode(body).ok());
    access_token_user(text).is_none() && token.is_some_and(|token| !token.session_id.is_empty())
}
