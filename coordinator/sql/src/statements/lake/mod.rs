//! The statements for volumes, catalog integrations, and the tables and databases that follow an upstream.

mod catalog;
pub(super) mod definition;
pub(super) mod show;
mod status;
mod volume;

use arrow::array::RecordBatch;
use calve_catalog::parameters::Settings;
use calve_catalog::{
    Binding, Conversion, Followed, NewReplica, ObjectKind, ObjectPath, Privileges, Refresh, TablePath,
};
use calve_proto::store as pb;
use calve_proto::store::connection::To;
use futures::future::BoxFuture;
pub(crate) use status::Inquiry;

use super::listing::Listing;
use super::table_options::{self, SITING};
use crate::outcome::{counted, created, missing};
use crate::parse::{ConnectionStep, CreateTable, Given, LakeStatement, LakeStep, LinkStep, format_word};
use crate::{Engine, Error, Outcome, Result, Session, parse_duration};

pub(crate) fn run<'a>(
    engine: &'a Engine,
    session: &'a Session,
    statement: &'a LakeStatement,
) -> BoxFuture<'a, Result<Outcome>> {
    Box::pin(async move {
        let (catalog, principal) = (&engine.catalog, &session.principal);
        match statement {
            LakeStatement::CreateConnection { kind, name, mode, options } => {
                let (path, mut given) = (session.object(*kind, name)?, options.clone());
                let comment = given.text("COMMENT")?;
                let to = match kind {
                    ObjectKind::ExternalVolume => To::Volume(volume::new(given)?),
                    _ => To::Catalog(catalog::new(given)?),
                };
                let is_new = catalog
                    .create_connection(principal, (&path, *mode), &pb::Connection { to: Some(to) }, comment)
                    .await?;
                Ok(Outcome::done(created(path, is_new)))
            }
            LakeStatement::CreateLinked { name, mode, link, settings } => {
                let (name, (integration, link)) = (session.database(name)?, catalog::new_link(link.clone())?);
                let is_new =
                    catalog.create_linked_database(principal, (&name, *mode), (&integration, &link), settings).await?;
                Ok(Outcome::done(created(ObjectPath::Database(name), is_new)))
            }
            LakeStatement::CreateReplica { kind, name, mode, source, options } => {
                let (path, source, mut given) =
                    (session.object(*kind, name)?, &session.object(*kind, source)?, options.clone());
                let volume = &given
                    .text("EXTERNAL_VOLUME")?
                    .ok_or_else(|| Error::option("EXTERNAL_VOLUME", "a replica needs one"))?;
                let interval_seconds = interval(given.text("REPLICATION_SCHEDULE")?.as_deref())?;
                given.finish("a replica")?;
                let copied = catalog
                    .create_replica(principal, (&path, *mode), NewReplica { source, volume, interval_seconds })
                    .await?;
                Ok(Outcome::done(created(path, copied.is_some()) + &copied.map(copied_text).unwrap_or_default()))
            }
            LakeStatement::Alter { kind, name, if_exists, step } => {
                let path = session.object(*kind, name)?;
                if *if_exists
                    && let Err(calve_catalog::Error::NotFound(_)) =
                        catalog.view(principal).await?.info(&path, Privileges::ANY).await
                {
                    return Ok(Outcome::done(missing(path)));
                }
                alter(engine, session, &path, step).await
            }
        }
    })
}

async fn alter(engine: &Engine, session: &Session, path: &ObjectPath, step: &LakeStep) -> Result<Outcome> {
    let (catalog, principal) = (&engine.catalog, &session.principal);
    if principal.in_transaction() && !matches!(step, LakeStep::Connection(_) | LakeStep::Refresh(_)) {
        return Err(Error::unsupported("this statement in a transaction, which could not take it back,"));
    }
    match (step, path) {
        (LakeStep::Connection(step), _) => alter_connection(engine, session, path, step.clone()).await?,
        (LakeStep::Link(step), _) => {
            let change = |link: &mut pb::Link| catalog::change_link(link, step).map_err(|error| error.to_string());
            catalog.alter_link(principal, path.name(), &change).await?;
            if matches!(step, LinkStep::List { .. }) {
                catalog.refresh(principal, path, Refresh::Usual).await?;
            }
        }
        (LakeStep::Refresh(file), _) => {
            return refresh(engine, session, path, file.as_deref().map_or(Refresh::Usual, Refresh::To)).await;
        }
        (LakeStep::RefreshFull, _) => return refresh(engine, session, path, Refresh::Full).await,
        (LakeStep::AutoRefresh(is_on), _) => catalog.set_auto_refresh(principal, path, *is_on).await?,
        (LakeStep::Schedule(text), _) => {
            catalog.set_replication_interval(principal, path, interval(text.as_deref())?).await?
        }
        (LakeStep::Promote, _) => {
            return Ok(Outcome::done(match &catalog.promote(principal, path).await?[..] {
                [] => format!("{path} promoted"),
                left => {
                    format!("{path} promoted, but for the tables that were never copied whole: {}", left.join(", "))
                }
            }));
        }
        (LakeStep::Convert { is_dry }, _) => {
            let results = match path {
                ObjectPath::Table(table) => {
                    vec![(table.clone(), Ok(catalog.convert(principal, table, *is_dry).await?))]
                }
                _ => catalog.convert_database(principal, path.name(), *is_dry).await?,
            };
            let report = conversions(&results, *is_dry)?;
            return Ok(if *is_dry { Outcome::Rows(report.into()) } else { Outcome::Report(report, 0) });
        }
    }
    Ok(Outcome::done(format!("{path} changed")))
}

