//! The procedures of upkeep, as Trino spells them, and Snowflake's search optimization.

use std::collections::BTreeMap;
use std::time::Duration;

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::{Kind, Name, TableAction};
use crate::{Error, Result, parse_duration};

#[derive(Debug)]
pub(crate) enum Upkeep {
    Table { name: Name, if_exists: bool, procedure: Procedure },
    PurgeDropped,
}

#[derive(Debug)]
pub(crate) enum Procedure {
    Optimize { small_size: Option<u64>, filter: Option<Box<Expr>> },
    RewriteManifests,
    RefreshStatistics,
    ExpireSnapshots { age: Option<Duration> },
    RemoveOrphans { age: Option<Duration>, is_dry_run: bool },
}

impl Upkeep {
    pub(crate) fn is_dry_run(&self) -> bool {
        matches!(self, Self::Table { procedure: Procedure::RemoveOrphans { is_dry_run: true, .. }, .. })
    }
}

const AGE: &str = "retention_threshold";
const SIZE: &str = "file_size_threshold";
const DRY_RUN: &str = "dry_run";

/// What follows `ALTER TABLE name`, if it is a procedure of upkeep.
pub(super) fn alter_table(cursor: &mut Cursor, name: &Name, if_exists: bool) -> Result<Option<Kind>> {
    let procedure = if cursor.accept("EXECUTE OPTIMIZE") || cursor.accept("RECLUSTER") {
        let small_size = Arguments::read(cursor, "optimize", &[SIZE])?.get(SIZE, |text| {
            let size = calve_catalog::parameters::parse_size(text);
            size.map(i64::unsigned_abs).ok_or("give a size such as '128MB'")
        })?;
        Procedure::Optimize {
            small_size,
            filter: cursor.accept("WHERE").then(|| cursor.expr().map(Box::new)).transpose()?,
        }
    } else if cursor.accept("EXECUTE REWRITE_MANIFESTS") || cursor.accept("EXECUTE OPTIMIZE_MANIFESTS") {
        Arguments::read(cursor, "rewrite_manifests", &[]).map(|_| Procedure::RewriteManifests)?
    } else if cursor.accept("EXECUTE REFRESH_STATISTICS") {
        Arguments::read(cursor, "refresh_statistics", &[]).map(|_| Procedure::RefreshStatistics)?
    } else if cursor.accept("EXECUTE EXPIRE_SNAPSHOTS") {
        Procedure::ExpireSnapshots {
            age: Arguments::read(cursor, "expire_snapshots", &[AGE])?.get(AGE, parse_duration)?,
        }
    } else if cursor.accept("EXECUTE REMOVE_ORPHAN_FILES") {
        let given = Arguments::read(cursor, "remove_orphan_files", &[AGE, DRY_RUN])?;
        let is_dry_run = given.get(DRY_RUN, |flag| flag.to_lowercase().parse().map_err(|_| "give true or false"))?;
        Procedure::RemoveOrphans { age: given.get(AGE, parse_duration)?, is_dry_run: is_dry_run.unwrap_or(false) }
    } else {
        return Ok(None);
    };
    Ok(Some(Kind::Upkeep(Upkeep::Table { name: name.clone(), if_exists, procedure }.into())))
}

/// What follows `ALTER ACCOUNT EXECUTE`.
pub(super) fn alter_account(cursor: &mut Cursor) -> Result<Kind> {
    if !cursor.accept("PURGE_DROPPED") {
        return Err(cursor.unsupported_word("ALTER ACCOUNT EXECUTE", "purge_dropped"));
    }
    Arguments::read(cursor, "purge_dropped", &[]).map(|_| Kind::Upkeep(Upkeep::PurgeDropped.into()))
}

struct Arguments(BTreeMap<&'static str, String>);

impl Arguments {
    /// Each is `name => value`, or a value in the place of its name among `known`.
    fn read(cursor: &mut Cursor, procedure: &str, known: &[&'static str]) -> Result<Self> {
        let mut given = BTreeMap::new();
        if cursor.at_token(&Token::LParen) {
            cursor.list_or_empty(|cursor| {
                let name = match cursor.peek(1) {
                    Token::RArrow | Token::Eq => cursor.ident().inspect(|_| cursor.advance())?.value.to_lowercase(),
                    _ => known
                        .get(given.len())
                        .map_or_else(|| format!("number {}", given.len() + 1), |it| (*it).to_owned()),
                };
                let unknown = || Error::Unsupported(format!("the argument {name} of {procedure}"));
                let name = known.iter().find(|known| **known == name).ok_or_else(unknown)?;
                given.insert(*name, cursor.value()?).map_or(Ok(()), |_| Err(Error::Repeated((*name).to_owned())))
            })?;
        }
        Ok(Self(given))
    }

    fn get<T>(&self, name: &str, parse: impl Fn(&str) -> Result<T, &'static str>) -> Result<Option<T>> {
        let parsed = |text: &String| parse(text).map_err(|hint| Error::option(format!("{name} '{text}'"), hint));
        self.0.get(name).map(parsed).transpose()
    }
}

/// `ADD` or `DROP SEARCH OPTIMIZATION`, if that comes next.
pub(super) fn search_optimization(cursor: &mut Cursor) -> Result<Option<TableAction>> {
    let is_added = cursor.accept("ADD SEARCH OPTIMIZATION");
    if !is_added && !cursor.accept("DROP SEARCH OPTIMIZATION") {
        return Ok(None);
    }
    let column = |cursor: &mut Cursor| (!cursor.accept_token(&Token::Mul)).then(|| cursor.dotted()).transpose();
    let method = |cursor: &mut Cursor| match cursor.peek(1) == &Token::LParen {
        true if cursor.accept("EQUALITY") => cursor.list(column),
        false if !is_added => Ok(vec![Some(cursor.dotted()?)]),
        _ => Err(cursor.unsupported_word("SEARCH OPTIMIZATION ON", "EQUALITY(column)")),
    };
    let named = if cursor.accept("ON") { cursor.separated(method)?.concat() } else { vec![None] };
    Ok(Some(TableAction::Search { is_added, columns: named.into_iter().collect() }))
}
