//! The order of the work on a batch, and what carries over to the next.

use std::sync::{Arc, PoisonError};

use testlake_proto::{Attempt, Batch, Run, Timestamp, test_id};

use crate::exposure::Exposure;
use crate::learned::Learned;
use crate::masker::{CleanTexts, Masker, Numbers};
use crate::memory::{Identity, Memory, Namesakes, OpenAttempt, RunMemory};
use crate::names::is_wordy;
use crate::pixels::{self, Readings, Screen};
use crate::preview::{self, Finding};
use crate::project::{BUILT_IN, Project, Rulebook};
use crate::redacted::Redacted;
use crate::span::Kind;
use crate::{attempt, overflow, run};

/// Above the numbers that an attempt's first masking gave out.
const FIRST_LATE_NUMBER: usize = 1001;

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
    rules: Arc<Rulebook>,
    clean: CleanTexts,
    memory: Memory,
    environment: Vec<(String, Kind)>,
    is_hurried: bool,
    findings: Option<Vec<Finding>>,
}

/// The work on one batch.
struct Work<'a> {
    run: &'a Run,
    project: &'a Project,
    memory: &'a mut RunMemory,
    clean: &'a mut CleanTexts,
    /// What this batch has taught.
    taught: Learned,
}

/// An attempt whose texts are masked.
struct Masked<'a> {
    attempt: &'a mut Attempt,
    exposure: Exposure,
    numbers: Numbers,
    /// How many values the batch had taught by its end.
    knew: usize,
}

impl Redactor {
    pub fn new(recall: Recall) -> Self {
        let (rules, clean, memory, environment) = Default::default();
        Self { recall, rules, clean, memory, environment, is_hurried: false, findings: None }
    }

    /// One for another thread, which remembers the same runs.
    pub fn sibling(&self) -> Self {
        Self { memory: self.memory.clone(), rules: self.rules.clone(), ..Self::new(self.recall) }
    }

    pub fn set_rules(&mut self, rules: Arc<Rulebook>) {
        self.rules = rules;
    }

    /// In a hurry, an image is read only where it would otherwise be withheld.
    pub fn set_hurried(&mut self, is_hurried: bool) {
        self.is_hurried = is_hurried;
    }

    /// What was taken out since the last call. The first call starts the record.
    pub fn take_findings(&mut self) -> Vec<Finding> {
        self.findings.replace(Vec::new()).unwrap_or_default()
    }

    /// Hunts the values of the variables whose names announce a secret, in every run.
    pub fn learn_environment(&mut self, variables: impl IntoIterator<Item = (String, String)>) {
        let secrets = variables.into_iter().filter(|(_, value)| value.len() >= 6 && !is_wordy(value));
        self.environment
            .extend(secrets.filter_map(|(name, value)| BUILT_IN.secret_entry(&name, &value).map(|kind| (value, kind))));
    }

    /// Starts a new source, whose rows must not depend on what was read before it.
    pub fn forget(&mut self) {
        self.memory = Memory::default();
    }

    /// A name or a note that belongs to no run.
    pub fn text(&mut self, project: &str, text: &str) -> String {
        let (rules, mut text) = (self.rules.clone(), text.to_owned());
        Masker::new(&mut self.clean, &Learned::default(), rules.of(project)).text(&mut text);
        text
    }

