//! Judging the failures of one test and variant by its own history, which is first collapsed to one result for each commit.

use std::cell::LazyCell;

use foldhash::{HashMap, HashMapExt};

use super::{Judgement, Past, Rule, Verdicts, passing_run};
use crate::Text;
use crate::ledger::{DAY_MICROS, Ledger, Mark, Signature, by_run};

/// With fewer earlier commits, a verdict says that it has little to go by.
const SHORT_HISTORY: usize = 2;
/// Fewer failing commits in a row can always be chance.
const MIN_STREAK: usize = 3;
const STREAK_CHANCE: f64 = 0.002;
/// A branch may have been cut from, or merged into, a failure this close in time.
const RELATED: i64 = DAY_MICROS;
const NEVER: i64 = i64::MAX;

/// The results on one branch and commit.
struct Commit {
    /// The first run.
    run: u32,
    passed_in: Option<u32>,
    failures: Vec<usize>,
}

/// One signature failing on one branch, with no pass between.
struct Episode {
    signature: Signature,
    branch: Option<Text>,
    first_run: u32,
    start: i64,
    /// When the branch passed again.
    end: i64,
    earlier_commits: usize,
    last_pass: Option<u32>,
    /// The failures of each commit.
    commits: Vec<Vec<usize>>,
    /// Where its signature is flaky: the verdict on it, which is [`Rule::StoppedPassing`] for too long a streak.
    as_flake: Option<Judgement>,
}

impl Episode {
    fn is_flake(&self) -> bool {
        self.as_flake.is_some_and(|judgement| judgement.rule != Rule::StoppedPassing)
    }

    /// The first of the default branch's episodes, which are in order, that was under way between its start and `time`.
    fn parents<'a>(&self, on_default: &'a [Self], time: i64) -> impl Iterator<Item = &'a Self> {
        let from = if self.branch.is_some() {
            on_default.partition_point(|other| other.end <= self.start)
        } else {
            on_default.len()
        };
        on_default[from..].iter().take_while(move |other| other.start <= time)
    }

    fn is_unrelated_to(&self, other: &Self) -> bool {
        let is_blank = self.signature == Signature { symptom: Default::default(), place: Text::default() };
        match (self.branch, other.branch) {
            (None, None) => self.first_run != other.first_run,
            (one, another) => one != another && !is_blank && (self.start - other.start).abs() > RELATED,
        }
    }
}

/// Those that are judged already are outages.
pub(super) fn judge(past: Past<'_>, case: u32, verdicts: &mut Verdicts) {
    let (ledger, history) = (past.ledger, past.history(case));
    let passed = LazyCell::new(|| past.passed_revisions(&history));
    let passed_in = |run: u32| passing_run(&passed, ledger.run(run).revision);
    let proofs = prove(ledger, &history, passed_in, verdicts);
    if unjudged(&history, verdicts).next().is_none() {
        return;
    }
    let commits = collapse(ledger, &history, passed_in, verdicts);
    let mut episodes = episodes(ledger, &commits);
    let passes = commits.iter().filter(|commit| commit.passed_in.is_some()).count();
    let default_commits = commits.iter().filter(|commit| ledger.run(commit.run).branch.is_none()).count();
    let has_never_passed = default_commits >= 2 && !history.iter().any(|mark| mark.is_pass());

    for (signature, same) in &mut episodes {
        find_flakes(same, proofs.get(signature).copied(), passes);
    }
    let is_flaky = !proofs.is_empty() || episodes.values().flatten().any(Episode::is_flake);
    for same in episodes.values() {
        let on_default = &same[..same.partition_point(|episode| episode.branch.is_none())];
        for (episode, (number, failures)) in
            same.iter().flat_map(|episode| std::iter::repeat(episode).zip(episode.commits.iter().enumerate()))
        {
            let time = ledger.run(ledger.failures[failures[0]].run).started_at;
            let by = Judgement::new;
            let is_default = episode.branch.is_none();
            let judgement =
                match (episode.parents(on_default, time).find(|parent| !parent.is_flake()), episode.as_flake) {
                    _ if is_default && has_never_passed => {
                        by(Rule::NeverPassed, Some(episode.first_run), default_commits)
                    }
                    (Some(parent), _) => by(Rule::FailingOnDefault, Some(parent.first_run), parent.commits.len()),
                    (_, Some(flake)) if episode.is_flake() => flake,
                    _ if is_default && number > 0 => {
                        by(Rule::FailingOnDefault, Some(episode.first_run), episode.commits.len())
                    }
                    (_, Some(streak)) => streak,
                    _ if is_flaky => by(Rule::UnfamiliarError, episode.last_pass, episode.earlier_commits),
                    _ if episode.earlier_commits < SHORT_HISTORY => {
                        by(Rule::HistoryTooShort, episode.last_pass, episode.earlier_commits)
                    }
                    _ if is_default => by(Rule::FirstFailure, episode.last_pass, episode.earlier_commits),
                    _ => by(Rule::OnlyOnBranch, episode.last_pass, episode.earlier_commits),
                };
            failures.iter().for_each(|failure| verdicts[*failure] = Some(judgement));
        }
    }
}

fn unjudged<'a>(marks: &'a [Mark], verdicts: &'a Verdicts) -> impl Iterator<Item = usize> + 'a {
    marks.iter().filter_map(|mark| mark.failure()).filter(|failure| verdicts[*failure].is_none())
}

