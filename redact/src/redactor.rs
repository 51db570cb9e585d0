//! The order of the work on a batch, and what carries over to the next.

use testlake_proto::{Attempt, Batch, Run, test_id};

use crate::learned::{Learned, RunSecrets};
use crate::masker::{CleanTexts, Masker, secret_entry};
use crate::memory::{Identity, Memory, OpenAttempt, RunMemory};
use crate::names::is_wordy;
use crate::redacted::Redacted;
use crate::span::{Kind, PLACEHOLDER_START};
use crate::{attempt, overflow, step};

/// A pass can teach a value that an earlier field also holds, and so on; real chains are two long.
const MAX_PASSES: usize = 4;

/// Which runs' secrets a redactor remembers between batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recall {
    /// For the processor: a message must give the same rows whenever it is replayed.
    Nothing,
    /// For the gateway, where a whole batch may be sent twice but fragments belong together.
    LiveRuns,
    /// For a publisher, which sees a source from its start.
    EveryRun,
}

pub struct Redactor {
    recall: Recall,
    clean: CleanTexts,
    memory: Memory,
    environment: Vec<(String, Kind)>,
}

impl Redactor {
    pub fn new(recall: Recall) -> Self {
        Self { recall, clean: CleanTexts::default(), memory: Memory::default(), environment: Vec::new() }
    }

    /// Hunts the values of the variables whose names announce a secret, in every run.
    pub fn learn_environment(&mut self, variables: impl IntoIterator<Item = (String, String)>) {
        let secrets = variables.into_iter().filter(|(_, value)| value.len() >= 6 && !is_wordy(value));
        self.environment
            .extend(secrets.filter_map(|(name, value)| secret_entry(&name, &value).map(|kind| (value, kind))));
    }

    /// Starts a new source, whose rows must not depend on what was read before it.
    pub fn forget(&mut self) {
        self.memory = Memory::default();
    }

    /// `batch` must have been validated.
    pub fn redact(&mut self, batch: Batch) -> Redacted {
        let Batch { run, mut attempts, version: _ } = batch;
        let mut run = run.unwrap_or_default();
        let (key, mut memory) = self.memory.take(&run);

        let nothing_learned = RunSecrets::default();
        let mut masker = Masker::new(&mut self.clean, &nothing_learned);
        mask_run_identity(&mut masker, &mut run);
        let mut declared = Learned::default();
        let environment = run.environment.iter().filter_map(|(name, value)| Some((value, secret_entry(name, value)?)));
        for (value, kind) in environment.chain(self.environment.iter().map(|(value, kind)| (value, *kind))) {
            if !memory.learned.contains(value.trim()) {
                declared.learn(value, kind);
            }
        }
        memory.learned.absorb(declared);

        for attempt in &mut attempts {
            self.mask_attempt(&run, attempt, &mut memory);
        }
        mask_run_details(&mut Masker::new(&mut self.clean, &memory.learned), &mut run);

        if self.recall == Recall::EveryRun || (self.recall == Recall::LiveRuns && run.live) {
            self.memory.keep(key, memory);
        }
        Redacted::new(run, attempts)
    }

    fn mask_attempt(&mut self, run: &Run, attempt: &mut Attempt, memory: &mut RunMemory) {
        let is_open = attempt.final_result().is_none();
        let sent = (Identity::of(attempt), attempt.retry);
        let earlier = if memory.open.is_empty() { None } else { memory.open.remove(&sent) };

        let mut masker = Masker::new(&mut self.clean, &memory.learned);
        let mut is_secret_on_screen = attempt.steps.iter().any(step::shows_secret);
        let mut pinned = None;
        if let Some(earlier) = earlier {
            masker.numbers = earlier.numbers;
            is_secret_on_screen |= earlier.is_secret_on_screen;
            pinned = Some(earlier.masked_identity);
        }
        attempt::learn_declared(&mut masker, attempt);
        for _ in 0..MAX_PASSES {
            attempt::mask_identity(&mut masker, attempt);
            attempt::mask_evidence(&mut masker, attempt, is_secret_on_screen);
            if !masker.learn_found() {
                break;
            }
        }
        let Masker { learned, numbers, .. } = masker;
        memory.learned.absorb(learned);

        match pinned {
            Some(identity) => identity.restore(attempt),
            None if !numbers.is_empty() => number_namesakes(run, attempt, &sent.0, memory),
            None => {}
        }
        if is_open {
            memory
                .open
                .insert(sent, OpenAttempt { masked_identity: Identity::of(attempt), numbers, is_secret_on_screen });
        }
        overflow::move_long_texts(attempt);
    }
}

/// Keeps apart tests that differ only in what was masked.
fn number_namesakes(run: &Run, attempt: &mut Attempt, sent: &Identity, memory: &mut RunMemory) {
    let masked_id = test_id(run, attempt);
    let as_sent = Attempt { test: sent.test.clone(), parameters: sent.parameters.clone(), ..Attempt::default() };
    let sent_id = test_id(run, &as_sent);
    let Some(test) = attempt.test.as_mut().filter(|_| sent_id != masked_id) else { return };
    let namesakes = memory.namesakes.entry(format!("{masked_id} {}", attempt.variant)).or_default();
    let next = namesakes.len() as u32;
    // Far above the repeats that an importer has already numbered.
    const STRIDE: u32 = 1 << 12;
    test.occurrence = test.occurrence.wrapping_add(namesakes.entry(sent_id).or_insert(next).wrapping_mul(STRIDE));
}

/// By rule alone: a value learned later must not split the run.
fn mask_run_identity(masker: &mut Masker<'_>, run: &mut Run) {
    for text in [&mut run.id, &mut run.project, &mut run.package, &mut run.source] {
        let sent = text.clone();
        masker.text(text);
        // Two ids that differ only in what was masked are still two runs.
        if *text != sent && !sent.contains(PLACEHOLDER_START) {
            text.push_str(&testlake_proto::content_digest(sent.as_bytes())[..6]);
        }
    }
}

fn mask_run_details(masker: &mut Masker<'_>, run: &mut Run) {
    // No `..`: a new field does not compile until it is given a rule here.
    let Run {
        commit,
        branch,
        environment,
        errors,
        build_url,
        report,
        // `mask_run_identity` sees to these.
        id: _,
        project: _,
        package: _,
        source: _,
        // No text.
        started_at: _,
        finished_at: _,
        shard: _,
        shards: _,
        batch: _,
        batches: _,
        cut_off: _,
        live: _,
    } = run;
    for _ in 0..MAX_PASSES {
        masker.masks_learned_words = false;
        for text in [&mut *commit, branch, build_url, report] {
            masker.text(text);
        }
        masker.masks_learned_words = true;
        masker.map(environment);
        for error in errors.iter_mut() {
            masker.text(error);
        }
        if !masker.learn_found() {
            break;
        }
    }
    for error in errors {
        if let Some(short) = overflow::shortened(error, "") {
            *error = short;
        }
    }
}