    /// `batch` must have been validated. The result can also hold revisions of the run's earlier fragments.
    pub fn redact(&mut self, batch: Batch) -> Redacted {
        let (mut run, mut attempts, rules) = (batch.run.unwrap_or_default(), batch.attempts, self.rules.clone());
        let project = rules.of(&run.project);
        let memory =
            self.memory.of(&run, self.recall == Recall::EveryRun || (self.recall == Recall::LiveRuns && run.live));
        let memory = &mut *memory.lock().unwrap_or_else(PoisonError::into_inner);
        memory.is_live |= run.live && self.recall != Recall::Nothing;
        run::mask_identity(&mut Masker::new(&mut self.clean, &Learned::default(), &BUILT_IN), &mut run);

        let mut work = Work { run: &run, project, memory, clean: &mut self.clean, taught: Learned::default() };
        work.learn_environment(&self.environment);
        let mut masked: Vec<Masked<'_>> = attempts.iter_mut().map(|attempt| work.mask(attempt)).collect();
        masked.iter_mut().for_each(|earlier| work.look_back(earlier));
        work.protect_pixels(&mut masked, self.is_hurried);
        let revisions = work.revise_published(&masked);
        for Masked { attempt, numbers, .. } in masked {
            self.findings.iter_mut().for_each(|findings| preview::of_attempt(attempt, &numbers, project, findings));
            overflow::move_long_texts(attempt);
        }
        attempts.extend(revisions);

        let mut masker = Masker::new(&mut self.clean, &memory.learned, project);
        run::mask_details(&mut masker, &mut run);
        self.findings.iter_mut().for_each(|findings| preview::of_run(&run, &masker.numbers, project, findings));
        Redacted::new(run, attempts)
    }
}

