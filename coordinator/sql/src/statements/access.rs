//! Users, access tokens, roles and grants.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use calve_catalog::{ErrorKind, GrantOn, GranteeName, GrantsOf, Ident, ObjectKind, ObjectPath, View};
use futures::future::BoxFuture;
use itertools::Itertools;

use super::listing::Listing;
use crate::outcome::{counted, created, dropped, unchanged};
use crate::parse::{AccessStatement, AccessSubject, Granted, Securable, UserAction};
use crate::{Engine, Error, Outcome, Result, Session};

pub(crate) fn run<'a>(
    engine: &'a Engine,
    session: &'a mut Session,
    statement: &'a AccessStatement,
) -> BoxFuture<'a, Result<Outcome>> {
    Box::pin(async move {
        let (catalog, principal) = (&engine.catalog, &session.principal);
        Ok(Outcome::done(match statement {
            AccessStatement::CreateUser { name, mode, settings } => {
                created(format!("user {name}"), catalog.create_user(principal, name, *mode, settings).await?)
            }
            AccessStatement::CreateRole { name, mode, comment } => {
                created(format!("role {name}"), catalog.create_role(principal, name, *mode, comment.clone()).await?)
            }
            AccessStatement::DropRole { name, if_exists } => {
                dropped(format!("role {name}"), catalog.drop_role(principal, name, *if_exists).await?)
            }
            AccessStatement::User { name, if_exists, action } => {
                let name = name.clone().unwrap_or_else(|| Ident::exact(principal.name()));
                return match user(engine, session, &name, action).await {
                    Err(error) if *if_exists && error.kind() == ErrorKind::NotFound => {
                        Ok(Outcome::done(unchanged(error)))
                    }
                    outcome => outcome,
                };
            }
            AccessStatement::Grant { what, to, is_granted } => grant(engine, session, what, to, *is_granted)
                .await
                .map_err(|error| outside_transaction(session, error))?,
            AccessStatement::UseRole(name) => {
                let view = catalog.view(&principal.with_transaction(None)).await?;
                session.principal.roles = view.choose_role(name).await?;
                format!("using role {name}")
            }
            AccessStatement::UseSecondaryRoles(are_all) => {
                session.principal.roles.is_alone = !are_all;
                "session changed".to_owned()
            }
        }))
    })
}

/// Changes to access take effect at once, and so do not see what an open transaction has created.
pub(super) fn outside_transaction(session: &Session, error: Error) -> Error {
    match error {
        Error::Catalog(calve_catalog::Error::NotFound(path)) if session.principal.in_transaction() => {
            Error::option(format!("use of {path}"), "it does not exist, or the open transaction has to COMMIT first")
        }
        other => other,
    }
}

async fn user(engine: &Engine, session: &Session, name: &Ident, action: &UserAction) -> Result<Outcome> {
    let (catalog, principal) = (&engine.catalog, &session.principal);
    Ok(Outcome::done(match action {
        UserAction::Set(settings) => {
            catalog.alter_user(principal, name, settings).await.map(|()| format!("user {name} changed"))?
        }
        UserAction::Drop => catalog.drop_user(principal, name).await.map(|()| format!("user {name} dropped"))?,
        UserAction::RemoveToken(token) => catalog
            .remove_access_token(principal, name, token)
            .await
            .map(|()| format!("access token {token} revoked"))?,
        UserAction::AddToken(token) => {
            let secret = catalog.add_access_token(principal, name, token).await?;
            return Ok(Outcome::Token(IssuedToken { name: token.name.stored(), secret }));
        }
    }))
}

/// A new access token, whose secret is shown this once.
pub struct IssuedToken {
    pub name: String,
    pub secret: String,
}

impl IssuedToken {
    pub fn to_row(&self) -> Result<RecordBatch> {
        Listing::of(&[self])
            .text("token_name", |token| &token.name)
            .text("token_secret", |token| &token.secret)
            .finish()
    }
}

/// The columns of a statement's result, if it gives a row.
pub(crate) fn result_schema(statement: &AccessStatement) -> Result<Option<SchemaRef>> {
    let issues = matches!(statement, AccessStatement::User { action: UserAction::AddToken(_), .. });
    issues.then(|| Ok(IssuedToken { name: String::new(), secret: String::new() }.to_row()?.schema())).transpose()
}

