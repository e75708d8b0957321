//! Turns `@stage/path` or a URL into files, for a caller who may reach them.

use calve_catalog::{Catalog, Item, ObjectKind, Principal, Privileges, View};
use calve_proto::store as pb;
use calve_proto::store::pipeline_object::Part;
use calve_storage::{FileInfo, Storage, is_within, local_path, normalize, redact};
use futures::TryStreamExt;
use itertools::Itertools;
use regex::Regex;

use crate::parse::{Given, Location, Name};
use crate::{Error, Result, Session};

/// A listing is held in memory.
const MOST_LISTED: usize = 1_000_000;

/// Some of the files under a root.
#[derive(Debug, Clone)]
pub(crate) struct Place {
    /// Without a slash at its end.
    pub(crate) root: String,
    /// How the paths below the root start.
    pub(crate) prefix: String,
    pub(crate) access: Option<pb::S3Access>,
    pub(crate) format: pb::FileFormat,
    /// What results call the root.
    shown: String,
    pub(crate) storage: Storage,
}

#[derive(Debug, Clone)]
pub(crate) struct StagedFile {
    /// Below the root.
    pub(crate) path: String,
    pub(crate) info: FileInfo,
}

/// Which of a place's files are meant.
#[derive(Debug, Default)]
pub(crate) struct Wanted {
    pub(crate) names: Option<Vec<String>>,
    pattern: Option<Regex>,
}

impl Wanted {
    pub(crate) fn new(names: Option<Vec<String>>, pattern: Option<String>) -> Result<Self> {
        // Snowflake's strings need each backslash twice.
        let whole = |pattern: String| Regex::new(&format!("^(?:{})$", pattern.replace(r"\\", r"\")));
        let hint = |_| Error::option("PATTERN", r"give a regular expression for the whole path, such as '.*[.]csv'");
        Ok(Self { names, pattern: pattern.map(whole).transpose().map_err(hint)? })
    }

    pub(crate) fn of(options: &mut Given) -> Result<Self> {
        Self::new(options.list("FILES")?, options.text("PATTERN")?)
    }
}

/// Takes the options by which S3 is reached otherwise than the server does.
pub(crate) fn access(options: &mut Given, earlier: Option<pb::S3Access>) -> Result<Option<pb::S3Access>> {
    let mut access = earlier.unwrap_or_default();
    if let Some(mut keys) = options.group("CREDENTIALS", None)? {
        let [id, secret, token] = ["AWS_KEY_ID", "AWS_SECRET_KEY", "AWS_TOKEN"].map(|name| keys.text(name));
        keys.finish("CREDENTIALS")?;
        (access.key_id, access.secret_key, access.token) =
            (id?.unwrap_or_default(), secret?.unwrap_or_default(), token?.unwrap_or_default());
        let is_plain = |text: &String| text.chars().all(|it| it.is_ascii_graphic());
        if access.key_id.is_empty()
            || access.secret_key.is_empty()
            || ![&access.key_id, &access.token].into_iter().all(is_plain)
        {
            return Err(Error::option("CREDENTIALS", "give AWS_KEY_ID and AWS_SECRET_KEY, without spaces"));
        }
    }
    if let Some(endpoint) = options.text("ENDPOINT")? {
        access.endpoint = if endpoint.contains("://") { endpoint } else { format!("https://{endpoint}") };
        if !calve_storage::is_url(&access.endpoint) || redact(&access.endpoint) != access.endpoint {
            return Err(Error::option(
                "ENDPOINT",
                "give a host, or an http:// or https:// URL with no password or query",
            ));
        }
    }
    access.region = options.text("REGION")?.unwrap_or(access.region);
    if !access.region.chars().all(|it| it.is_ascii_alphanumeric() || it == '-') {
        return Err(Error::option("REGION", "give a name such as 'eu-west-1'"));
    }
    if access.key_id.is_empty() && !access.endpoint.is_empty() {
        return Err(Error::option("ENDPOINT", "it needs CREDENTIALS, since the server's own are for its own endpoint"));
    }
    Ok(Some(access).filter(|access| *access != pb::S3Access::default()))
}

fn refusal(url: &str, reason: &str) -> Error {
    Error::option(format!("location '{}'", redact(url)), reason)
}

/// The location in its one spelling.
pub(crate) fn normal_url(url: &str) -> Result<String> {
    let location = normalize(&url.replacen("s3compat://", "s3://", 1));
    match is_within(&location, &location) && url.split('/').all(|part| part != "..") {
        true => Ok(location),
        false => Err(refusal(url, "give a folder on the server, or s3://bucket/path")),
    }
}

/// The same, if files may be read from it and deleted there.
pub(crate) fn check_url(catalog: &Catalog, url: &str) -> Result<String> {
    let location = normal_url(url)?;
    match is_within(&location, catalog.warehouse()) || is_within(catalog.warehouse(), &location) {
        true => Err(refusal(url, "it overlaps the warehouse, whose files only Calve may touch")),
        false => Ok(location),
    }
}

fn check_path(path: &str) -> Result<()> {
    let parts = path.strip_suffix('/').unwrap_or(path).split('/');
    match !path.is_empty()
        && (parts.clone().any(|part| ["", ".", ".."].contains(&part)) || path.contains(char::is_control))
    {
        true => Err(Error::option(
            format!("path '{}'", path.escape_debug()),
            "it may have no empty part, dots alone or control character",
        )),
        false => Ok(()),
    }
}

/// Such as `.crc` files, `_SUCCESS` and `_temporary`, but not a partition's folder.
fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !name.starts_with("__") && !name.contains('='))
}

impl Place {
    /// Fails unless the caller may name a location with these means of reaching it.
    pub(crate) async fn authorize(
        view: &View,
        url: &str,
        integration: Option<&Item>,
        access: Option<&pb::S3Access>,
    ) -> Result<()> {
        match (integration, access) {
            (Some(_), Some(_)) => {
                Err(Error::option("STORAGE_INTEGRATION", "it takes the place of CREDENTIALS, ENDPOINT and REGION"))
            }
            (Some(integration), None) => lent_by(integration, url).map(drop),
            (None, Some(_)) if local_path(url).is_some() => {
                Err(Error::option("CREDENTIALS", "they are for s3:// locations"))
            }
            (None, Some(own)) if !own.key_id.is_empty() && own.endpoint.is_empty() => Ok(()),
            (None, _) => Ok(view.authorize(Privileges::USE_LOCATION).await?),
        }
    }

