//! Taking out the days that a project no longer keeps.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::AsArray;

use super::Tidied;
use crate::change::Change;
use crate::clock::{DAY_MS, millis};
use crate::rewrite::Rewrite;
use crate::tags::project_tag;
use crate::{DataFile, Kind, Lake, LakeError};

const FILES_PER_COMMIT: usize = 64;

/// `None` is for ever. Runs, steps and captures do not outlast their attempts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    pub attempts: Option<Duration>,
    pub steps: Option<Duration>,
    pub captures: Option<Duration>,
}

impl Retention {
    fn has_expired(&self, file: &DataFile, now_ms: i64) -> bool {
        let own = match file.kind {
            Kind::Step => self.steps,
            Kind::Capture => self.captures,
            _ => None,
        };
        let age_ms = now_ms - (i64::from(file.day_number()) + 1) * DAY_MS;
        own.into_iter().chain(self.attempts).any(|kept| age_ms >= millis(kept))
    }
}

/// A file, and the projects whose rows leave it.
type Expiry<'a> = (Arc<DataFile>, Vec<&'a str>);

impl Lake {
    pub(super) async fn expire(
        &self,
        policies: &BTreeMap<String, Retention>,
        tidied: &mut Tidied,
    ) -> Result<(), LakeError> {
        let by_tag: BTreeMap<String, _> = policies.iter().map(|policy| (project_tag(policy.0), policy)).collect();
        loop {
            let (snapshot, now_ms) = (self.snapshot().await?, self.store.now_ms());
            let expiry = |file: &Arc<DataFile>| {
                let policies = file.tags.as_ref()?.projects.iter().filter_map(|tag| by_tag.get(tag));
                let expired = policies.filter(|(_, policy)| policy.has_expired(file, now_ms));
                let projects: Vec<&str> = expired.map(|(project, _)| project.as_str()).collect();
                (!projects.is_empty()).then(|| (file.clone(), projects))
            };
            let expiries: Vec<Expiry<'_>> = snapshot.files().filter_map(expiry).take(FILES_PER_COMMIT).collect();
            let Some(change) = self.unless_replaced(self.without(&expiries).await).await? else { continue };
            if change.is_empty() {
                return Ok(());
            } else if change.land(self, snapshot.sweeps()).await? {
                tidied.expired += change.removes.len();
            }
        }
    }

    async fn without(&self, expiries: &[Expiry<'_>]) -> Result<Change, LakeError> {
        let mut change = Change::default();
        for (file, projects) in expiries {
            // A file of captures is read in any case, for the content that it names.
            if file.kind != Kind::Capture
                && file.tags.as_ref().is_some_and(|tags| tags.projects.len() == projects.len())
            {
                change.removes.push(file.clone());
                continue;
            }
            let mut rewrite = Rewrite::of(self, file).await?;
            while let Some(rows) = rewrite.next_batch()? {
                let cells = rows["project"].as_string::<i32>().iter();
                rewrite.remove(
                    &Vec::from_iter(cells.map(|cell| cell.is_some_and(|cell| projects.contains(&cell)))),
                    &mut change,
                )?;
            }
            rewrite.finish(self, &mut change).await?;
        }
        Ok(change)
    }
}