/// Judges the failures that a pass on the same code proves flaky. Returns, for each such signature, a run that had it.
fn prove(
    ledger: &Ledger,
    history: &[Mark],
    passed_in: impl Fn(u32) -> Option<u32>,
    verdicts: &mut Verdicts,
) -> HashMap<Signature, u32> {
    let mut proofs = HashMap::default();
    for (position, mark) in history.iter().enumerate() {
        let Some(failure) = mark.failure().filter(|failure| verdicts[*failure].is_none()) else { continue };
        let is_retry = |later: &&Mark| later.run == mark.run && ledger.is_same_source(**later, *mark);
        let proof = if history[position + 1..].iter().take_while(is_retry).any(|later| later.is_pass()) {
            Some((Rule::PassedOnRetry, mark.run))
        } else {
            passed_in(mark.run).map(|run| (Rule::PassedOnCommit, run))
        };
        if let Some((rule, witness)) = proof {
            verdicts[failure] = Some(Judgement::new(rule, Some(witness), 1));
            proofs.insert(ledger.failures[failure].signature, mark.run);
        }
    }
    proofs
}

/// Without the failures that are judged already.
fn collapse(
    ledger: &Ledger,
    history: &[Mark],
    passed_in: impl Fn(u32) -> Option<u32>,
    verdicts: &Verdicts,
) -> Vec<Commit> {
    let (mut commits, mut places) =
        (Vec::<Commit>::with_capacity(history.len()), HashMap::with_capacity(history.len()));
    for tries in by_run(history) {
        let (number, run) = (tries[0].run, ledger.run(tries[0].run));
        if tries.iter().any(|mark| mark.is_pass()) || unjudged(tries, verdicts).next().is_some() {
            let place = *places.entry((run.branch, run.revision)).or_insert(commits.len());
            if place == commits.len() {
                commits.push(Commit { run: number, passed_in: passed_in(number), failures: Vec::new() });
            }
            commits[place].failures.extend(unjudged(tries, verdicts));
        }
    }
    commits
}

/// For each signature: the default branch's first, and each branch's in order.
fn episodes(ledger: &Ledger, commits: &[Commit]) -> HashMap<Signature, Vec<Episode>> {
    let (mut episodes, mut last_pass) = (Vec::<Episode>::new(), None);
    let mut under_way = HashMap::<Option<Text>, HashMap<Signature, usize>>::default();
    for (earlier_commits, commit) in commits.iter().enumerate() {
        let (branch, start) = (ledger.run(commit.run).branch, ledger.run(commit.run).started_at);
        if commit.passed_in.is_some() {
            last_pass = commit.passed_in;
            if !under_way.is_empty()
                && let Some(ended) = under_way.remove(&branch)
            {
                ended.into_values().for_each(|episode| episodes[episode].end = start);
            }
        }
        if commit.failures.is_empty() {
            continue;
        }
        let mut by_signature = HashMap::<Signature, Vec<usize>>::default();
        commit
            .failures
            .iter()
            .for_each(|failure| by_signature.entry(ledger.failures[*failure].signature).or_default().push(*failure));
        for (signature, failures) in by_signature {
            let episode = *under_way.entry(branch).or_default().entry(signature).or_insert_with(|| {
                let (first_run, commits) = (ledger.failures[failures[0]].run, Vec::new());
                episodes.push(Episode {
                    signature,
                    branch,
                    first_run,
                    start,
                    end: NEVER,
                    earlier_commits,
                    last_pass,
                    commits,
                    as_flake: None,
                });
                episodes.len() - 1
            });
            episodes[episode].commits.push(failures);
        }
    }
    episodes.sort_by_key(|episode| episode.branch.is_some());
    let mut by_signature = HashMap::<Signature, Vec<Episode>>::default();
    episodes.into_iter().for_each(|episode| by_signature.entry(episode.signature).or_default().push(episode));
    by_signature
}

/// Without proof, a signature is flaky when it healed after one commit, and was also brief at an unrelated time.
fn find_flakes(same: &mut [Episode], proof: Option<u32>, passes: usize) {
    let on_default = &same[..same.partition_point(|episode| episode.branch.is_none())];
    let is_own: Vec<bool> =
        same.iter().map(|episode| episode.parents(on_default, episode.start).next().is_none()).collect();
    let own = || same.iter().zip(&is_own).filter(|(_, is_own)| **is_own).map(|(episode, _)| episode);
    let brief = || own().filter(|episode| episode.commits.len() < MIN_STREAK);
    let mut healed = brief().filter(|episode| episode.commits.len() == 1 && episode.end != NEVER);
    let (rule, witnesses) = match proof {
        Some(run) => (Rule::KnownFlake, [run; 2]),
        None => match healed.find_map(|one| {
            brief().find(|other| one.is_unrelated_to(other)).map(|other| [one.first_run, other.first_run])
        }) {
            Some(runs) => (Rule::ComesAndGoes, runs),
            None => return,
        },
    };
    let (count, failing_commits) = (own().count(), own().map(|episode| episode.commits.len()).sum::<usize>());
    for (episode, is_own) in same.iter_mut().zip(is_own) {
        let streak = episode.commits.len();
        let others = (failing_commits - if is_own { streak } else { 0 }) as f64;
        let usual_rate = (others + 0.5) / (others + passes as f64 + 1.0);
        episode.as_flake = Some(if streak >= MIN_STREAK && usual_rate.powf(streak as f64) < STREAK_CHANCE {
            Judgement::new(Rule::StoppedPassing, episode.last_pass, streak)
        } else {
            Judgement::new(rule, Some(witnesses[usize::from(witnesses[0] == episode.first_run)]), count)
        });
    }
}