    pub(crate) async fn integration(view: &View, session: &Session, options: &mut Given) -> Result<Option<Item>> {
        let Some(name) = options.text("STORAGE_INTEGRATION")? else { return Ok(None) };
        let path = session.object(ObjectKind::StorageIntegration, &Name::parse(&name)?)?;
        Ok(Some(view.item(&path, Privileges::USAGE).await?))
    }

    /// `needed` is READ or WRITE. A URL takes its means of access from `options`.
    pub(crate) async fn of(
        view: &View,
        session: &Session,
        location: &Location,
        needed: Privileges,
        options: &mut Given,
    ) -> Result<Self> {
        let catalog = view.catalog();
        let (root, prefix, access, format, shown) = match location {
            Location::Url(url) => {
                let (integration, own) = (Self::integration(view, session, options).await?, access(options, None)?);
                let whole = check_url(catalog, url)?;
                Self::authorize(view, &whole, integration.as_ref(), own.as_ref()).await?;
                let access = integration.as_ref().map_or(Ok(own), |integration| lent_by(integration, &whole))?;
                // As the start of names, it must not reach into the warehouse, or across an integration's bounds.
                let mut bounds = vec![catalog.warehouse().to_owned()];
                if let Some(Part::Integration(part)) = integration.and_then(|it| it.info.part) {
                    bounds.extend(part.allowed_locations.into_iter().chain(part.blocked_locations));
                }
                let is_folder = url.ends_with('/')
                    || whole.matches('/').count() < 3
                    || bounds.iter().any(|bound| bound.starts_with(&whole));
                let (root, prefix) = whole.rsplit_once('/').filter(|_| !is_folder).unwrap_or((&whole, ""));
                (root.to_owned(), prefix.to_owned(), access, None, root.to_owned())
            }
            Location::Stage { name, path } => {
                let item = view.item(&session.object(ObjectKind::Stage, name)?, Privileges::ANY).await?;
                view.require_any(&item, [needed, Privileges::USAGE])?;
                let Some(Part::Stage(stage)) = item.info.part else { return Err(Error::unsupported("this stage")) };
                let access = match stage.integration_id.as_str() {
                    "" => stage.access,
                    // As in Snowflake, who may use the stage needs no grant on its integration.
                    id => match catalog.view(&Principal::admin()).await?.item_by_id(id, Privileges::ANY).await? {
                        Some(integration) => lent_by(&integration, &stage.url)?,
                        None => {
                            return Err(Error::option(
                                item.path,
                                "its storage integration was dropped or replaced; set it again",
                            ));
                        }
                    },
                };
                let (root, shown) = match stage.url.is_empty() {
                    true => (catalog.stage_folder(&item.info.id), item.info.name),
                    false => (stage.url.clone(), stage.url),
                };
                (root, path.clone(), access, stage.file_format, shown)
            }
        };
        check_path(&prefix)?;
        let storage = catalog.storage().with_access(access.as_ref());
        Ok(Self { root, prefix, access, format: format.unwrap_or_default(), shown, storage })
    }

