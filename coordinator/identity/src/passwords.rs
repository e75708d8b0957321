//! Checks passwords, and slows those who guess.

use std::sync::Arc;
use std::time::Duration;

use calve_catalog::{ADMIN, Password, User, verify_password};
use moka::sync::Cache;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use crate::{Error, Result};

const FREE_FAILURES: u32 = 3;
const FIRST_DELAY: Duration = Duration::from_millis(250);
const LONGEST_DELAY: Duration = Duration::from_secs(8);
/// An attempt that has waited this long behind others for the same name is turned away.
const LONGEST_WAIT: Duration = Duration::from_secs(20);
const FORGET_AFTER: Duration = Duration::from_mins(15);
const MOST_NAMES: u64 = 100_000;

pub(crate) struct Passwords {
    /// Keys every digest here, and never leaves this process.
    key: [u8; blake3::KEY_LEN],
    admin: Option<blake3::Hash>,
    names: Cache<blake3::Hash, Arc<Mutex<Attempts>>>,
}

/// The attempts under one name take turns, or a guesser would only have to send many at once.
#[derive(Default)]
struct Attempts {
    failures: u32,
    not_before: Option<Instant>,
    /// Of the last password that was right, with its stored hash. Some clients send theirs with every call.
    known: Option<blake3::Hash>,
}

impl Passwords {
    pub(crate) fn new(admin: Option<&str>) -> Self {
        let (key, names) = (rand::random(), Cache::builder().max_capacity(MOST_NAMES).time_to_idle(FORGET_AFTER));
        Self { key, admin: admin.map(|password| blake3::keyed_hash(&key, password.as_bytes())), names: names.build() }
    }

    fn digest(&self, text: &str) -> blake3::Hash {
        blake3::keyed_hash(&self.key, text.as_bytes())
    }

    /// Takes as long for a user who does not exist.
    pub(crate) async fn check(&self, name: &str, user: Option<&User>, password: &str) -> Result<bool> {
        let attempts = self.names.get_with(self.digest(&name.to_lowercase()), Arc::default);
        let mut attempts = timeout(LONGEST_WAIT, attempts.lock()).await.map_err(|_| Error::Throttled)?;
        if let Some(time) = attempts.not_before {
            sleep_until(time).await;
        }
        // Counted first, so that hanging up before the answer saves nothing.
        attempts.failures += 1;
        let delay = |excess: u32| FIRST_DELAY.saturating_mul(1 << excess.min(16)).min(LONGEST_DELAY);
        attempts.not_before = attempts.failures.checked_sub(FREE_FAILURES).map(|excess| Instant::now() + delay(excess));

        let stored = user.and_then(|user| user.password_hash.clone());
        let pair = stored.as_ref().map(|stored| self.digest(&format!("{stored}\0{password}")));
        let is_right = (user.is_some_and(|user| user.id == ADMIN) && self.admin == Some(self.digest(password)))
            || (pair.is_some() && pair == attempts.known)
            || verify_password(Password(password.to_owned()), stored).await?;
        if is_right {
            *attempts = Attempts { known: pair, ..Attempts::default() };
        }
        Ok(is_right)
    }
}
