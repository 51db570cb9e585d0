//! `testlake ingest`.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use testlake_ingest::{Destination, Importer, Labels, Limits, Publisher, Spool, Summary, Surroundings, follow_live};
use testlake_lake::{Lake, Metrics, Upkeep, Writer};
use testlake_proto::{Problem, ProblemKind};
use testlake_redact::Rulebook;
use tokio::runtime::Handle;

use crate::kafka::Kafka;
use crate::place::Place;
use crate::settings::Settings;
use crate::upkeep::{Grace, keep_up_briefly, keep_up_from_now_on};
use crate::{print, rules, signals};

const FLUSH_BYTES: usize = 32 << 20;
const UPKEEP_EVERY: Duration = Duration::from_secs(5);
const RULES_PATIENCE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct Ingest {
    /// Reports, folders or archives; - is standard input
    #[arg(value_name = "PATH", required_unless_present_any = ["spooled", "live"])]
    paths: Vec<PathBuf>,
    /// Keep following the folders, and store each report as it is written or rewritten
    #[arg(long, env = "TESTLAKE_WATCH", conflicts_with_all = ["live", "spooled"])]
    watch: bool,
    /// Read a reporter's batches from standard input, and spool what cannot be sent
    #[arg(long)]
    live: bool,
    /// Send what reporters left in the spool
    #[arg(long, conflicts_with_all = ["live", "paths"])]
    spooled: bool,
    /// Where a reporter's batches wait, redacted
    #[arg(long, env = "TESTLAKE_SPOOL", default_value = ".testlake-spool", value_name = "FOLDER")]
    spool: PathBuf,
    #[command(flatten)]
    labels: Labels,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    kafka: Kafka,
    #[command(flatten)]
    grace: Grace,
}

pub(crate) fn embedded(lake: Lake, metrics: Metrics) -> Destination {
    Destination::Lake { writer: Writer::spawn(lake.clone(), metrics), lake, flush_bytes: FLUSH_BYTES }
}

pub(crate) fn surroundings() -> Surroundings {
    let variables =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    Surroundings::from_variables(&variables.collect())
}

/// Blocks.
fn connect(place: &Place, kafka: &Kafka, stated: &Rulebook) -> Result<Destination, Problem> {
    let open_lake = || Handle::current().block_on(place.open_or_create_lake());
    Ok(match (kafka.config()?, place.client()?) {
        (Some(config), gateway) => {
            let publisher = Publisher::new(&config, &kafka.topic, place.timeout)?;
            publisher.check_topic(false)?;
            // Only a lake that is named: the default one is not the processor's.
            let lake = place.named_lake().filter(|_| gateway.is_none()).map(|_| open_lake()).transpose()?;
            Destination::Kafka { publisher, lake, gateway }
        }
        (None, Some(gateway)) => Destination::Gateway(gateway),
        (None, None) => {
            let lake = open_lake()?;
            Handle::current().block_on(rules::adopt(&lake, stated))?;
            embedded(lake, Metrics::default())
        }
    })
}

/// The rules to redact by before anything leaves this process. Blocks.
fn publishers_rules(place: &Place, kafka: &Kafka, stated: &Arc<Rulebook>) -> Result<Arc<Rulebook>, Problem> {
    let has_server = place.client()?.is_some();
    let is_embedded = !has_server && kafka.config()?.is_none();
    if place.names_no_lake_yet() || (!is_embedded && !has_server && place.named_lake().is_none()) {
        return Ok(stated.clone());
    }
    let known = Handle::current().block_on(rules::fetched(place))?;
    if is_embedded { rules::merged(&known, stated) } else { Ok(known) }
}

impl Ingest {
    /// Blocks, and returns the files that were refused.
    pub(crate) fn run(self, place: Place) -> Result<Vec<Problem>, Problem> {
        let (surroundings, spool) = (surroundings(), Spool(self.spool));
        let settings = Settings::read(&place)?;
        let (stated, upkeep) = (settings.rules.clone(), self.grace.upkeep(&settings));
        let (streams, paths): (Vec<_>, Vec<_>) = self.paths.into_iter().partition(|path| path.as_os_str() == "-");
        if (self.live && !paths.is_empty()) || (self.watch && !streams.is_empty()) {
            return Err(ProblemKind::BadInput.because("--live reads only standard input, and --watch only paths"));
        } else if self.live {
            let stop = signals::stop_token();
            // A reporter must not wait for a destination that is down, which redacts again in any case.
            let impatient = Place { timeout: place.timeout.min(RULES_PATIENCE), ..place.clone() };
            let rules = publishers_rules(&impatient, &self.kafka, &stated).unwrap_or_else(|_| stated.clone());
            return follow_live(
                &self.labels,
                &surroundings,
                rules,
                &spool,
                || stop.is_cancelled(),
                move || {
                    connect(&place, &self.kafka, &stated).inspect(|destination| keep_up_meanwhile(destination, &upkeep))
                },
            );
        }
        let destination = connect(&place, &self.kafka, &stated)?;
        let finish = |summary| {
            let failures = show(summary);
            if let Destination::Lake { lake, .. } = &destination {
                Handle::current().block_on(keep_up_briefly(lake, &upkeep));
            }
            failures
        };
        if self.spooled {
            return spool.send(&destination).map(finish);
        }
        let has_lake = matches!(destination, Destination::Lake { .. } | Destination::Kafka { lake: Some(_), .. });
        let mut importer = Importer::new(destination.upload(), self.labels, surroundings, self.limits);
        if !has_lake {
            importer.set_rules(publishers_rules(&place, &self.kafka, &stated)?);
        }
        importer.show_progress(|progress| eprintln!("{}", print::inert(progress)));
        if self.watch {
            keep_up_meanwhile(&destination, &upkeep);
            return watch(&mut importer, &paths);
        } else if !streams.is_empty() {
            importer.import_stream("standard input", io::stdin())?;
        }
        importer.import_paths(&paths)?;
        importer.finish().map(finish)
    }
}

/// For a command that runs for long.
fn keep_up_meanwhile(destination: &Destination, upkeep: &Upkeep) {
    if let Destination::Lake { lake, .. } = destination {
        keep_up_from_now_on(lake.clone(), upkeep.clone(), UPKEEP_EVERY, Metrics::default());
    }
}

fn show(summary: Summary) -> Vec<Problem> {
    if summary.reports > 0 || summary.failures.is_empty() {
        // What is stored stays stored if no one reads this.
        write!(io::stdout(), "{}", print::inert(&summary.to_string())).ok();
    }
    summary.failures
}

/// Returns what still cannot be read when it is stopped.
fn watch(importer: &mut Importer, paths: &[PathBuf]) -> Result<Vec<Problem>, Problem> {
    let (stop, mut told, mut failures) = (signals::stop_token(), BTreeSet::new(), Vec::new());
    eprintln!("watching; Ctrl-C stops");
    importer.watch(
        paths,
        || stop.is_cancelled(),
        |summary| {
            failures = if summary.reports > 0 { show(summary) } else { summary.failures };
            for failure in failures.iter().filter(|failure| told.insert(failure.detail.clone())) {
                eprintln!("waiting: {}", print::inert(&failure.detail));
            }
        },
    )?;
    Ok(failures)
}
