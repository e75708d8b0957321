//! What each option and clause does to a pipeline's object, whether it is being created or altered.

use calve_catalog::{Item, ObjectKind, ObjectPath, Principal, Privileges, Table};
use calve_proto::store as pb;
use calve_proto::store::pipeline_object::Part;
use calve_proto::store::stream::Mode;
use datafusion::sql::sqlparser::ast::TableVersion;
use itertools::Itertools;

use crate::diff::stream;
use crate::load::pipe;
use crate::parse::{Given, Kind, Name, PipelineStatement, Step};
use crate::query::Planner;
use crate::stage::{FileFormat, Place};
use crate::task::Schedule;
use crate::{Error, Result, Session, Statement, derived, stage, task};

const DAY_SECONDS: u32 = 86_400;
const MOST_BEFORE: usize = 100;

/// An object that a statement is setting up.
pub(super) struct Setting<'a> {
    pub(super) planner: &'a Planner<'a>,
    pub(super) path: &'a ObjectPath,
}

impl Setting<'_> {
    /// With every option at its default.
    pub(super) fn initial(&self) -> Part {
        let time_zone = self.planner.session.time_zone().to_owned();
        match self.path.kind() {
            ObjectKind::Stage => Part::Stage(pb::Stage::default()),
            ObjectKind::StorageIntegration => {
                Part::Integration(pb::StorageIntegration { is_enabled: true, ..Default::default() })
            }
            ObjectKind::Pipe => {
                Part::Pipe(pb::Pipe { time_zone, is_automatic: true, poll_seconds: 5, ..Default::default() })
            }
            ObjectKind::Stream => Part::Stream(pb::Stream::default()),
            ObjectKind::Task => Part::Task(pb::Task {
                time_zone,
                most_failures: 10,
                timeout_ms: 3_600_000,
                trigger_seconds: 10,
                ..Default::default()
            }),
            _ => Part::FileFormat(pb::FileFormat::default()),
        }
    }

    /// The caller, as the object's own text is read: in its schema, and without temporary tables.
    fn session(&self) -> Result<Session> {
        let Session { principal, .. } = self.planner.session;
        Session::of_object(
            principal.with_temporary_space(None, calve_catalog::Reach::Shadow),
            self.path,
            self.planner.session.time_zone(),
        )
    }

    pub(super) async fn apply(&self, part: &mut Part, step: Step) -> Result<()> {
        let Planner { engine, .. } = self.planner;
        // What an integration lends is the server's own access.
        if matches!(part, Part::Integration(_)) {
            self.planner.view.authorize(Privileges::USE_LOCATION).await?;
        }
        match (part, step) {
            (part, Step::Set(mut given)) => {
                self.set(part, &mut given).await?;
                given.finish(&format!("a {}", self.path.kind()))?;
            }
            (part, Step::Unset(names)) => names.iter().try_for_each(|name| self.unset(part, name))?,
            (Part::Pipe(pipe), step @ (Step::Suspend | Step::Resume)) => pipe.is_paused = matches!(step, Step::Suspend),
            (Part::Pipe(own), Step::Body(sql)) => {
                own.sql = sql;
                pipe::check(engine, &self.session()?, own).await?;
            }
            (Part::Task(task), Step::Suspend) => task.resumed_ms = None,
            (Part::Task(task), Step::Resume)
                if task.schedule.is_empty() && task.after.is_empty() && task.condition.is_empty() =>
            {
                return Err(Error::option(self.path, "without SCHEDULE, AFTER or WHEN, it runs only by EXECUTE TASK"));
            }
            (Part::Task(task), Step::Resume) => task.resumed_ms = task.resumed_ms.or(Some(engine.catalog.now_ms())),
            (Part::Task(task), Step::Body(sql)) => {
                check_body(&Statement::parse(&sql)?)?;
                task.sql = sql;
            }
            (Part::Task(own), Step::Condition(condition)) => {
                own.condition = condition;
                task::holds(engine, &self.session()?, own).await?;
            }
            (Part::Task(task), Step::After { names, are_added }) => self.follow(task, &names, are_added).await?,
            _ => return Err(Error::Unsupported(format!("SUSPEND or RESUME of a {}", self.path.kind()))),
        }
        Ok(())
    }

    pub(super) async fn apply_to_table(&self, derivation: &mut pb::Derivation, item: &Item, step: Step) -> Result<()> {
        let Step::Set(given) = step else {
            derivation.is_suspended = matches!(step, Step::Suspend);
            return Ok(());
        };
        let before = derivation.mode();
        derived::create::set_options(derivation, given)?;
        let reason = self.planner.view.marked::<pb::Positions>(&item.info.id, "").await?.record.full_reason;
        match (before, derivation.mode()) {
            (pb::derivation::Mode::Auto, pb::derivation::Mode::Incremental) if !reason.is_empty() => {
                Err(Error::option("REFRESH_MODE", format!("it cannot be INCREMENTAL, since {reason}")))
            }
            (pb::derivation::Mode::Full, pb::derivation::Mode::Incremental) => {
                Err(Error::option("REFRESH_MODE", "set AUTO, which is incremental where it can be"))
            }
            _ => Ok(()),
        }
    }

    async fn set(&self, part: &mut Part, given: &mut Given) -> Result<()> {
        match part {
            Part::Stage(stage) => self.set_stage(stage, given).await?,
            Part::FileFormat(format) => {
                let all = Given::of_format(format).with(std::mem::take(given));
                FileFormat::of(all.clone())?;
                *format = all.into_format()?;
            }
            Part::Integration(integration) => self.set_integration(integration, given)?,
            Part::Pipe(pipe) => {
                pipe.is_automatic = given.flag("AUTO_INGEST")?.unwrap_or(pipe.is_automatic);
                pipe.is_paused = given.flag("PIPE_EXECUTION_PAUSED")?.unwrap_or(pipe.is_paused);
                pipe.poll_seconds =
                    given.number("POLL_INTERVAL_SECONDS", 1..=DAY_SECONDS)?.unwrap_or(pipe.poll_seconds);
            }
            Part::Task(task) => {
                if let Some(schedule) = given.text("SCHEDULE")? {
                    Schedule::parse(&schedule)?;
                    task.schedule = schedule;
                }
                given.text("WAREHOUSE")?;
                given.text("USER_TASK_MANAGED_INITIAL_WAREHOUSE_SIZE")?;
                given.only("ALLOW_OVERLAPPING_EXECUTION", &["FALSE"])?;
                task.retries = given.number("TASK_AUTO_RETRY_ATTEMPTS", 0..=30)?.unwrap_or(task.retries);
                task.most_failures =
                    given.number("SUSPEND_TASK_AFTER_NUM_FAILURES", 0..=u32::MAX)?.unwrap_or(task.most_failures);
                task.timeout_ms = given.number("USER_TASK_TIMEOUT_MS", 0..=604_800_000)?.unwrap_or(task.timeout_ms);
                task.trigger_seconds = given
                    .number("USER_TASK_MINIMUM_TRIGGER_INTERVAL_IN_SECONDS", 1..=7 * DAY_SECONDS)?
                    .unwrap_or(task.trigger_seconds);
                check_start(task)?;
            }
            Part::Stream(_) => {}
        }
        Ok(())
    }

    fn unset(&self, part: &mut Part, name: &str) -> Result<()> {
        match (part, self.initial(), name) {
            (Part::Stage(stage), _, "FILE_FORMAT") => stage.file_format = None,
            (Part::FileFormat(format), ..) if format.options.iter().any(|it| it.name == name) => {
                format.options.retain(|it| it.name != name)
            }
            (Part::Integration(integration), _, "STORAGE_BLOCKED_LOCATIONS") => integration.blocked_locations.clear(),
            (Part::Pipe(pipe), _, "PIPE_EXECUTION_PAUSED") => pipe.is_paused = false,
            (Part::Pipe(pipe), Part::Pipe(usual), "POLL_INTERVAL_SECONDS") => pipe.poll_seconds = usual.poll_seconds,
            (Part::Task(task), _, "SCHEDULE") => task.schedule.clear(),
            (Part::Task(task), _, "TASK_AUTO_RETRY_ATTEMPTS") => task.retries = 0,
            (Part::Task(task), Part::Task(usual), "SUSPEND_TASK_AFTER_NUM_FAILURES") => {
                task.most_failures = usual.most_failures
            }
            (Part::Task(task), Part::Task(usual), "USER_TASK_TIMEOUT_MS") => task.timeout_ms = usual.timeout_ms,
            _ => return Err(Error::Unsupported(format!("UNSET {name} of this {}", self.path.kind()))),
        }
        Ok(())
    }

    async fn set_stage(&self, stage: &mut pb::Stage, given: &mut Given) -> Result<()> {
        let Planner { view, session, .. } = self.planner;
        if let Some(mut format) = given.group("FILE_FORMAT", Some("FORMAT_NAME"))? {
            FileFormat::resolve(view, session, Some(format.clone()), &pb::FileFormat::default()).await?;
            // Whoever reads the stage may be in another schema.
            if let Some(name) = format.text("FORMAT_NAME")? {
                let path = session.object(ObjectKind::FileFormat, &Name::parse(&name)?)?;
                format.set("FORMAT_NAME", view.item(&path, Privileges::USAGE).await?.path.dotted());
            }
            stage.file_format = Some(format.into_format()?);
        }
        if !["URL", "STORAGE_INTEGRATION", "CREDENTIALS", "ENDPOINT", "REGION"].iter().any(|name| given.has(name)) {
            return Ok(());
        }
        if let Some(url) = given.text("URL")? {
            stage.url = stage::check_url(view.catalog(), &url)?;
        } else if stage.url.is_empty() {
            return Err(Error::option(self.path, "CREDENTIALS and STORAGE_INTEGRATION are for a stage with a URL"));
        }
        // Either of the two takes the place of the other.
        let integration = match Place::integration(view, session, given).await? {
            None if !given.has("CREDENTIALS") && !stage.integration_id.is_empty() => {
                view.item_by_id(&stage.integration_id, Privileges::USAGE).await?
            }
            named => named,
        };
        stage.access = stage::access(given, stage.access.take().filter(|_| integration.is_none()))?;
        Place::authorize(view, &stage.url, integration.as_ref(), stage.access.as_ref()).await?;
        stage.integration_id = integration.map(|it| it.info.id.to_string()).unwrap_or_default();
        Ok(())
    }

    fn set_integration(&self, integration: &mut pb::StorageIntegration, given: &mut Given) -> Result<()> {
        if given.has("STORAGE_AWS_ROLE_ARN") {
            return Err(Error::unsupported(
                "STORAGE_AWS_ROLE_ARN (an integration lends the server's own access, or its CREDENTIALS)",
            ));
        }
        given.only("TYPE", &["EXTERNAL_STAGE"])?;
        given.only("STORAGE_PROVIDER", &["S3", "S3COMPAT", "LOCAL"])?;
        integration.is_enabled = given.flag("ENABLED")?.unwrap_or(integration.is_enabled);
        integration.access = stage::access(given, integration.access.take())?;
        for (name, locations) in [
            ("STORAGE_ALLOWED_LOCATIONS", &mut integration.allowed_locations),
            ("STORAGE_BLOCKED_LOCATIONS", &mut integration.blocked_locations),
        ] {
            let checked =
                |url: String| if url == "*" && name.contains("ALLOWED") { Ok(url) } else { stage::normal_url(&url) };
            if let Some(urls) = given.list(name)? {
                *locations = urls.into_iter().map(checked).try_collect()?;
            }
        }
        match integration.allowed_locations.is_empty() {
            true => Err(Error::option(self.path, "it needs STORAGE_ALLOWED_LOCATIONS")),
            false => Ok(()),
        }
    }

    /// Gives where a new stream starts, and whether it first shows the rows up to there.
    pub(super) async fn stream(
        &self,
        own: &mut pb::Stream,
        (table, at): (&Table, Option<&TableVersion>),
        given: &mut Given,
    ) -> Result<(pb::Hold, bool)> {
        let (Planner { view, session, .. }, mut is_set) =
            (self.planner, |name| given.flag(name).map(|flag| flag == Some(true)));
        stream::check_source(table)?;
        own.table_id = table.id.to_string();
        own.set_mode(match (is_set("APPEND_ONLY")?, is_set("INSERT_ONLY")?) {
            (true, true) => return Err(Error::option("APPEND_ONLY", "it excludes INSERT_ONLY")),
            (true, _) => Mode::AppendOnly,
            (_, true) => Mode::InsertOnly,
            _ => Mode::Default,
        });
        let start = match at {
            Some(clause) => stream::state_at(self.planner, table, clause).await?,
            None => table.located().state(None)?,
        };
        let committed = view.catalog().view(&Principal::admin()).await?.table_by_id(&table.id).await?;
        if view.table_info(&table.path()).await?.temporary {
            return Err(Error::unsupported("a stream on a temporary table"));
        } else if session.principal.in_transaction()
            && start
                .snapshot
                .as_ref()
                .is_some_and(|own| committed.is_none_or(|it| it.metadata.snapshot(own.snapshot_id).is_none()))
        {
            return Err(Error::unsupported("a stream on a table that the open transaction has changed (COMMIT first)"));
        }
        Ok((stream::hold(table, &start, own.mode()), is_set("SHOW_INITIAL_ROWS")?))
    }

    async fn follow(&self, own: &mut pb::Task, names: &[Name], are_added: bool) -> Result<()> {
        for name in names {
            let path = self.session()?.object(ObjectKind::Task, name)?;
            if path.parent().map(|it| it.dotted().to_lowercase())
                != self.path.parent().map(|it| it.dotted().to_lowercase())
            {
                return Err(Error::option("AFTER", format!("{path} is in another schema")));
            }
            let count = own.after.len();
            own.after.retain(|other| !matches!(path.name().pick(std::slice::from_ref(other), |it| it), Ok(Some(_))));
            if are_added {
                own.after.push(self.planner.view.item(&path, Privileges::OPERATE).await?.info.name);
            } else if own.after.len() == count {
                return Err(Error::option("REMOVE AFTER", format!("it does not come after {path}")));
            }
        }
        if own.after.len() > MOST_BEFORE {
            return Err(Error::option("AFTER", format!("give at most {MOST_BEFORE} tasks")));
        }
        task::check_graph(
            &self.path.name().stored(),
            &own.after,
            &task::neighbours(self.planner.engine, self.path).await?,
        )?;
        check_start(own)
    }
}

fn check_start(task: &pb::Task) -> Result<()> {
    if task.schedule.is_empty() || task.after.is_empty() {
        Ok(())
    } else {
        Err(Error::option("SCHEDULE", "a task that comes AFTER another has none"))
    }
}

/// A run has a session of its own, and no client.
fn check_body(statement: &Statement) -> Result<()> {
    let what = match &*statement.kind {
        _ if statement.parameters > 0 => "a parameter",
        _ if statement.put().is_some() => "PUT",
        Kind::Transaction(_) | Kind::Set(_) => "a statement that only changes the session",
        Kind::CreateTable(create) if create.temporary => "a temporary table",
        Kind::Pipeline(inner) if matches!(**inner, PipelineStatement::ExecuteTask(_)) => "EXECUTE TASK (use AFTER)",
        _ => return Ok(()),
    };
    Err(Error::Unsupported(format!("{what} in a task")))
}
