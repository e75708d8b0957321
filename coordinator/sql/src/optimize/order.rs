//! Finds the cheapest order in which to join some inputs.

use std::rc::Rc;

use itertools::Itertools;

use super::estimate::{Values, pairs_per_match};

/// Every order of up to so many inputs is tried. More are first brought down to that, smallest result first.
const MOST_SEARCHED: usize = 9;
/// The work for a row that is built into a table and for one that probes it, beside 1 for a row of the result.
const BUILD: f64 = 3.0;
const PROBE: f64 = 0.5;

/// A set of inputs, as bits.
pub(super) type Inputs = u64;

pub(super) struct Graph {
    pub(super) rows: Vec<f64>,
    /// Sets of keys that are all equal, each with its input.
    pub(super) classes: Vec<Vec<(Inputs, Values)>>,
    /// Other conditions: the inputs that each needs, and the share of rows that it passes.
    pub(super) conditions: Vec<(Inputs, f64)>,
}

pub(super) struct Tree {
    pub(super) inputs: Inputs,
    pub(super) sides: Option<[Rc<Tree>; 2]>,
    pub(super) rows: f64,
    cost: f64,
}

impl Graph {
    pub(super) fn best(&self) -> Option<Rc<Tree>> {
        let leaf = |(index, &rows): (usize, _)| Rc::new(Tree { inputs: 1 << index, sides: None, rows, cost: 0.0 });
        let mut trees: Vec<Rc<Tree>> = self.rows.iter().enumerate().map(leaf).collect();
        while trees.len() > MOST_SEARCHED {
            let joins = trees.iter().tuple_combinations().map(|(one, other)| self.join(one, other));
            let (_, next) = joins.min_by(|a, b| b.0.cmp(&a.0).then(a.1.rows.total_cmp(&b.1.rows)))?;
            trees.retain(|tree| tree.inputs & next.inputs == 0);
            trees.push(Rc::new(next));
        }
        self.search(&trees, false).or_else(|| self.search(&trees, true))
    }

    /// The best tree for each subset, from those of its halves. Without `may_cross`, conditions must connect them.
    fn search(&self, trees: &[Rc<Tree>], may_cross: bool) -> Option<Rc<Tree>> {
        let mut best: Vec<Option<Rc<Tree>>> = vec![None; 1 << trees.len()];
        for set in 1..best.len() {
            if set.is_power_of_two() {
                best[set] = Some(Rc::clone(&trees[set.ilog2() as usize]));
                continue;
            }
            let halves = std::iter::successors(Some((set - 1) & set), |&half| (half > 0).then(|| (half - 1) & set));
            let joins = halves.filter(|&half| half < set ^ half).filter_map(|half| {
                let (is_connected, tree) = self.join(best[half].as_ref()?, best[set ^ half].as_ref()?);
                (is_connected || may_cross).then_some(tree)
            });
            best[set] = joins.min_by(|a, b| a.cost.total_cmp(&b.cost)).map(Rc::new);
        }
        best.pop()?
    }

    /// Says too whether the join has a key or a condition.
    fn join(&self, one: &Rc<Tree>, other: &Rc<Tree>) -> (bool, Tree) {
        let key = |class: &[(Inputs, Values)], side: &Tree| {
            let keys = class.iter().filter(|(input, _)| input & side.inputs != 0).map(|&(_, values)| values);
            keys.min_by(|a, b| a.origin_rows.total_cmp(&b.origin_rows))
        };
        let keys = self.classes.iter().filter_map(|class| key(class, one).zip(key(class, other))).collect_vec();
        let inputs = one.inputs | other.inputs;
        let is_new = |needs: Inputs| needs & !inputs == 0 && needs & one.inputs != 0 && needs & other.inputs != 0;
        let share: f64 = self.conditions.iter().filter(|(needs, _)| is_new(*needs)).map(|(_, share)| share).product();
        let pairs = (one.rows * other.rows / pairs_per_match(&keys)).clamp(1.0, 1e30);
        let cost = one.cost + other.cost + BUILD * one.rows.min(other.rows) + PROBE * one.rows.max(other.rows) + pairs;
        let sides = Some([Rc::clone(one), Rc::clone(other)]);
        let is_connected = !keys.is_empty() || self.conditions.iter().any(|(needs, _)| is_new(*needs));
        (is_connected, Tree { inputs, sides, rows: (pairs * share).max(1.0), cost })
    }
}