impl Work<'_> {
    fn learn_environment(&mut self, of_process: &[(String, Kind)]) {
        let of_run = self
            .run
            .environment
            .iter()
            .filter_map(|(name, value)| Some((value, self.project.secret_entry(name, value)?)));
        let mut declared = Learned::default();
        for (value, kind) in of_run.chain(of_process.iter().map(|(value, kind)| (value, *kind))) {
            if !self.memory.learned.contains(value.trim()) {
                declared.learn(value, kind);
            }
        }
        self.absorb(declared);
    }

    fn absorb(&mut self, learned: Learned) {
        self.taught.extend(&learned);
        self.memory.learned.extend_within_limit(&learned);
    }

    fn mask<'a>(&mut self, attempt: &'a mut Attempt) -> Masked<'a> {
        let sent = (Identity::of(attempt), attempt.retry);
        let mut earlier = if self.memory.open.is_empty() { None } else { self.memory.open.remove(&sent) };
        let mut masker = Masker::new(self.clean, &self.memory.learned, self.project);
        masker.is_live = self.memory.is_live;
        if let Some(earlier) = &mut earlier {
            (masker.numbers, masker.exposure) = (std::mem::take(&mut earlier.numbers), earlier.exposure);
        }
        attempt::mask(&mut masker, attempt);
        if let Some(earlier) = &earlier {
            attempt.variant.clone_from(&earlier.variant);
            keep_test_id(self.run, attempt, &earlier.test_id);
        } else if !masker.numbers.is_empty() {
            number_namesakes(self.run, attempt, &sent.0, &mut self.memory.namesakes);
        }
        if !self.project.is_built_in() {
            // The id is taken first, so that a change of the project's rules splits no history.
            let id = test_id(self.run, attempt);
            attempt::mask_names(&mut masker, attempt);
            keep_test_id(self.run, attempt, &id);
        }
        let Masker { learned, numbers, exposure, .. } = masker;
        self.absorb(learned);

        if earlier.is_some_and(|earlier| earlier.exposure < exposure)
            && let Some(published) = self.memory.published.get_mut(&self.run.source)
        {
            published.suspect_images_of(self.run, attempt);
        }
        if attempt.final_result().is_none() {
            let (test_id, variant, numbers) = (test_id(self.run, attempt), attempt.variant.clone(), numbers.clone());
            self.memory.open.insert(sent, OpenAttempt { test_id, variant, numbers, exposure });
        }
        Masked { attempt, exposure, numbers, knew: self.taught.len() }
    }

    /// Masks what the batch's later attempts have taught.
    fn look_back(&mut self, earlier: &mut Masked<'_>) {
        if earlier.knew < self.taught.len() {
            let taught = std::mem::take(&mut self.taught);
            self.taught = self.mask_again(earlier, taught, 1);
        }
    }

    /// Gives `learned` back.
    fn mask_again(&mut self, masked: &mut Masked<'_>, learned: Learned, first_number: usize) -> Learned {
        let mut masker = Masker::new(self.clean, &self.memory.learned, self.project);
        (masker.learned, masker.first_number) = (learned, first_number);
        (masker.numbers, masker.exposure) = (std::mem::take(&mut masked.numbers), masked.exposure);
        let (id, variant) = (test_id(self.run, masked.attempt), masked.attempt.variant.clone());
        attempt::mask(&mut masker, masked.attempt);
        masked.attempt.variant = variant;
        keep_test_id(self.run, masked.attempt, &id);
        (masked.numbers, masked.exposure) = (masker.numbers, masker.exposure);
        masker.learned
    }

    fn protect_pixels(&self, masked: &mut [Masked<'_>], is_hurried: bool) {
        if !masked.iter().flat_map(|masked| &masked.attempt.captures).any(pixels::has_pixels) {
            return;
        }
        let worth_reading = masked.iter().filter(|masked| !is_hurried || masked.exposure > Exposure::None);
        let unread =
            worth_reading.flat_map(|masked| &masked.attempt.captures).filter(|capture| pixels::awaits_scan(capture));
        let readings = &Readings::read(unread.map(|capture| &*capture.data));
        let late = self.taught.values().filter(|value| !self.memory.learned.contains(value));
        let secrets: &[&str] = &self.memory.learned.values().chain(late).collect::<Vec<_>>();
        for Masked { attempt, exposure, .. } in masked {
            let screen = Screen { project: self.project, exposure: *exposure, secrets, readings };
            attempt
                .captures
                .iter_mut()
                .filter(|capture| pixels::has_pixels(capture))
                .for_each(|capture| pixels::protect(capture, &screen));
        }
    }

    /// Returns the earlier fragments that held what is now known to be secret, without it; and keeps the new ones.
    fn revise_published(&mut self, new: &[Masked<'_>]) -> Vec<Attempt> {
        if !self.memory.is_live {
            return Vec::new();
        }
        self.memory.published.values_mut().for_each(|published| published.learn(&self.taught));
        let mut published = self.memory.published.remove(&self.run.source).unwrap_or_default();
        let (affected, mut sought) = published.take_affected(self.run.finished_at.is_some() || self.run.cut_off);
        let mut revisions = Vec::new();
        for (before, is_suspect) in affected {
            let exposure = new.iter().map(|masked| masked.exposure).filter(|_| is_suspect).max().unwrap_or_default();
            let mut attempt = before.clone();
            let mut again = [Masked { attempt: &mut attempt, exposure, numbers: Numbers::default(), knew: 0 }];
            sought = self.mask_again(&mut again[0], sought, FIRST_LATE_NUMBER);
            self.protect_pixels(&mut again, true);
            published.add(self.run, &Attempt { revision: 0, ..attempt.clone() });
            if attempt != before {
                attempt.revision = next_revision();
                overflow::move_long_texts(&mut attempt);
                revisions.push(attempt);
            }
        }
        new.iter().for_each(|masked| published.add(self.run, masked.attempt));
        self.memory.published.insert(self.run.source.clone(), published);
        revisions
    }
}

/// From the clock, so that a gateway's revision of a publisher's revision is the later.
fn next_revision() -> u64 {
    Timestamp::now().micros().unsigned_abs()
}

fn keep_test_id(run: &Run, attempt: &mut Attempt, id: &str) {
    if test_id(run, attempt) != id {
        attempt.test.get_or_insert_default().key = id.into();
    }
}

/// Keeps apart tests that differ only in what was masked.
fn number_namesakes(run: &Run, attempt: &mut Attempt, sent: &Identity, namesakes: &mut Namesakes) {
    let masked_id = test_id(run, attempt);
    let as_sent = Attempt { test: sent.test.clone(), parameters: sent.parameters.clone(), ..Attempt::default() };
    let sent_id = test_id(run, &as_sent);
    let Some(test) = attempt.test.as_mut().filter(|_| sent_id != masked_id) else { return };
    let namesakes = namesakes.entry(format!("{masked_id} {}", attempt.variant)).or_default();
    let next = namesakes.len() as u32;
    // Far above the repeats that an importer has already numbered.
    const STRIDE: u32 = 1 << 12;
    test.occurrence = test.occurrence.wrapping_add(namesakes.entry(sent_id).or_insert(next).wrapping_mul(STRIDE));
}