async fn grant(
    engine: &Engine,
    session: &Session,
    what: &Granted,
    to: &GranteeName,
    is_granted: bool,
) -> Result<String> {
    let (catalog, principal, verb) =
        (&engine.catalog, &session.principal, if is_granted { "granted" } else { "revoked" });
    let resolve = async |on: &Securable| -> Result<GrantOn> {
        Ok(match on {
            Securable::Account => GrantOn::Account,
            // As in standard SQL, TABLE may name a view.
            Securable::Object(ObjectKind::Table, name) => {
                let path = session.table(name)?;
                let found = catalog.view(principal).await?.table_info(&path).await;
                GrantOn::Object(path.of_kind(if let Err(calve_catalog::Error::WrongKind { found, .. }) = found {
                    found
                } else {
                    ObjectKind::Table
                }))
            }
            Securable::Object(kind, name) => GrantOn::Object(session.object(*kind, name)?),
            Securable::Within { kind, are_future: true, parent } => {
                GrantOn::Future(*kind, session.object(parent.0, &parent.1)?)
            }
            Securable::Within { kind, parent, .. } => GrantOn::All(*kind, session.object(parent.0, &parent.1)?),
        })
    };
    let (changed, on) = match what {
        Granted::Roles(names) => (catalog.grant_roles(principal, names, to, is_granted).await?.into(), None),
        Granted::Privileges(privileges, on) => {
            (catalog.grant(principal, *privileges, (&resolve(on).await?, to), is_granted).await?, Some(on))
        }
        Granted::Ownership { on, keeps_grants } => {
            (catalog.grant_ownership(principal, (&resolve(on).await?, to), *keeps_grants).await?, Some(on))
        }
    };
    Ok(match (changed, on) {
        (_, Some(Securable::Within { are_future: false, .. })) => {
            format!("{verb} on {}", counted(changed, "object"))
        }
        (0, _) => unchanged("that is so already"),
        _ => verb.to_owned(),
    })
}

pub(super) async fn show(
    view: &View,
    session: &Session,
    subject: &AccessSubject,
    wanted: impl Fn(&str) -> bool,
) -> Result<RecordBatch> {
    let (own, flag) = (Ident::exact(session.principal.name()), |is_set| if is_set { "true" } else { "false" });
    let of = match subject {
        AccessSubject::Users(name) => {
            let users = match name {
                Some(name) => vec![view.user(name).await?],
                None => view.users().await?,
            };
            return Listing::of(&users.into_iter().filter(|user| wanted(&user.name)).collect_vec())
                .text("name", |user| &user.name)
                .maybe_time("created_on", |user| Some(user.created_ms).filter(|ms| *ms > 0))
                .text("disabled", |user| flag(user.disabled))
                .text("has_password", |user| flag(user.password_hash.is_some()))
                .maybe_text("default_role", |user| user.default_role.as_ref())
                .maybe_text("comment", |user| user.comment.as_ref())
                .finish();
        }
        AccessSubject::Tokens(name) => {
            let user = view.user(name.as_ref().unwrap_or(&own)).await?;
            return Listing::of(&user.tokens.iter().filter(|token| wanted(&token.name)).collect_vec())
                .text("name", |token| &token.name)
                .text("user_name", |_| &user.name)
                .maybe_text("role_restriction", |token| token.role.as_ref())
                .time("expires_at", |token| token.expires_ms)
                .time("created_on", |token| token.created_ms)
                .maybe_text("comment", |token| token.comment.as_ref())
                .finish();
        }
        AccessSubject::Roles => {
            let flag = |is_set| if is_set { "Y" } else { "N" };
            return Listing::of(&view.roles().await?.into_iter().filter(|role| wanted(&role.name)).collect_vec())
                .text("name", |role| &role.name)
                .maybe_time("created_on", |role| Some(role.created_ms).filter(|ms| *ms > 0))
                .text("is_current", |role| flag(role.name == view.caller().current_role()))
                .text("is_in_session", |role| flag(view.caller().has_role(&role.name)))
                .maybe_text("comment", |role| role.comment.as_ref())
                .finish();
        }
        AccessSubject::GrantsOn { on, are_future } => {
            let path: Option<ObjectPath> = on.as_ref().map(|(kind, name)| session.object(*kind, name)).transpose()?;
            path.clone().filter(|_| *are_future).map_or(GrantsOf::On(path), GrantsOf::FutureIn)
        }
        AccessSubject::GrantsTo(name) => GrantsOf::To(name.clone().unwrap_or(GranteeName::User(own))),
        AccessSubject::GrantsOfRole(name) => GrantsOf::Role(name.clone()),
    };
    Listing::of(&view.grants(&of).await?.into_iter().filter(|grant| wanted(&grant.name)).collect_vec())
        .maybe_time("created_on", |grant| grant.granted_ms)
        .text("privilege", |grant| &grant.privilege)
        .text("granted_on", |grant| &grant.kind)
        .text("name", |grant| &grant.name)
        .text("granted_to", |grant| if grant.grantee.is_user { "USER" } else { "ROLE" })
        .text("grantee_name", |grant| &grant.grantee.name)
        .maybe_text("granted_by", |grant| grant.granted_by.as_ref())
        .finish()
}
