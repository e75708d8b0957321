//! What each mention of a table reads. DataFusion's planner cannot wait, so all of it is loaded first.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use calve_catalog::{
    External, INFORMATION_SCHEMA, Ident, Located, ObjectId, ObjectPath, Privileges, Relation, Table, TablePath,
    TableState, View,
};
use calve_iceberg::{Field, FormatVersion, MAIN_BRANCH, Version};
use calve_proto::store::TableFormat;
use datafusion::catalog::TableProvider;
use datafusion::common::{Result as DfResult, TableReference};
use datafusion::datasource::empty::EmptyTable;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, ObjectName, TableAliasColumnDef, TableFactor,
    TableFunctionArgs, TableVersion,
};
use futures::future::try_join_all;
use itertools::Itertools;

use super::constant::Constant;
use super::mention::{self, Request, Target};
use super::policies::SUBJECT;
use super::{Planner, Shield};
use crate::diff::stream;
use crate::parse::{self, Name};
use crate::statements::information_schema;
use crate::table::{self, Pruning, ReadOptions};
use crate::{Error, Result, derived, inspect, stage};

#[derive(Debug, Default)]
pub(super) struct Tables {
    /// By their numbers.
    mentions: Vec<Mention>,
    /// The catalog's tables among them.
    pub(super) read: Vec<Table>,
}

#[derive(Debug, Clone)]
struct Mention {
    provider: Arc<dyn TableProvider>,
    /// None for what is not a table's own rows.
    rows: Option<Arc<Rows>>,
    /// These come after the table's own columns.
    hidden: Vec<Field>,
    /// Plans are compared by the names of what they scan, and equal ones run once. So where the name alone does not say
    /// which rows are meant, this is added to it.
    variant: Option<String>,
}

#[derive(Debug)]
struct Rows {
    table: Located,
    state: TableState,
    /// The catalog's table and the branch, if it is the head of one that is read.
    head: Option<(Table, String)>,
    /// With a name for the scan beneath it.
    shield: Option<(Shield, String)>,
    /// The catalog's table, if it is read as it is now.
    source: Option<ObjectId>,
}

impl Tables {
    pub(super) async fn load(planner: &Planner<'_>, requests: &[Request]) -> Result<Self> {
        let distinct = requests.iter().unique().collect_vec();
        let loads = distinct.iter().enumerate().map(|(index, request)| load(planner, request, index));
        let (loaded, read): (Vec<_>, Vec<_>) = try_join_all(loads).await?.into_iter().unzip();
        let loaded: HashMap<_, _> = distinct.into_iter().zip(loaded).collect();
        let mentions = requests.iter().filter_map(|request| loaded.get(request).cloned()).collect();
        Ok(Self { mentions, read: read.into_iter().flatten().collect() })
    }

    fn mention(&self, name: &ObjectName) -> Option<&Mention> {
        self.mentions.get(mention::number(name)?)
    }

    pub(super) fn schema(&self, name: &ObjectName) -> Option<SchemaRef> {
        Some(self.mention(name)?.provider.schema())
    }

    pub(super) fn schemas(&self) -> impl Iterator<Item = SchemaRef> {
        self.mentions.iter().map(|mention| mention.provider.schema())
    }

    /// The number of a mention that reads a table's own rows, and that table's version.
    pub(super) fn rows_of(&self, name: &ObjectName) -> Option<(usize, FormatVersion)> {
        Some((mention::number(name)?, self.mention(name)?.rows.as_ref()?.state.metadata.format_version()))
    }

    /// A row's file, position or id tells of the rows and values that a policy hides.
    pub(super) fn refuse_hidden(&self, number: usize) -> Result<()> {
        let shield = self.mentions.get(number).and_then(|mention| mention.rows.as_ref()?.shield.as_ref());
        shield.map_or(Ok(()), |(shield, _)| Err(shield.refusal("a hidden column")))
    }

    pub(super) fn add_hidden(
        &mut self,
        planner: &Planner<'_>,
        number: usize,
        hidden: Vec<Field>,
        raw: Option<&str>,
    ) -> Result<()> {
        if let Some(mention) = self.mentions.get_mut(number)
            && let Some(rows) = &mention.rows
        {
            mention.hidden.extend(hidden);
            mention.provider = rows.provider(planner, mention.hidden.clone(), raw)?;
        }
        Ok(())
    }
}

