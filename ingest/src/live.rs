//! A reporter's stream. Lines are redacted into a spool as they come and sent from there, so a destination that is
//! slow or down never holds up the tests.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};
use std::{fs, io};

use prost::Message;
use testlake_proto::{Batch, Problem, ProblemKind, Run, Timestamp};
use testlake_redact::{Recall, Redacted, Redactor, Rulebook};
use tokio::runtime::Handle;
use uuid::Uuid;

use crate::formats::{Input, parse_native};
use crate::labels::fill;
use crate::{Destination, Labels, Spool, Surroundings};

/// How long events gather before they are spooled.
const WINDOW: Duration = Duration::from_millis(500);
const WINDOW_BYTES: usize = 16 << 20;
/// Further behind than this, the child stops reading images that show no sign of a secret: the runner will not wait.
const MAX_LAG: Duration = Duration::from_secs(3);
const LINES_AHEAD: usize = 256;
/// Each delivery to a lake is a commit, whose cost the tests would feel. The spool is safe meanwhile.
const SEND_EVERY: Duration = Duration::from_secs(3);
/// How long the end of a run waits for its destination.
const LAST_CHANCE: Duration = Duration::from_secs(5);

/// Follows standard input to its end, or to its first pause after `should_stop`.
/// What could not be delivered stays in the spool, which is no failure.
pub fn follow_live(
    labels: &Labels,
    surroundings: &Surroundings,
    rules: Arc<Rulebook>,
    spool: &Spool,
    should_stop: impl Fn() -> bool,
    connect: impl Fn() -> Result<Destination, Problem> + Send + 'static,
) -> Result<Vec<Problem>, Problem> {
    let spool = &spool.or_temporary()?;
    let (wake, woken) = mpsc::channel();
    let (tell_end, ended) = mpsc::channel();
    let (runtime, senders_spool) = (Handle::current(), spool.clone());
    thread::spawn(move || {
        let _context = runtime.enter();
        tell_end.send(keep_sending(&senders_spool, &woken, connect)).ok();
    });

    let mut stream = Stream::new(labels, surroundings);
    stream.redactor.set_rules(rules);
    let (lines, mut failures) = (read_lines(), Vec::new());
    let mut is_open = true;
    while is_open {
        let (deadline, mut window) = (Instant::now() + WINDOW, Vec::new());
        while is_open && window.len() < WINDOW_BYTES && Instant::now() < deadline {
            let batch = match lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok((read_at, line)) => {
                    stream.redactor.set_hurried(read_at.elapsed() > MAX_LAG);
                    line.and_then(|batch| stream.take(batch)).map_err(|failure| failures.push(failure)).ok()
                }
                Err(RecvTimeoutError::Timeout) if !should_stop() => None,
                Err(_) => {
                    is_open = false;
                    stream.end(failures.is_empty())
                }
            };
            if let Some(batch) = batch {
                serde_json::to_writer(&mut window, &batch.into_batch())
                    .map_err(|cause| ProblemKind::Internal.because(cause))?;
                window.push(b'\n');
            }
        }
        if !window.is_empty() {
            spool.add(&window)?;
            wake.send(()).ok();
        }
    }

    drop(wake);
    let no_answer = || Err(ProblemKind::Unavailable.because("the destination is slow to answer"));
    match ended.recv_timeout(LAST_CHANCE).unwrap_or_else(|_| no_answer()) {
        Ok(()) => drop(fs::remove_dir(&spool.0)),
        Err(why) => eprintln!(
            "{why}\nthe rest is in {}; the next run sends it, as does `testlake ingest --spooled`",
            spool.0.display()
        ),
    }
    Ok(failures)
}

