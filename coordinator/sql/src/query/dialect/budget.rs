//! The limit on how far a statement grows as its aliases and functions are written out, which can double it at each step.

use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::sql::sqlparser::ast::{Expr, Visit};

use crate::query::syntax::check_copy;
use crate::walk::each_expr;
use crate::{Error, Result};

const PARTS: usize = 10_000;
const PARTS_FOR_EACH_WRITTEN: usize = 100;

/// How many parts of expressions may still be copied.
pub(in crate::query) struct Budget(AtomicUsize);

fn size(syntax: &impl Visit) -> usize {
    let mut parts = 0;
    each_expr(syntax, |_| parts += 1);
    parts
}

impl Budget {
    pub(in crate::query) fn of(written: &impl Visit) -> Self {
        Self((PARTS + size(written) * PARTS_FOR_EACH_WRITTEN).into())
    }

    /// Adds what it takes to use a function's body once.
    pub(super) fn allow(&self, body: &impl Visit) {
        self.0.fetch_add(size(body), Ordering::Relaxed);
    }

    /// Called before the copies are made.
    pub(super) fn spend(&self, syntax: &impl Visit, copies: usize) -> Result<()> {
        let left = self.0.load(Ordering::Relaxed).checked_sub(size(syntax).saturating_mul(copies));
        left.map(|left| self.0.store(left, Ordering::Relaxed)).ok_or_else(|| {
            Error::TooLarge(format!(
                "writing out its aliases and functions adds more than {PARTS} parts, and {PARTS_FOR_EACH_WRITTEN} for \
                 each of its own; compute what is used several times in a subquery"
            ))
        })
    }

    /// For a value that is to stand in so many places, and must be the same in all.
    pub(super) fn repeat(&self, value: &Expr, places: usize) -> Result<()> {
        if places > 1 { check_copy(value).and_then(|()| self.spend(value, places - 1)) } else { Ok(()) }
    }
}