impl Rows {
    fn provider(&self, planner: &Planner<'_>, hidden: Vec<Field>, raw: Option<&str>) -> Result<Arc<dyn TableProvider>> {
        let external = self.table.external.as_ref();
        let prune = match external {
            _ if !planner.session.prunes() => Pruning::Nothing,
            Some(external) if !external.row_group_filter => Pruning::FilesOnly,
            _ => Pruning::All,
        };
        let columns = self.table.projection(&self.state)?;
        let options = ReadOptions {
            source: self.source.clone().filter(|_| hidden.is_empty()),
            hidden,
            columns: columns.map(|columns| columns.into_iter().map(|column| column.name).collect()),
            max_rows: external.and_then(|external| external.max_rows?.try_into().ok()),
            prune,
            head: self.head.clone(),
            chosen: None,
            without: Arc::default(),
            // How many bytes a filter leaves would tell of hidden rows.
            trace: if self.shield.is_some() { Default::default() } else { planner.view.trace().clone() },
        };
        let stored = table::provider(
            Arc::clone(&planner.engine.catalog),
            self.state.clone(),
            options,
            planner.session.time_zone(),
        )?;
        match &self.shield {
            Some((shield, scan_name)) => shield.cover(stored, scan_name, raw),
            None => Ok(stored),
        }
    }
}