    pub(crate) fn at(&self, prefix: &str) -> Self {
        Self { prefix: prefix.to_owned(), ..self.clone() }
    }

    pub(crate) fn shown(&self, path: &str) -> String {
        format!("{}/{path}", self.shown)
    }

    /// The path of a file in the folder that the prefix names.
    pub(crate) fn path_of(&self, name: &str) -> Result<String> {
        let path = [self.prefix.trim_end_matches('/'), name].iter().filter(|part| !part.is_empty()).join("/");
        check_path(name).map(|()| path)
    }

    pub(crate) fn location(&self, path: &str) -> String {
        format!("{}/{path}", self.root)
    }

    /// In the order of their paths. With `all`, those too that are no data, by their names.
    pub(crate) async fn list(&self, wanted: &Wanted, all: bool) -> Result<Vec<StagedFile>> {
        let folder = self.prefix.rsplit_once('/').map_or("", |(folder, _)| folder);
        let fits = |path: &str| {
            let below = path.strip_prefix(folder).unwrap_or(path).trim_start_matches('/');
            wanted
                .pattern
                .as_ref()
                .is_none_or(|pattern| [path, below, &self.shown(path)].iter().any(|it| pattern.is_match(it)))
        };
        let mut files = Vec::new();
        if let Some(names) = &wanted.names {
            for name in names.iter().map(|name| name.trim_start_matches('/')).unique().collect_vec() {
                let path = self.path_of(name)?;
                let info = self.storage.head(&self.location(&path)).await?;
                files.extend(fits(&path).then_some(StagedFile { path, info }));
            }
            return Ok(files);
        }
        let mut listing = self.storage.list(self.location(folder).trim_end_matches('/'));
        while let Some(info) = listing.try_next().await? {
            let path = info.location.strip_prefix(&self.root).unwrap_or_default().trim_start_matches('/').to_owned();
            let Some(rest) = path.strip_prefix(&self.prefix) else { continue };
            // Consoles make an empty object for each folder.
            let is_folder = info.size == 0
                && local_path(&self.root).is_none()
                && !path.rsplit('/').next().is_some_and(|name| name.contains('.'));
            let unnamed = rest.split('/').skip(usize::from(!self.prefix.is_empty() && !self.prefix.ends_with('/')));
            if !is_folder && (all || !unnamed.clone().any(is_hidden)) && fits(&path) {
                files.push(StagedFile { path, info });
            }
            if files.len() > MOST_LISTED {
                return Err(Error::TooLarge(format!(
                    "it names more than {MOST_LISTED} files; give a path or a PATTERN"
                )));
            }
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(files)
    }
}

/// What an integration reaches a location with, if it allows that.
fn lent_by(integration: &Item, url: &str) -> Result<Option<pb::S3Access>> {
    let refuse = |reason: String| Err(Error::Restricted(format!("{} {reason}", integration.path)));
    let Some(Part::Integration(part)) = &integration.info.part else { return refuse("is none".to_owned()) };
    let is_allowed = part.allowed_locations.iter().any(|root| root == "*" || is_within(url, root));
    if !part.is_enabled {
        refuse("is not enabled".to_owned())
    } else if !is_allowed || part.blocked_locations.iter().any(|root| is_within(url, root) || is_within(root, url)) {
        refuse(format!("does not allow {url}"))
    } else {
        Ok(part.access.clone())
    }
}
