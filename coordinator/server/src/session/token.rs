//! Bearer tokens: a user and a session id, signed with a key that every coordinator can derive.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use calve_proto::store::{SessionKeyRecord, SessionToken};
use calve_store::{Compare, Op, RecordType, Store, Txn};
use prost::Message;
use tonic::Status;

const VERSION: u32 = 1;
const KEY: &str = "sessions/key";
const KEY_RECORD: RecordType<SessionKeyRecord> = RecordType::new("session-key", 1);

pub(crate) struct Signer {
    key: [u8; blake3::KEY_LEN],
}

impl Signer {
    /// The stored secret keeps a token's holder from guessing the password offline. The password is mixed in so that
    /// changing it revokes every token.
    pub(crate) async fn open(store: &dyn Store, password: Option<&str>) -> Result<Self, calve_store::Error> {
        let secret = loop {
            if let Some(entry) = store.get(KEY, None).await? {
                break KEY_RECORD.decode(&entry)?.secret;
            }
            let record = KEY_RECORD.encode(&SessionKeyRecord { secret: rand::random::<[u8; 32]>().into() });
            // Whichever coordinator wins, the next read finds its secret.
            let _ = store.commit(Txn::new([Compare::Absent(KEY.into())], [Op::put(KEY, record)])).await?;
        };
        let material = [&secret, password.unwrap_or_default().as_bytes()].concat();
        Ok(Self { key: blake3::derive_key("calve session tokens, version 1", &material) })
    }

    pub(crate) fn sign(&self, token: &SessionToken) -> String {
        let body = token.encode_to_vec();
        BASE64_URL_SAFE_NO_PAD.encode([blake3::keyed_hash(&self.key, &body).as_bytes(), &body[..]].concat())
    }

    pub(crate) fn verify(&self, text: &str) -> Result<SessionToken, Status> {
        let refused =
            || Status::unauthenticated("the token is not from this warehouse, or the password changed; connect again");
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).map_err(|_| refused())?;
        let (signature, body) = bytes.split_first_chunk::<{ blake3::OUT_LEN }>().ok_or_else(refused)?;
        // Hashes compare in constant time.
        if blake3::keyed_hash(&self.key, body) != *signature {
            return Err(refused());
        }
        let token = SessionToken::decode(body).map_err(|_| refused())?;
        if token.version > VERSION {
            let found = token.version;
            return Err(Status::unauthenticated(format!("the token has version {found}; upgrade this coordinator")));
        }
        Ok(token)
    }
}

pub(crate) fn issue(user: String, session_id: String) -> SessionToken {
    SessionToken { version: VERSION, user, session_id, issued_at: now() }
}

pub(crate) fn age(token: &SessionToken) -> Duration {
    Duration::from_secs(now().saturating_sub(token.issued_at).try_into().unwrap_or(0))
}

fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs().cast_signed())
}