async fn load(planner: &Planner<'_>, request: &Request, index: usize) -> Result<(Mention, Vec<Table>)> {
    let is_plain = request.version.is_none() && matches!(request.target, Target::Name(_));
    let scope = planner.nesting.scope();
    let variant = format!("{index}{}", scope.map(|id| format!("@{id}")).unwrap_or_default());
    let mention = |provider, rows| Mention {
        provider,
        rows,
        hidden: Vec::new(),
        variant: (!is_plain || scope.is_some()).then(|| variant.clone()),
    };
    let (table, read, metadata_table) = match &request.target {
        Target::Location(format, arguments) => {
            let (external, scan) = (external(planner, *format, arguments)?, mention::scan_name(*format));
            if external.snapshot_id.is_some() && request.version.is_some() {
                return Err(Error::Repeated(format!("the snapshot of {scan}, by snapshot_id and by time travel,")));
            }
            (planner.view.table_at(&external).await?, None, None)
        }
        Target::Stage { location, options, named } => {
            let files = Box::pin(stage::query::provider(planner, location, parse::arguments(options)?, named)).await?;
            return Ok((mention(files, None), Vec::new()));
        }
        Target::Inference(options) => {
            let columns = Box::pin(stage::query::infer_schema(planner, parse::arguments(options)?)).await?;
            return Ok((mention(columns, None), Vec::new()));
        }
        Target::Name(name)
            if let Some(subject) = &planner.nesting.subject
                && Name::of(name)?.0 == [Ident::exact(SUBJECT)] =>
        {
            let provider = Arc::new(EmptyTable::new(Arc::clone(&subject.columns)));
            return Ok((Mention { variant: None, ..mention(provider, None) }, Vec::new()));
        }
        Target::Name(name) => {
            let path = planner.session.table(&Name::of(name)?)?;
            if path.schema.stored() == INFORMATION_SCHEMA {
                if !is_plain {
                    return Err(Error::Unsupported(format!("time travel on {INFORMATION_SCHEMA}")));
                }
                return Ok((mention(information_schema::table(&planner.view, &path).await?, None), Vec::new()));
            }
            let needed = if request.is_target { Privileges::ANY } else { Privileges::SELECT };
            match find_relation(&planner.view, &path, needed).await? {
                (Relation::Table(table), metadata_table) => (table.located(), Some(*table), metadata_table),
                (Relation::Stream(_), _) if !is_plain => return Err(Error::unsupported("time travel on a stream")),
                (Relation::Stream(_), _) if planner.nesting.heads.is_some() || planner.nesting.subject.is_some() => {
                    return Err(Error::unsupported("a stream in a dynamic table, a materialized view or a policy"));
                }
                (Relation::Stream(item), _) => {
                    let (changes, table) = stream::read(planner, &item).await?;
                    return Ok((mention(changes, None), vec![table]));
                }
                (Relation::View(_), _) if !is_plain => return Err(Error::unsupported("time travel on a view")),
                (Relation::View(view), _) => {
                    let (provider, read) = Box::pin(planner.expand(&view)).await?;
                    return Ok((mention(provider, None), read));
                }
            }
        }
    };
    let own = read.as_ref().filter(|_| metadata_table.is_none());
    if let Some(TableVersion::Changes { changes, at, end }) = &request.version {
        let own = own.ok_or_else(|| Error::unsupported("CHANGES of anything but a table of the catalog"))?;
        if own.external.as_ref().is_some_and(|it| it.format != TableFormat::Iceberg) {
            return Err(Error::unsupported("CHANGES of an external table that is not an Iceberg one"));
        }
        let head = table.state(session_version(planner, &table, None))?;
        return Ok((
            mention(stream::clause(planner, own, head, (changes, at, end.as_ref())).await?, None),
            vec![own.clone()],
        ));
    } else if let Some((own, derivation)) =
        own.and_then(|own| Some((own, own.derivation.as_ref().filter(|it| it.is_view)?)))
    {
        if !is_plain {
            return Err(Error::unsupported("time travel on a materialized view"));
        }
        let mut rows = derived::view::read(planner, own, derivation).await?;
        if let Some(shield) = planner.shield(own, &table.state(None)?).await? {
            rows = shield.cover(rows, &format!("{}#stored{variant}", own.path()), None)?;
        }
        return Ok((mention(rows, None), vec![own.clone()]));
    }
    let version = match &request.version {
        Some(clause)
            if let Some(own) = own
                && planner.stream_in(clause)?.is_some() =>
        {
            let start = stream::state_at(planner, own, clause).await?.snapshot;
            Some(Version::Snapshot(
                start.ok_or_else(|| Error::option("STREAM", "the table was empty at its offset"))?.snapshot_id,
            ))
        }
        Some(clause) => Some(planner.version(Some(&table.metadata), clause)?),
        None => session_version(planner, &table, metadata_table),
    };
    let branch = match &version {
        None | Some(Version::Current) => Some(MAIN_BRANCH.to_owned()),
        Some(Version::Ref(name)) => Some(name.clone()),
        Some(_) => None,
    };
    let head = read.clone().filter(|table| table.external.is_none()).zip(branch);
    let ties = read.as_ref().map(|table| table.ties.clone()).unwrap_or_default();
    let (table, version) =
        match planner.view.delta_at(&table, &ties, version.as_ref().unwrap_or(&Version::Current)).await? {
            Some(earlier) => (earlier, None),
            None => (table, version),
        };
    let mut state = table.state(version)?;
    let source =
        own.filter(|own| is_plain && own.external.as_ref().is_none_or(External::is_plain)).map(|own| own.id.clone());
    if let Some(chosen) = source.as_ref().and_then(|id| planner.nesting.heads.as_ref()?.get(id)) {
        let gone = || calve_catalog::Error::ConcurrentChange { table: state.name.clone(), what: "history" };
        state.snapshot = chosen.map(|id| state.metadata.snapshot(id).cloned().ok_or_else(gone)).transpose()?;
    }
    let shield = match &read {
        Some(read) => planner.shield(read, &state).await?,
        None => None,
    };
    if let Some((kind, read)) = metadata_table.zip(read.as_ref()) {
        use inspect::Kind::{Files, Manifests, Partitions, Snapshots};
        let tells = match kind {
            Files | Manifests | Partitions => planner.is_restricted(read).await?,
            Snapshots => shield.as_ref().is_some_and(Shield::filters_rows),
            _ => false,
        };
        if tells {
            let reason = "restricts this user, and this metadata table would get around it";
            return Err(Error::Restricted(format!("a policy of table {} {reason}", state.name)));
        }
    }
    let read = Vec::from_iter(read);
    if let Some(kind) = metadata_table {
        let catalog = Arc::clone(&planner.engine.catalog);
        return Ok((mention(inspect::provider(catalog, state, kind, planner.session.time_zone())?, None), read));
    }
    let shield = shield.map(|shield| (shield, format!("{}#stored{variant}", state.name)));
    let rows = Rows { table, state, head, shield, source };
    Ok((mention(rows.provider(planner, Vec::new(), None)?, Some(Arc::new(rows))), read))
}