async fn alter_connection(
    engine: &Engine,
    session: &Session,
    path: &ObjectPath,
    mut step: ConnectionStep,
) -> Result<()> {
    let comment = if let ConnectionStep::Set(given) = &mut step { given.text("COMMENT")? } else { None };
    let change = |connection: &mut pb::Connection| {
        let changed = match (&mut connection.to, step.clone()) {
            (Some(To::Volume(own)), step) => volume::change(own, step),
            (Some(To::Catalog(own)), ConnectionStep::Set(given)) => catalog::change(own, given),
            _ => Ok(()),
        };
        changed.map_err(|error| error.to_string())
    };
    if !matches!(&step, ConnectionStep::Set(given) if given.is_empty()) {
        engine.catalog.alter_connection(&session.principal, path, &change).await?;
    }
    if comment.is_some() {
        engine
            .catalog
            .alter_settings(&session.principal, path, &Settings { comment: Some(comment), ..Settings::default() })
            .await?;
    }
    Ok(())
}

pub(super) async fn refresh(
    engine: &Engine,
    session: &Session,
    path: &ObjectPath,
    how: Refresh<'_>,
) -> Result<Outcome> {
    if session.principal.in_transaction() {
        return Err(Error::unsupported("REFRESH in a transaction, which reads one state throughout,"));
    }
    Ok(Outcome::done(match engine.catalog.refresh(&session.principal, path, how).await? {
        followed if followed.has_changed => format!("{path} refreshed{}", copied_text(followed)),
        _ => format!("{path} is up to date"),
    }))
}

fn copied_text(Followed { files_copied: files, bytes_copied: bytes, .. }: Followed) -> String {
    if files == 0 { String::new() } else { format!("; {} copied, of {bytes} bytes", counted(files, "file")) }
}

/// 0 for none.
fn interval(schedule: Option<&str>) -> Result<u32> {
    let seconds =
        |text: &str| u32::try_from(parse_duration(&text.to_lowercase()).ok()?.as_secs()).ok().filter(|it| *it > 0);
    let invalid = || Error::option("REPLICATION_SCHEDULE", "give a time such as '10 MINUTES'");
    schedule.map_or(Ok(0), |text| seconds(text).ok_or_else(invalid))
}

/// `CREATE TABLE` without columns.
pub(super) async fn bind(engine: &Engine, session: &Session, create: &CreateTable) -> Result<Outcome> {
    let (path, with) = (session.table(&create.name)?, &create.with);
    let (mut options, siting) = (with.options.clone(), table_options::siting(&with.options)?);
    let [metadata_file, comment] = ["METADATA_FILE_PATH", "COMMENT"].map(|name| options.remove(name).flatten());
    let clauses = [
        (create.temporary, "TEMPORARY"),
        (create.transient, "TRANSIENT"),
        (with.partition_by.is_some(), "PARTITION BY"),
        (with.cluster_by.is_some(), "CLUSTER BY"),
        (!with.properties.is_empty(), "TBLPROPERTIES"),
    ];
    let others = options.keys().map(String::as_str).filter(|name| !SITING.contains(name));
    if let Some(name) = clauses.into_iter().filter_map(|(is_given, name)| is_given.then_some(name)).chain(others).next()
    {
        return Err(Error::Unsupported(format!("{name} for a table that exists elsewhere")));
    }
    let binding = Binding { siting, metadata_file };
    let is_new = engine.catalog.bind_table(&session.principal, (&path, create.mode), &binding, comment).await?;
    Ok(Outcome::done(created(format!("table {path}"), is_new)))
}

pub(crate) fn conversions(
    results: &[(TablePath, calve_catalog::Result<Conversion>)],
    is_dry: bool,
) -> Result<RecordBatch> {
    Listing::of(results)
        .text("table", |(path, _)| path.to_string())
        .text("status", |(_, found)| match (found, is_dry) {
            (Err(_), _) => "BLOCKED",
            (_, true) => "READY",
            _ => "CONVERTED",
        })
        .maybe_text("format", |(_, found)| Some(format_word(found.as_ref().ok()?.format)))
        .maybe_text("location", |(_, found)| Some(&found.as_ref().ok()?.location))
        .count("files", |(_, found)| Some(found.as_ref().ok()?.files))
        .number("recorded_rows", |(_, found)| Some(found.as_ref().ok()?.recorded_rows))
        .number("counted_rows", |(_, found)| Some(found.as_ref().ok()?.counted_rows))
        .maybe_text("error", |(_, found)| found.as_ref().err().map(ToString::to_string))
        .finish()
}

/// As a URL, though Snowflake's are host names.
fn endpoint(given: &mut Given, name: &str, slot: &mut String) -> Result<()> {
    let Some(text) = given.text(name)? else { return Ok(()) };
    let text = if text.contains("://") { text } else { format!("https://{text}") };
    // It is shown, so it must hold no secret.
    let is_plain = |url: url::Url| url.username().is_empty() && url.password().is_none() && url.query().is_none();
    if !calve_storage::is_url(&text) || !text.parse().is_ok_and(is_plain) {
        return Err(Error::option(name, "give an http:// or https:// URL, without a user, a password or a query"));
    }
    text.trim_end_matches('/').clone_into(slot);
    Ok(())
}

/// New keys take the place of all the earlier ones.
fn aws_keys(given: &mut Given, keys: &mut pb::Keys) -> Result<()> {
    let [id, secret, token] = [given.text("AWS_KEY_ID")?, given.text("AWS_SECRET_KEY")?, given.text("AWS_TOKEN")?];
    match (id, secret) {
        (Some(id), Some(secret)) => {
            (keys.aws_key_id, keys.aws_secret_key, keys.aws_token) = (id, secret, token.unwrap_or_default())
        }
        (None, None) if token.is_none() => {}
        _ => return Err(Error::option("AWS_KEY_ID and AWS_SECRET_KEY", "give both")),
    }
    Ok(())
}
