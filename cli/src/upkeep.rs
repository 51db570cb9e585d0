//! `testlake compact` and `testlake verify`, and the upkeep that `serve` and `ingest` do by themselves.

use std::time::Duration;

use testlake_lake::{Effort, Lake, Mending, Metrics, Tidied, Upkeep, Verified};
use testlake_proto::{Problem, ProblemKind};
use tokio::runtime::Handle;

use crate::place::Place;
use crate::print;
use crate::settings::Settings;

/// What a long backlog of compaction may add to one `ingest`.
const BRIEF: Effort = Effort::Due(Duration::from_secs(2));
/// Then retention and the sweep have their turn again.
const ROUND: Effort = Effort::Due(Duration::from_secs(30));
const PAUSE_AFTER_DAMAGE: Duration = Duration::from_secs(60);

#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Grace {
    /// How long a replaced or expired file stays, for the queries and backups that are reading it
    #[arg(long, help_heading = "Options", env = "TESTLAKE_GRACE", default_value = "1h", value_parser = humantime::parse_duration, value_name = "TIME")]
    grace: Duration,
}

impl Grace {
    pub(crate) fn upkeep(self, settings: &Settings) -> Upkeep {
        Upkeep { grace: self.grace, retention: settings.retention.clone() }
    }
}

/// It ends with the process, at any point. Needs a Tokio runtime's context.
pub(crate) fn keep_up_from_now_on(lake: Lake, upkeep: Upkeep, every: Duration, metrics: Metrics) {
    let runtime = Handle::current();
    // On one thread: each thread that has merged files keeps the encoders' memory for itself.
    std::thread::spawn(move || runtime.block_on(keep_up_for_ever(lake, upkeep, every, metrics)));
}

async fn keep_up_for_ever(lake: Lake, upkeep: Upkeep, every: Duration, metrics: Metrics) {
    loop {
        // Several processes in step would all merge the same files.
        tokio::time::sleep(every.mul_f64(0.5 + fastrand::f64())).await;
        match lake.keep_up(&upkeep, ROUND).await.map_err(Problem::from) {
            Ok(Tidied { expired, merged, written, deleted, .. }) => {
                tracing::debug!(expired, merged, written, deleted, "upkeep")
            }
            Err(problem) => {
                tracing::warn!("upkeep failed, and will be tried again: {problem}");
                metrics.upkeep_failures.inc();
                if problem.kind != ProblemKind::Unavailable {
                    tokio::time::sleep(PAUSE_AFTER_DAMAGE).await;
                }
            }
        }
    }
}

/// What was stored stays stored, so a failure is only told.
pub(crate) async fn keep_up_briefly(lake: &Lake, upkeep: &Upkeep) {
    if let Err(error) = lake.keep_up(upkeep, BRIEF).await {
        tracing::warn!("the reports are stored, but the lake's upkeep failed: {error}");
    }
}

pub(crate) async fn compact(grace: Grace, place: &Place) -> Result<(), Problem> {
    let upkeep = grace.upkeep(&Settings::read(place)?);
    let Tidied { expired, merged, written, deleted, waiting } =
        place.open_lake_to_change("compact").await?.keep_up(&upkeep, Effort::Thorough).await?;
    println!("files: {expired} expired, {merged} merged into {written}, {deleted} deleted");
    if waiting > 0 {
        let grace = humantime::format_duration(upkeep.grace);
        println!("{waiting} unused files stay for up to {grace}, for running queries; --grace 0s deletes them now");
    }
    Ok(())
}

// No variables: what changes the lake is asked for each time.
#[derive(clap::Args)]
pub(crate) struct Verify {
    /// Rebuild what is derived
    #[arg(long)]
    repair: bool,
    /// Give up the files and captures that cannot be read, so that the rest can be queried
    #[arg(long)]
    drop_damaged: bool,
}

impl Verify {
    pub(crate) async fn run(self, place: &Place) -> Result<(), Problem> {
        place.refuse_server("verify")?;
        let mending = Mending { rebuilds: self.repair, drops_damaged: self.drop_damaged };
        let lake = if self.repair || self.drop_damaged {
            place.open_lake_to_change("verify").await
        } else {
            place.open_lake().await
        };
        let Verified { files, rows, captures, mut damage } = lake?.verify(mending).await?;
        for damage in &damage {
            let outcome = match (damage.mended, damage.derived) {
                (true, true) => "; rebuilt",
                (true, false) => "; dropped",
                (false, true) => "; --repair rebuilds it",
                (false, false) => "",
            };
            println!("{}", print::inert(&format!("{}: {}{outcome}", damage.path, damage.fault)));
        }
        println!("checked: files {files}, rows {rows}, captures {captures}");
        damage.retain(|damage| !damage.mended);
        match damage.len() {
            0 => Ok(()),
            faults if damage.iter().all(|damage| damage.derived) => Err(ProblemKind::Internal.because(format!("faults: {faults}; no row is lost"))),
            faults => Err(ProblemKind::Internal.because(format!(
                "faults: {faults}; restore these files from a backup, or give them up with --drop-damaged and send their runs again"
            ))),
        }
    }
}