/// Until `woken` closes. Returns the outcome of a last try after that.
fn keep_sending(
    spool: &Spool,
    woken: &Receiver<()>,
    connect: impl Fn() -> Result<Destination, Problem>,
) -> Result<(), Problem> {
    let (mut destination, mut is_last) = (None, false);
    loop {
        let connected = destination.take().map_or_else(&connect, Ok);
        let outcome = connected.and_then(|connected| {
            spool.send(&connected).map(|summary| {
                summary.failures.iter().for_each(|failure| eprintln!("set aside: {failure}"));
                summary.notes.iter().for_each(|note| eprintln!("{note}"));
                destination = Some(connected);
            })
        });
        if is_last {
            return outcome;
        }
        let (pause_ends, mut has_news) = (Instant::now() + SEND_EVERY, outcome.is_err());
        is_last = loop {
            let patience = if has_news { pause_ends.saturating_duration_since(Instant::now()) } else { Duration::MAX };
            match woken.recv_timeout(patience) {
                Ok(()) => has_news = true,
                Err(why) => break why == RecvTimeoutError::Disconnected,
            }
        };
    }
}

fn read_lines() -> Receiver<(Instant, Result<Batch, Problem>)> {
    let (batches, received) = mpsc::sync_channel(LINES_AHEAD);
    thread::spawn(move || {
        let (mut input, mut text) = (Input::new(io::stdin().lock()), Vec::new());
        let refused = |cause: String| ProblemKind::BadInput.because(format!("standard input: {cause}"));
        while let Some(line) = input.next_line(&mut text).transpose() {
            let is_unreadable = line.is_err();
            let batch = line
                .map_err(|cause| cause.to_string())
                .and_then(|number| parse_native(&text).map_err(|cause| format!("line {number}: {cause}")));
            if batches.send((Instant::now(), batch.map_err(refused))).is_err() || is_unreadable {
                break;
            }
        }
    });
    received
}

/// A reporter states its run once, and later only what has changed.
struct Stream<'a> {
    labels: &'a Labels,
    surroundings: &'a Surroundings,
    redactor: Redactor,
    run: Option<Run>,
}

impl<'a> Stream<'a> {
    fn new(labels: &'a Labels, surroundings: &'a Surroundings) -> Self {
        let mut redactor = Redactor::new(Recall::EveryRun);
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        redactor.learn_environment(std::env::vars_os().map(|(name, value)| (text(name), text(value))));
        Self { labels, surroundings, redactor, run: None }
    }

    fn take(&mut self, mut batch: Batch) -> Result<Redacted, Problem> {
        let stated = batch.run.take().unwrap_or_default();
        let mut run = match self.run.take() {
            Some(mut run) => {
                run.merge(stated.encode_to_vec().as_slice()).map_err(|cause| ProblemKind::Internal.because(cause))?;
                run
            }
            None => self.begin(stated),
        };
        self.labels.apply(&mut run);
        self.labels.apply_variant(&mut batch.attempts);
        self.run = Some(Run { errors: Vec::new(), ..run.clone() });
        batch.run = Some(run);
        Ok(self.redactor.redact(
            batch.validated().map_err(|cause| ProblemKind::BadInput.because(format!("standard input: {cause}")))?,
        ))
    }

    fn begin(&self, mut run: Run) -> Run {
        self.labels.apply(&mut run);
        self.surroundings.complete(&mut run);
        if let Some(head) = self.surroundings.head(Path::new(".")) {
            head.complete(&mut run, Timestamp::now());
        }
        let unique = Uuid::now_v7().to_string();
        fill(&mut run.id, &unique);
        // Two runners in one CI job are two sources, even of the same tests.
        run.source = format!("{} live {}", run.source, &unique[24..]).trim_start().to_owned();
        run.started_at.get_or_insert_with(Timestamp::now);
        Run { live: true, ..run }
    }

    /// Marks the run as cut off, unless it ended in good order.
    fn end(&mut self, is_whole: bool) -> Option<Redacted> {
        self.run.as_ref().filter(|run| run.finished_at.is_none() || !is_whole)?;
        self.take(Batch { run: Some(Run { cut_off: true, ..Run::default() }), ..Batch::default() }).ok()
    }
}
