//! The one mapping from Calve's errors to gRPC statuses.

use std::fmt::Display;

use calve_catalog::ErrorKind;
use calve_sql::Culprit;
use prost::Message;
use tonic::metadata::MetadataValue;
use tonic::{Code, Status};

/// A message travels percent-encoded, so up to three times as long, in trailers that clients limit to 8 KiB.
const MAX_MESSAGE_LENGTH: usize = 2000;

pub(crate) fn status(kind: ErrorKind, message: impl Display) -> Status {
    let code = match kind {
        ErrorKind::Invalid => Code::InvalidArgument,
        ErrorKind::NotFound => Code::NotFound,
        ErrorKind::AlreadyExists => Code::AlreadyExists,
        ErrorKind::Conflict => Code::Aborted,
        ErrorKind::Denied => Code::PermissionDenied,
        ErrorKind::Unsupported => Code::Unimplemented,
        ErrorKind::Unavailable => Code::Unavailable,
        ErrorKind::Busy => Code::ResourceExhausted,
        ErrorKind::Cancelled => Code::Cancelled,
        ErrorKind::TimedOut => Code::DeadlineExceeded,
        ErrorKind::Corrupt => Code::DataLoss,
        ErrorKind::Unknown => Code::Unknown,
        ErrorKind::Internal => Code::Internal,
    };
    Status::new(code, shorten(message.to_string()))
}

pub(crate) fn invalid(message: impl Display) -> Status {
    status(ErrorKind::Invalid, message)
}

pub(crate) fn unsupported(what: impl Display) -> Status {
    status(ErrorKind::Unsupported, format_args!("{what} is not supported"))
}

/// Keeps both ends, since the start names the object and the end often holds the cause.
fn shorten(message: String) -> String {
    if message.len() <= MAX_MESSAGE_LENGTH {
        return message;
    }
    let (start, _) = message.split_at(message.floor_char_boundary(MAX_MESSAGE_LENGTH / 2));
    let (_, end) = message.split_at(message.ceil_char_boundary(message.len() - MAX_MESSAGE_LENGTH / 2));
    format!("{start} [...] {end}")
}

pub(crate) trait OrStatus<T> {
    fn or_status(self) -> Result<T, Status>;
}

macro_rules! or_status {
    ($($error:ty),*) => {$(
        impl<T> OrStatus<T> for Result<T, $error> {
            fn or_status(self) -> Result<T, Status> {
                self.map_err(|error| status(error.kind(), error))
            }
        }
    )*};
}

or_status!(calve_catalog::Error, calve_tasks::Error);

impl<T> OrStatus<T> for calve_sql::Result<T> {
    fn or_status(self) -> Result<T, Status> {
        self.map_err(|error| {
            let mut status = status(error.kind(), &error);
            if let Some(culprit) = Culprit::of(&error) {
                status.metadata_mut().insert_bin(Culprit::HEADER, MetadataValue::from_bytes(&culprit.encode_to_vec()));
            }
            status
        })
    }
}

impl<T> OrStatus<T> for Result<T, calve_store::Error> {
    fn or_status(self) -> Result<T, Status> {
        self.map_err(calve_catalog::Error::from).or_status()
    }
}

impl<T> OrStatus<T> for calve_identity::Result<T> {
    fn or_status(self) -> Result<T, Status> {
        use calve_identity::Error::{Catalog, Issuer, Refused, Throttled};
        self.map_err(|error| match &error {
            Refused(reason) => Status::unauthenticated(reason),
            Throttled => Status::resource_exhausted(error.to_string()),
            Issuer(_) => status(ErrorKind::Unavailable, error),
            Catalog(cause) => status(cause.kind(), cause),
        })
    }
}

/// For Arrow work on the server's own data. What a client sent is refused with [`invalid`].
impl<T> OrStatus<T> for Result<T, arrow::error::ArrowError> {
    fn or_status(self) -> Result<T, Status> {
        self.map_err(|error| status(ErrorKind::Internal, error))
    }
}

impl<T> OrStatus<T> for Result<T, arrow_flight::error::FlightError> {
    fn or_status(self) -> Result<T, Status> {
        self.map_err(|error| status(ErrorKind::Internal, error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_keeps_its_ends_and_fits_in_trailers() {
        let status = invalid(format!("column c: {} is no number", "€".repeat(50_000)));
        assert!(status.message().starts_with("column c: €") && status.message().ends_with("€ is no number"));
        let mut headers = http::HeaderMap::new();
        status.add_header(&mut headers).unwrap();
        assert!(headers["grpc-message"].len() < 7000);
    }
}
