//! What redactors remember about a run from one batch to the next.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};

use foldhash::HashMap;
use testlake_proto::{Attempt, Run, Test};

use crate::exposure::Exposure;
use crate::learned::Learned;
use crate::masker::Numbers;
use crate::published::Published;

/// The runs that are followed at once.
const MAX_RUNS: usize = 2048;
/// Of those, the ones whose fragments are kept.
const MAX_RUNS_WITH_FRAGMENTS: usize = 32;

/// The fields that name an attempt.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    pub(crate) test: Option<Test>,
    pub(crate) variant: String,
    pub(crate) parameters: BTreeMap<String, String>,
}

impl Identity {
    pub(crate) fn of(attempt: &Attempt) -> Self {
        Self { test: attempt.test.clone(), variant: attempt.variant.clone(), parameters: attempt.parameters.clone() }
    }
}

/// An attempt whose result is still to come.
pub(crate) struct OpenAttempt {
    /// As first published: a value learned later must not move its other fragments to another test.
    pub(crate) test_id: String,
    pub(crate) variant: String,
    pub(crate) numbers: Numbers,
    pub(crate) exposure: Exposure,
}

/// For each test whose name was masked: the tests as sent that came to share it, numbered in order.
pub(crate) type Namesakes = HashMap<String, HashMap<String, u32>>;

#[derive(Default)]
pub(crate) struct RunMemory {
    pub(crate) is_live: bool,
    pub(crate) learned: Learned,
    /// By identity as sent, and retry.
    pub(crate) open: HashMap<(Identity, u32), OpenAttempt>,
    pub(crate) namesakes: Namesakes,
    /// By source, since a correction goes out in a batch of its own source.
    pub(crate) published: HashMap<String, Published>,
}

impl RunMemory {
    fn is_empty(&self) -> bool {
        !self.is_live && self.learned.is_empty() && self.namesakes.is_empty()
    }
}

struct Followed {
    /// Project, package and id.
    key: [String; 3],
    memory: Arc<Mutex<RunMemory>>,
    has_fragments: bool,
}

/// Past the `limit`, the one longest silent of the project that has most, so that no project can crowd out another.
fn surplus(runs: &VecDeque<Followed>, counts: impl Fn(&Followed) -> bool, limit: usize) -> Option<usize> {
    let counted = || runs.iter().enumerate().filter(|(_, run)| counts(run));
    counted().nth(limit)?;
    let mut projects = HashMap::<&str, (usize, usize)>::default();
    for (position, run) in counted() {
        let (count, last) = projects.entry(&run.key[0]).or_default();
        (*count, *last) = (*count + 1, position);
    }
    projects.into_values().max().map(|(_, position)| position)
}

/// Clones share it. Each run has a lock of its own, so a slow batch holds up no other run.
#[derive(Clone, Default)]
pub(crate) struct Memory(Arc<Mutex<VecDeque<Followed>>>);

impl Memory {
    /// A run that is not followed yet is remembered only if `keeps`.
    pub(crate) fn of(&self, run: &Run, keeps: bool) -> Arc<Mutex<RunMemory>> {
        let mut runs = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let key = [&run.project, &run.package, &run.id].map(String::clone);
        let known = runs.iter().position(|known| known.key == key).and_then(|position| runs.remove(position));
        if known.is_none() && !keeps {
            return Arc::default();
        }
        runs.pop_front_if(|Followed { memory, .. }| {
            Arc::strong_count(memory) == 1 && memory.try_lock().is_ok_and(|latest| latest.is_empty())
        });
        let memory = known.map(|known| known.memory).unwrap_or_default();
        runs.push_front(Followed { key, memory: memory.clone(), has_fragments: true });
        if let Some(position) = surplus(&runs, |_| true, MAX_RUNS) {
            runs.remove(position);
        }
        while let Some(position) = surplus(&runs, |run| run.has_fragments, MAX_RUNS_WITH_FRAGMENTS) {
            let silent = &mut runs[position];
            silent.has_fragments = silent.memory.try_lock().map(|mut memory| memory.published.clear()).is_err();
            if silent.has_fragments {
                break;
            }
        }
        memory
    }
}
