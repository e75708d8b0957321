//! Flight's session actions, whose messages arrow-flight does not define. The tags are those of `Flight.proto`.

use std::collections::BTreeMap;
use std::sync::Arc;

use calve_catalog::{Catalog, DEFAULT_DATABASE, DEFAULT_SCHEMA, ErrorKind};
use calve_sql::{Engine, Session};
use prost::{Message, Oneof};
use tonic::Code;

use super::client::Arrival;
use super::{Result, decode, resolve};
use crate::session::Caller;
use crate::status::OrStatus;

const CATALOG: &str = "catalog";
const SCHEMA: &str = "schema";
const INVALID_NAME: i32 = 1;
const INVALID_VALUE: i32 = 2;
const CLOSED: i32 = 1;

/// Both `SetSessionOptionsRequest` and `GetSessionOptionsResult`.
#[derive(Message)]
struct Options {
    #[prost(btree_map = "string, message", tag = "1")]
    options: BTreeMap<String, OptionValue>,
}

/// Without a value, the option goes back to its default.
#[derive(PartialEq, Message)]
struct OptionValue {
    #[prost(oneof = "Value", tags = "1, 2, 3, 4, 5")]
    value: Option<Value>,
}

#[derive(PartialEq, Oneof)]
enum Value {
    #[prost(string, tag = "1")]
    Text(String),
    #[prost(bool, tag = "2")]
    Boolean(bool),
    #[prost(sfixed64, tag = "3")]
    Integer(i64),
    #[prost(double, tag = "4")]
    Double(f64),
    /// No option takes a list, so it is left undecoded.
    #[prost(bytes, tag = "5")]
    List(Vec<u8>),
}

#[derive(Message)]
struct SetResult {
    #[prost(btree_map = "string, message", tag = "1")]
    errors: BTreeMap<String, Enumerated>,
}

/// Both `SetSessionOptionsResult.Error` and `CloseSessionResult`.
#[derive(PartialEq, Message)]
struct Enumerated {
    #[prost(int32, tag = "1")]
    value: i32,
}

pub(super) fn get(session: &Session) -> Vec<u8> {
    let names = [(CATALOG, &session.database), (SCHEMA, &session.schema)];
    let all = names.into_iter().chain(session.settings.iter().map(|(name, value)| (name.as_str(), value)));
    let options = all.map(|(name, text)| (name.to_owned(), OptionValue { value: Some(Value::Text(text.clone())) }));
    Options { options: options.collect() }.encode_to_vec()
}

/// Sets the options that are valid, and names the others in the result.
pub(super) async fn set(catalog: &Arc<Catalog>, arrival: &Arrival, request: &[u8]) -> Result<Vec<u8>> {
    let request: Options = decode::message("SetSessionOptions", request)?;
    let chosen = match request.options.get(CATALOG) {
        Some(OptionValue { value: Some(Value::Text(name)) }) => Some(name.clone()),
        _ => None,
    };
    let (mut session, mut result) = (arrival.session(catalog, chosen).await?, SetResult::default());
    // In the order of their names, so the catalog is set before the schema that lies in it.
    for (name, option) in request.options {
        if let Some(value) = set_one(catalog, &mut session, &name, option.value).await? {
            result.errors.insert(name, Enumerated { value });
        }
    }
    arrival.save(&session).await?;
    Ok(result.encode_to_vec())
}

/// Gives the protocol's code for an option that is refused.
async fn set_one(
    catalog: &Arc<Catalog>,
    session: &mut Session,
    name: &str,
    value: Option<Value>,
) -> Result<Option<i32>> {
    let text = match value {
        None => None,
        Some(Value::Text(text)) => Some(text),
        Some(Value::Boolean(value)) => Some(value.to_string()),
        Some(Value::Integer(value)) => Some(value.to_string()),
        Some(Value::Double(value)) => Some(value.to_string()),
        Some(Value::List(_)) => return Ok(Some(INVALID_VALUE)),
    };
    if name != CATALOG && name != SCHEMA {
        let set = match text {
            Some(text) => session.set(name, &text),
            None => session.unset(name),
        };
        return Ok(set
            .err()
            .map(|error| if error.kind() == ErrorKind::Unsupported { INVALID_NAME } else { INVALID_VALUE }));
    }
    let view = catalog.view(&session.principal).await.or_status()?;
    let found = if name == CATALOG {
        let database = resolve::database(&view, text.unwrap_or_else(|| DEFAULT_DATABASE.into())).await;
        // JDBC sets the catalog again whenever a property of the connection changes, which must keep the schema.
        database.map(|database| {
            let schema = if database.value == session.database { &session.schema } else { DEFAULT_SCHEMA };
            (database.value, schema.to_owned())
        })
    } else {
        let path = resolve::schema(&view, session, text.unwrap_or_else(|| DEFAULT_SCHEMA.into())).await;
        path.map(|path| (path.database.value, path.schema.value))
    };
    match found {
        Err(refusal) if matches!(refusal.code(), Code::NotFound | Code::InvalidArgument) => {
            return Ok(Some(INVALID_VALUE));
        }
        found => (session.database, session.schema) = found?,
    }
    Ok(None)
}

pub(super) async fn close(engine: &Engine, caller: &Caller) -> Result<Vec<u8>> {
    caller.end(engine).await?;
    Ok(Enumerated { value: CLOSED }.encode_to_vec())
}
