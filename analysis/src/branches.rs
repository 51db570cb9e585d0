//! Which branch of a package is its default one. A wrong guess would let a branch's second push through the gate.

use std::cmp::Reverse;

use foldhash::HashMap;

use crate::ledger::{DAY_MICROS, Run};
use crate::{Catalogue, Text};

/// The first that a package has.
const NAMES: [&str; 7] = ["main", "master", "trunk", "develop", "mainline", "development", "dev"];
/// A branch of another name counts only when it has lasted as few changes do.
const MIN_RUNS: usize = 20;
const MIN_AGE: i64 = 14 * DAY_MICROS;

/// By project and package. Runs that name no branch are the default one where no other is. `runs` are oldest first.
pub(crate) fn default_branches(catalogue: &Catalogue, runs: &[Run]) -> HashMap<(Text, Text), Text> {
    let mut branches = HashMap::<_, HashMap<Text, Vec<i64>>>::default();
    for Run { origin, started_at, .. } in runs {
        branches
            .entry((origin.project, origin.package))
            .or_default()
            .entry(origin.branch)
            .or_default()
            .push(*started_at);
    }
    let rank = |(branch, starts): (Text, Vec<i64>)| {
        let (name, has_lasted) =
            (&catalogue[branch], starts.len() >= MIN_RUNS && starts[starts.len() - 1] - starts[0] >= MIN_AGE);
        let usual = NAMES.iter().rev().position(|usual| *usual == name);
        (usual.is_some() || has_lasted || name.is_empty()).then_some(((usual, starts.len(), Reverse(name)), branch))
    };
    let default =
        |own: HashMap<_, _>| own.into_iter().filter_map(rank).max_by_key(|(rank, _)| *rank).map(|(_, branch)| branch);
    branches.into_iter().filter_map(|(package, own)| Some((package, default(own)?))).collect()
}