/// The session's branch, for what depends on a snapshot and has not been given one.
fn session_version(planner: &Planner<'_>, table: &Located, metadata_table: Option<inspect::Kind>) -> Option<Version> {
    use inspect::Kind::{Files, Manifests, Partitions};
    let is_pinned = table.external.as_ref().is_some_and(|external| external.snapshot_id.is_some());
    let follows = !is_pinned && matches!(metadata_table, None | Some(Files | Manifests | Partitions));
    let branch = planner.session.branch(&table.metadata);
    (follows && branch != MAIN_BRANCH).then(|| Version::Ref(branch.to_owned()))
}

/// The table or view of this name, or failing that the table whose metadata table it is, as `t$files` is of `t`.
pub(crate) async fn find_relation(
    view: &View,
    path: &TablePath,
    needed: Privileges,
) -> Result<(Relation, Option<inspect::Kind>)> {
    match view.relation(path, needed).await {
        Err(calve_catalog::Error::NotFound(ObjectPath::Table(_)) | calve_catalog::Error::Access(_))
            if let Some((name, suffix)) = path.table.value.rsplit_once('$')
                && let Some(kind) = inspect::Kind::parse(&suffix.to_lowercase()) =>
        {
            let name = Ident { value: name.to_owned(), quoted: path.table.quoted };
            Ok((Relation::Table(view.table_for(&path.parent().table(name), needed).await?.into()), Some(kind)))
        }
        found => Ok((found?, None)),
    }
}

/// `iceberg_scan('location', option => value, ...)`.
fn external(planner: &Planner<'_>, format: TableFormat, arguments: &TableFunctionArgs) -> Result<External> {
    let scan = mention::scan_name(format);
    let usage = || Error::option(format!("call of {scan}"), format!("write {scan}('location', option => value)"));
    let (Some((FunctionArg::Unnamed(FunctionArgExpr::Expr(location)), options)), None) =
        (arguments.args.split_first(), &arguments.settings)
    else {
        return Err(usage());
    };
    let option = |argument: &FunctionArg| {
        let (name, value) = match argument {
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => (name, value),
            FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::BinaryOp { left, op: BinaryOperator::Eq, right }))
                if let Expr::Identifier(name) = left.as_ref() =>
            {
                (name, right.as_ref())
            }
            _ => return Err(usage()),
        };
        Ok((name.value.clone(), Constant::of(planner, value, &name.value)?.text()?))
    };
    let location = Constant::of(planner, location, "the location of a scan")?;
    if !location.data_type().is_string() {
        return Err(usage());
    }
    parse::external(format, &location.text()?, options.iter().map(option).try_collect()?)
}

impl RelationPlanner for Tables {
    fn plan_relation(
        &self,
        factor: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> DfResult<RelationPlanning> {
        let TableFactor::Table { name, alias, .. } = &factor else {
            return Ok(RelationPlanning::Original(factor.into()));
        };
        let Some(mention) = self.mention(name) else { return Ok(RelationPlanning::Original(factor.into())) };
        let name = context.object_name_to_table_reference(name.clone())?;
        let scan = |name| LogicalPlanBuilder::scan(name, provider_as_source(Arc::clone(&mention.provider)), None);
        let plan = match &mention.variant {
            Some(variant) => scan(TableReference::bare(format!("{}#{variant}", name.table())))?.alias(name)?,
            None => scan(name)?,
        };
        // An alias that renames the columns must list them all.
        let mut alias = alias.clone();
        if let Some(alias) = alias.as_mut().filter(|alias| !alias.columns.is_empty()) {
            let hidden = mention.hidden.iter().map(|column| ast::Ident::with_quote('"', &column.name));
            alias.columns.extend(hidden.map(|name| TableAliasColumnDef { name, data_type: None }));
        }
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan.build()?, alias))))
    }
}
