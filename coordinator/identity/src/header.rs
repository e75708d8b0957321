//! The `authorization` header.

use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::{Engine, alphabet};
use http::HeaderMap;
use http::header::AUTHORIZATION;

use crate::{Result, refuse};

/// The Go driver leaves the padding off its Basic credentials.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub enum Credentials {
    Password { user: String, password: String },
    Bearer(String),
}

impl Credentials {
    pub fn of(headers: &HeaderMap) -> Result<Option<Self>> {
        let Some(header) = headers.get(AUTHORIZATION) else { return Ok(None) };
        match header.to_str().ok().and_then(|text| text.split_once(' ')) {
            Some((scheme, text)) if scheme.eq_ignore_ascii_case("bearer") => Ok(Some(Self::Bearer(text.trim().into()))),
            Some((scheme, text)) if scheme.eq_ignore_ascii_case("basic") => {
                let pair = BASE64.decode(text.trim()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
                let (user, password) = pair.as_ref().and_then(|pair| pair.split_once(':')).unwrap_or_default();
                Ok(Some(Self::Password { user: user.to_owned(), password: password.to_owned() }))
            }
            _ => refuse("the authorization header must be `Basic CREDENTIALS` or `Bearer TOKEN`"),
        }
    }
}
