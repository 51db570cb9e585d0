//! `testlake purge`.

use std::io;

use testlake_lake::{Extent, Purged, Target};
use testlake_proto::{Problem, ProblemKind};
use testlake_redact::Eraser;

use crate::place::Place;

// No flag here has a variable: one that is exported for `ingest` must not choose what is destroyed.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true).multiple(true).args(["value", "project", "run_id"]))]
pub(crate) struct Purge {
    /// Mask this value wherever it is stored; - reads it from standard input, which keeps it out of the shell's history
    #[arg(long, allow_hyphen_values = true)]
    value: Option<String>,
    /// Remove this project, or with --value look only there
    #[arg(long)]
    project: Option<String>,
    /// Only this package
    #[arg(long)]
    package: Option<String>,
    /// Remove this run, or with --value look only there
    #[arg(long)]
    run_id: Option<String>,
    /// Read every image for the value, and not only those of the runs whose texts hold it
    #[arg(long, requires = "value")]
    all_images: bool,
    /// Count, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Purge {
    pub(crate) async fn run(self, place: &Place) -> Result<(), Problem> {
        let value = match self.value.as_deref() {
            Some("-") => Some(
                io::read_to_string(io::stdin())
                    .map_err(|cause| ProblemKind::BadInput.because(format!("standard input: {cause}")))?,
            ),
            _ => self.value,
        };
        let eraser =
            value.as_deref().map(Eraser::new).transpose().map_err(|cause| ProblemKind::BadInput.because(cause))?;
        let target = eraser
            .map_or(Target::Runs, |eraser| Target::Value { eraser: eraser.into(), reads_all_images: self.all_images });
        let extent = Extent { project: self.project, package: self.package, run_id: self.run_id };
        let Purged { runs, rows, captures, unread_images } =
            place.open_lake_to_change("purge").await?.purge(target, extent, self.dry_run).await?;
        if rows == 0 && value.is_none() {
            return Err(ProblemKind::NotFound.because("the lake has no such run or project"));
        }
        let (mood, verb) =
            (if self.dry_run { "would be " } else { "" }, if value.is_some() { "masked" } else { "removed" });
        println!("{mood}{verb}: runs {runs}, rows {rows}, captures {captures}");
        if unread_images > 0 {
            println!(
                "images and clips that could not be read: {unread_images}; install Tesseract for the images, or purge their runs"
            );
        }
        if rows > 0 && !self.dry_run {
            println!("copies can remain in Kafka's topic, in the bucket's old versions and in backups");
        }
        Ok(())
    }
}
