//! What a client carries from one statement to the next. It is plain data, so any coordinator can serve it.

use std::collections::BTreeMap;
use std::time::Duration;

use arrow::array::timezone::Tz;
use calve_catalog::{
    DEFAULT_DATABASE, DEFAULT_SCHEMA, Ident, MAX_NAME_CHARS, ObjectKind, ObjectPath, Principal, Privileges, SchemaPath,
    Table, TablePath, View,
};
use calve_iceberg::{MAIN_BRANCH, RefKind, TableMetadata};

use crate::parse::Name;
use crate::{Error, Result};

#[derive(Debug, Clone, PartialEq)]
pub struct Session {
    pub principal: Principal,
    pub database: String,
    pub schema: String,
    /// The settings that differ from their defaults, by their names in lower case.
    pub settings: BTreeMap<String, String>,
    /// Whether the last statement was a COMMIT that rolled its transaction back.
    pub commit_failed: bool,
}

pub(crate) struct Setting {
    pub(crate) name: &'static str,
    pub(crate) default: &'static str,
    pub(crate) description: &'static str,
    /// The value as it is kept, or what a value should look like.
    check: fn(&str) -> Result<String, &'static str>,
}

const TIMEZONE: Setting = Setting {
    name: "timezone",
    default: "UTC",
    description: "The zone in which TIMESTAMP_LTZ values are shown, and read where they name none",
    check: |zone| match zone.parse::<Tz>() {
        _ if zone.eq_ignore_ascii_case("UTC") => Ok("UTC".to_owned()),
        Ok(_) => Ok(zone.to_owned()),
        Err(_) => Err("give a zone such as 'Europe/Paris' or '+02:00'"),
    },
};

const BRANCH: Setting = Setting {
    name: "branch",
    default: MAIN_BRANCH,
    description: "The branch that reads and writes go to, in the tables that have it",
    check: |name| match name.chars().count() {
        1..=MAX_NAME_CHARS => Ok(name.to_owned()),
        _ => Err("give the name of a branch, or UNSET it"),
    },
};

const DISTRIBUTE: Setting = Setting {
    name: "distribute",
    default: "auto",
    description: "'auto' gives a statement as many workers as its size is worth; 'always' gives it all",
    check: |mode| match mode.to_lowercase() {
        mode if mode == "auto" || mode == "always" => Ok(mode),
        _ => Err("give 'auto' or 'always'"),
    },
};

const DIRECT_FETCH: Setting = Setting {
    name: "direct_fetch",
    default: "false",
    description: "Whether a Flight SQL client fetches the results of queries from the workers, and not the coordinator",
    check: check_flag,
};

const FETCH_TIMEOUT: Setting = Setting {
    name: "direct_fetch_idle_timeout_in_seconds",
    default: "60",
    description: "How long such a result may go without being read before its query fails",
    check: |seconds| match seconds.parse::<u32>() {
        Ok(seconds @ 1..=3600) => Ok(seconds.to_string()),
        _ => Err("give a whole number from 1 to 3600"),
    },
};

const PRUNING: Setting = Setting {
    name: "pruning",
    default: "true",
    description: "Whether scans skip the files, row groups and pages that a filter rules out",
    check: check_flag,
};

const IDLE_TIMEOUT: Setting = Setting {
    name: "transaction_idle_timeout_in_seconds",
    default: "3600",
    description: "How long the transactions that the session starts may go without a statement before they expire",
    check: |seconds| match seconds.parse::<u32>() {
        Ok(seconds @ 1..=86_400) => Ok(seconds.to_string()),
        _ => Err("give a whole number from 1 to 86400"),
    },
};

const STATEMENT_TIMEOUT: Setting = Setting {
    name: "statement_timeout_in_seconds",
    default: "0",
    description: "How long a statement may take, its wait in the queue included; 0 leaves it to the server",
    check: check_timeout,
};

const QUEUED_TIMEOUT: Setting = Setting {
    name: "statement_queued_timeout_in_seconds",
    default: "0",
    description: "How long a statement may wait in the queue; 0 is any time",
    check: check_timeout,
};

