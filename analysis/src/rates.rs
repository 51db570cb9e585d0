//! Rates of failure from a series of trials, oldest first, in which `true` is a failure.

/// A Beta distribution.
const PRIOR: (f64, f64) = (0.3, 1.0);
/// It expects a rare flake, so a fix is believed only after many clean runs.
const SCEPTICAL_PRIOR: (f64, f64) = (0.1, 9.9);
/// The gain in log likelihood at which a rate is taken to have changed.
const SPLIT_GAIN: f64 = 6.0;
const FIXED_CONFIDENCE: f64 = 0.95;
const MAX_RUNS_NEEDED: usize = 10_000;
/// How many of the latest trials a forecast reads.
pub(crate) const FORECAST_TRIALS: usize = 100;
/// Of a test's own rate, against that of its run so far.
const OWN_WEIGHT: f64 = 0.4;

fn ln_beta(a: f64, b: f64) -> f64 {
    libm::lgamma(a) + libm::lgamma(b) - libm::lgamma(a + b)
}

/// The log likelihood of each start of the series, and its failures, from the empty one on.
fn likelihoods<'a>(trials: impl ExactSizeIterator<Item = &'a bool>) -> Vec<(f64, f64)> {
    let mut starts = Vec::with_capacity(trials.len() + 1);
    starts.push((0.0, 0.0));
    for (earlier, is_failure) in trials.enumerate() {
        let (likelihood, failures) = starts[earlier];
        let rate: f64 = (PRIOR.0 + failures) / (PRIOR.0 + PRIOR.1 + earlier as f64);
        starts.push(if *is_failure {
            (likelihood + rate.ln(), failures + 1.0)
        } else {
            (likelihood + (1.0 - rate).ln(), failures)
        });
    }
    starts
}

/// For each trial: the gain if the rate changed just before it, and the rate from there on.
fn splits(trials: &[bool]) -> Vec<(f64, f64)> {
    let (heads, tails, count) = (likelihoods(trials.iter()), likelihoods(trials.iter().rev()), trials.len());
    let split = |at: usize| {
        let (likelihood, failures) = tails[count - at];
        (heads[at].0 + likelihood - tails[count].0, (PRIOR.0 + failures) / (PRIOR.0 + PRIOR.1 + (count - at) as f64))
    };
    (0..count.max(1)).map(split).collect()
}

/// The chance that the next trial fails: the rate since each possible change, weighted by how likely that change is.
pub(crate) fn forecast(trials: &[bool]) -> f64 {
    let splits = splits(&trials[trials.len().saturating_sub(FORECAST_TRIALS)..]);
    let best = splits.iter().map(|(gain, _)| *gain).fold(0.0, f64::max);
    let weighted = splits.iter().map(|(gain, rate)| ((gain - best).exp(), rate));
    let (weights, sum) =
        weighted.fold((0.0, 0.0), |(weights, sum), (weight, rate)| (weights + weight, sum + weight * rate));
    sum / weights
}

/// In a run that is going badly, every test is likelier to fail.
pub(crate) fn within_run(own: f64, failed_so_far: usize, ran_so_far: usize) -> f64 {
    OWN_WEIGHT * own + (1.0 - OWN_WEIGHT) * (failed_so_far as f64 + 2.0 * own) / (ran_so_far as f64 + 2.0)
}

/// Wilson's 95% interval.
pub(crate) fn interval(failures: usize, trials: usize) -> (f64, f64) {
    let (rate, trials, z) = (failures as f64 / trials as f64, trials as f64, 1.96_f64);
    let (centre, spread) =
        (rate + z * z / (2.0 * trials), z * ((rate * (1.0 - rate) + z * z / (4.0 * trials)) / trials).sqrt());
    let scale = 1.0 + z * z / trials;
    (((centre - spread) / scale).max(0.0), ((centre + spread) / scale).min(1.0))
}

/// The stretch of steady rate that holds the latest failure.
pub(crate) struct Spell {
    /// Its first failure.
    pub(crate) since: usize,
    pub(crate) clean_runs: usize,
    /// That a test which still failed at that rate would have done so by now.
    pub(crate) fixed_confidence: f64,
    pub(crate) clean_runs_needed: usize,
}

pub(crate) fn latest_spell(trials: &[bool]) -> Option<Spell> {
    let (last, mut stretch) = (trials.iter().rposition(|is_failure| *is_failure)?, 0..trials.len());
    loop {
        let splits = splits(&trials[stretch.clone()]).into_iter().zip(stretch.clone());
        match splits.max_by(|((one, _), _), ((other, _), _)| one.total_cmp(other)) {
            Some(((gain, _), at)) if gain > SPLIT_GAIN => {
                stretch = if at <= last { at..stretch.end } else { stretch.start..at }
            }
            _ => break,
        }
    }
    let spell = &trials[stretch.start..=last];
    let (failures, clean_runs) = (spell.iter().filter(|is_failure| **is_failure).count(), trials.len() - 1 - last);
    let (a, b) = (SCEPTICAL_PRIOR.0 + failures as f64, SCEPTICAL_PRIOR.1 + (spell.len() - failures) as f64);
    let confidence = |clean: usize| 1.0 - (ln_beta(a, b + clean as f64) - ln_beta(a, b)).exp();
    let (mut too_few, mut enough) = (0, MAX_RUNS_NEEDED);
    while enough - too_few > 1 {
        let middle = (too_few + enough) / 2;
        *(if confidence(middle) >= FIXED_CONFIDENCE { &mut enough } else { &mut too_few }) = middle;
    }
    let since = stretch.start + spell.iter().position(|is_failure| *is_failure)?;
    Some(Spell {
        since,
        clean_runs,
        fixed_confidence: confidence(clean_runs),
        clean_runs_needed: enough.saturating_sub(clean_runs),
    })
}
