//! What a call's headers say of its client: which driver it is, and the properties of its connection string.
//!
//! JDBC and ODBC send each property that they do not know as a header, with every call.

use std::sync::Arc;

use calve_catalog::{Catalog, Ident};
use calve_sql::Session;
use tonic::Request;

use super::{Result, resolve};
use crate::session::Caller;
use crate::status::{OrStatus, invalid};

const CLIENT: &str = "calve-client";

/// The drivers that would misread or mangle some of what the protocol allows.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Client {
    Jdbc,
    /// Only its connection string can tell it from any other program in C++.
    Odbc,
    Other,
}

impl Client {
    pub(super) fn of<T>(request: &Request<T>) -> Result<Self> {
        let agent = request.metadata().get("user-agent").and_then(|agent| agent.to_str().ok()).unwrap_or_default();
        Ok(match header(request, CLIENT)?.map(|name| name.to_lowercase()).as_deref() {
            Some("jdbc") => Self::Jdbc,
            Some("odbc") => Self::Odbc,
            Some(other) => return Err(invalid(format_args!("the property {CLIENT} is jdbc or odbc, not '{other}'"))),
            None if agent.contains("JDBC Flight SQL Driver") => Self::Jdbc,
            None => Self::Other,
        })
    }
}

/// An empty one counts as none, since that is what a form's blank field gives.
fn header<T>(request: &Request<T>, name: &str) -> Result<Option<String>> {
    let Some(value) = request.metadata().get(name).filter(|value| !value.is_empty()) else { return Ok(None) };
    let text = str::from_utf8(value.as_bytes()).map_err(|_| invalid(format_args!("the property {name} is not UTF-8")));
    text.map(|text| Some(text.to_owned()))
}

/// Where a session starts.
#[derive(Default)]
struct Properties {
    database: Option<String>,
    schema: Option<String>,
    role: Option<String>,
    time_zone: Option<String>,
}

/// A caller to whose session the properties are yet to be applied.
pub(super) struct Arrival {
    caller: Caller,
    properties: Properties,
}

impl Arrival {
    /// A session that has changed anything holds all of its state, so `USE` outlasts the headers.
    pub(super) fn of<T>(request: &Request<T>) -> Result<Self> {
        let caller = Caller::of(request)?;
        let properties = match caller.is_stored() {
            true => Properties::default(),
            false => Properties {
                database: header(request, "database")?.or(header(request, "catalog")?),
                schema: header(request, "schema")?,
                role: header(request, "role")?,
                time_zone: header(request, "timezone")?,
            },
        };
        Ok(Self { caller, properties })
    }

    pub(super) async fn caller(mut self, catalog: &Arc<Catalog>) -> Result<Caller> {
        self.caller.session = self.session(catalog, None).await?;
        Ok(self.caller)
    }

    /// JDBC sends its `catalog` as a session option, and its `schema` as a header. So a schema lies in the database that
    /// is being `chosen`, unless the headers name one.
    pub(super) async fn session(&self, catalog: &Arc<Catalog>, chosen: Option<String>) -> Result<Session> {
        let (Properties { database, schema, role, time_zone }, mut session) =
            (&self.properties, self.caller.session.clone());
        if let Some(zone) = time_zone {
            session.set("timezone", zone).or_status()?;
        }
        if let Some(role) = role {
            let view = catalog.view(&session.principal).await.or_status()?;
            session.principal.roles = view.choose_role(&Ident::exact(role)).await.or_status()?;
        }
        if database.is_some() || schema.is_some() {
            let view = catalog.view(&session.principal).await.or_status()?;
            if let Some(name) = database.clone().or(chosen) {
                session.database = resolve::database(&view, name).await?.value;
            }
            if let Some(name) = schema {
                session.schema = resolve::schema(&view, &session, name.clone()).await?.schema.value;
            }
        }
        Ok(session)
    }

    /// Stores a session that came from [`Self::session`], even if it has the defaults. The headers then no longer
    /// replace those, and every token that the session ever had lasts as long as it does.
    pub(super) async fn save(&self, session: &Session) -> Result<()> {
        match self.caller.is_stored() {
            true => self.caller.save(session).await,
            false => self.caller.store(session, None).await,
        }
    }
}