fn check_flag(flag: &str) -> Result<String, &'static str> {
    flag.to_lowercase().parse::<bool>().map(|flag| flag.to_string()).map_err(|_| "give TRUE or FALSE")
}

fn check_timeout(seconds: &str) -> Result<String, &'static str> {
    match seconds.parse::<u32>() {
        Ok(seconds @ 0..=604_800) => Ok(seconds.to_string()),
        _ => Err("give a whole number from 0 to 604800"),
    }
}

pub(crate) const SETTINGS: [Setting; 9] = [
    BRANCH,
    DIRECT_FETCH,
    FETCH_TIMEOUT,
    DISTRIBUTE,
    PRUNING,
    QUEUED_TIMEOUT,
    STATEMENT_TIMEOUT,
    TIMEZONE,
    IDLE_TIMEOUT,
];

/// How Arrow's types spell UTC throughout Calve.
pub(crate) const UTC: &str = "+00:00";

impl Session {
    pub fn new(principal: Principal) -> Self {
        Self {
            principal,
            database: DEFAULT_DATABASE.to_owned(),
            schema: DEFAULT_SCHEMA.to_owned(),
            settings: BTreeMap::new(),
            commit_failed: false,
        }
    }

    /// The session in which the text of a pipe, a task or a derived table is read.
    pub(crate) fn of_object(principal: Principal, path: &ObjectPath, time_zone: &str) -> Result<Self> {
        let mut session = Self::new(principal);
        if let Some(path) = path.in_schema() {
            (session.database, session.schema) = (path.database.stored(), path.schema.stored());
        }
        session.set_time_zone(time_zone).map(|()| session)
    }

    /// Takes what [`Self::time_zone`] gives.
    pub(crate) fn set_time_zone(&mut self, zone: &str) -> Result<()> {
        self.set(TIMEZONE.name, if zone == UTC { TIMEZONE.default } else { zone })
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let setting = find(name)?;
        let kept = (setting.check)(value)
            .map_err(|hint| Error::option(format!("{} '{value}'", setting.name.to_uppercase()), hint))?;
        if kept == setting.default {
            return self.unset(name);
        }
        self.settings.insert(setting.name.to_owned(), kept);
        Ok(())
    }

    pub fn unset(&mut self, name: &str) -> Result<()> {
        self.settings.remove(find(name)?.name);
        Ok(())
    }

    pub(crate) fn get(&self, setting: &Setting) -> &str {
        self.settings.get(setting.name).map_or(setting.default, String::as_str)
    }

    pub(crate) fn time_zone(&self) -> &str {
        self.settings.get(TIMEZONE.name).map_or(UTC, String::as_str)
    }

    pub fn wanted_branch(&self) -> &str {
        self.get(&BRANCH)
    }

