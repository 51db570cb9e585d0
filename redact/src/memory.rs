//! What a redactor remembers about a run from one batch to the next.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;
use testlake_proto::{Attempt, Run, Test};

use crate::learned::RunSecrets;
use crate::masker::Numbers;

/// The runs that one redactor follows at once. The one longest silent is forgotten first.
const MAX_RUNS: usize = 256;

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

    pub(crate) fn restore(self, attempt: &mut Attempt) {
        (attempt.test, attempt.variant, attempt.parameters) = (self.test, self.variant, self.parameters);
    }
}

/// An attempt whose result is still to come.
pub(crate) struct OpenAttempt {
    /// As first published: a value learned later must not move its other fragments to another test.
    pub(crate) masked_identity: Identity,
    pub(crate) numbers: Numbers,
    pub(crate) is_secret_on_screen: bool,
}

#[derive(Default)]
pub(crate) struct RunMemory {
    pub(crate) learned: RunSecrets,
    /// By identity as sent, and retry.
    pub(crate) open: HashMap<(Identity, u32), OpenAttempt>,
    /// For each test whose name was masked: the tests as sent that came to share it, numbered in order.
    pub(crate) namesakes: HashMap<String, HashMap<String, u32>>,
}

#[derive(Default)]
pub(crate) struct Memory {
    runs: VecDeque<(RunKey, RunMemory)>,
}

type RunKey = [String; 3];

impl Memory {
    pub(crate) fn take(&mut self, run: &Run) -> (RunKey, RunMemory) {
        let key = [&run.project, &run.package, &run.id].map(String::clone);
        let position = self.runs.iter().position(|(known, _)| *known == key);
        position.and_then(|position| self.runs.remove(position)).unwrap_or((key, RunMemory::default()))
    }

    pub(crate) fn keep(&mut self, key: RunKey, memory: RunMemory) {
        if !memory.learned.is_empty() || !memory.open.is_empty() || !memory.namesakes.is_empty() {
            self.runs.push_front((key, memory));
            self.runs.truncate(MAX_RUNS);
        }
    }
}