    /// The session's branch if the table has it, and else `main`. A tag of that name counts, so that nothing which was
    /// meant for it goes to `main`.
    pub fn branch<'a>(&self, table: &'a TableMetadata) -> &'a str {
        match self.wanted_branch() {
            MAIN_BRANCH => MAIN_BRANCH,
            name => table.ref_like(name).unwrap_or(MAIN_BRANCH),
        }
    }

    /// The branch that this session's writes to a table go to.
    pub(crate) fn writable_branch<'a>(&self, table: &'a Table) -> Result<&'a str> {
        let name = self.branch(&table.metadata);
        if table.metadata.refs().get(name).is_some_and(|found| found.kind == RefKind::Tag) {
            let reason = "is a tag, and only a branch can be written to; change the session's BRANCH".to_owned();
            return Err(Error::Ref { table: table.path().to_string(), name: name.to_owned(), reason });
        }
        Ok(name)
    }

    /// Replacing a table replaces `main` too, which a session that works on one of its branches means to leave alone.
    pub async fn check_replaceable(&self, view: &View, path: &TablePath) -> Result<()> {
        if self.wanted_branch() == MAIN_BRANCH {
            return Ok(());
        }
        match view.writable_table(path, Privileges::ANY).await {
            Ok(table) if self.branch(&table.metadata) != MAIN_BRANCH => {
                let reason = "is the session's, and replacing the table would replace main too; use INSERT OVERWRITE";
                let name = self.branch(&table.metadata).to_owned();
                Err(Error::Ref { table: table.path().to_string(), name, reason: reason.to_owned() })
            }
            Ok(_) | Err(calve_catalog::Error::NotFound(_) | calve_catalog::Error::ReadOnly(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    pub(crate) fn idle_timeout(&self) -> Duration {
        self.seconds(&IDLE_TIMEOUT).unwrap_or_default()
    }

    pub(crate) fn statement_timeout(&self) -> Option<Duration> {
        self.seconds(&STATEMENT_TIMEOUT)
    }

    pub(crate) fn queued_timeout(&self) -> Option<Duration> {
        self.seconds(&QUEUED_TIMEOUT)
    }

    fn seconds(&self, setting: &Setting) -> Option<Duration> {
        self.get(setting).parse().ok().filter(|&seconds| seconds > 0).map(Duration::from_secs)
    }

    pub(crate) fn always_distributes(&self) -> bool {
        self.get(&DISTRIBUTE) == "always"
    }

    /// If the client fetches from the workers, how long a result waits for it.
    pub(crate) fn direct_fetch(&self) -> Option<Duration> {
        self.seconds(&FETCH_TIMEOUT).filter(|_| self.get(&DIRECT_FETCH) != DIRECT_FETCH.default)
    }

    pub(crate) fn prunes(&self) -> bool {
        self.get(&PRUNING) == PRUNING.default
    }

    /// The table that a name such as `a.b."C"` means in this session.
    pub fn table_path(&self, text: &str) -> Result<TablePath> {
        self.table(&Name::parse(text)?)
    }

    pub(crate) fn table(&self, name: &Name) -> Result<TablePath> {
        let [database, schema, table] = self.qualify(name, ObjectKind::Table)?;
        Ok(TablePath { database, schema, table })
    }

    pub(crate) fn schema(&self, name: &Name) -> Result<SchemaPath> {
        let [database, schema] = self.qualify(name, ObjectKind::Schema)?;
        Ok(SchemaPath { database, schema })
    }

    pub(crate) fn database(&self, name: &Name) -> Result<Ident> {
        let [database] = self.qualify(name, ObjectKind::Database)?;
        Ok(database)
    }

    pub(crate) fn object(&self, kind: ObjectKind, name: &Name) -> Result<ObjectPath> {
        Ok(match kind {
            ObjectKind::Database => ObjectPath::Database(self.database(name)?),
            ObjectKind::Schema => ObjectPath::Schema(self.schema(name)?),
            _ if kind.depth() == 1 => self.qualify(name, kind).map(|[name]| ObjectPath::Global(kind, name))?,
            _ => self.table(name)?.of_kind(kind),
        })
    }

    pub(crate) fn current_schema(&self) -> SchemaPath {
        SchemaPath { database: Ident::exact(&self.database), schema: Ident::exact(&self.schema) }
    }

    fn qualify<const PARTS: usize>(&self, name: &Name, kind: ObjectKind) -> Result<[Ident; PARTS]> {
        let SchemaPath { database, schema } = self.current_schema();
        let implied = [database, schema].into_iter().take(PARTS.saturating_sub(name.0.len()));
        let parts: Vec<_> = implied.chain(name.0.iter().cloned()).collect();
        parts.try_into().map_err(|_| Error::Syntax(format!("{name} has too many parts for the name of a {kind}")))
    }
}

fn find(name: &str) -> Result<&'static Setting> {
    let setting = SETTINGS.iter().find(|setting| setting.name.eq_ignore_ascii_case(name));
    setting.ok_or_else(|| Error::unsupported(format!("the setting {}", name.to_uppercase())))
}
