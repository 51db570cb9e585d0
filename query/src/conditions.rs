//! The common filters as SQL. A user's text enters a query only through [`literal`].

use testlake_proto::{Filter, Problem, Timestamp, given};

pub(crate) const ATTEMPT_KEY: [&str; 7] = ["project", "package", "run_id", "source", "test_id", "variant", "retry"];

pub(crate) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub(crate) fn one_of<'a>(column: &str, texts: impl Iterator<Item = &'a str>) -> String {
    let distinct: std::collections::BTreeSet<String> = texts.map(literal).collect();
    format!("{column} IN ({})", Vec::from_iter(distinct).join(", "))
}

fn plain(text: &str) -> String {
    text.replace('\\', "\\\\").replace('%', "\\%").replace('_', "\\_")
}

pub(crate) fn same_attempt(one: &str, other: &str) -> String {
    ATTEMPT_KEY.map(|column| format!("{one}.{column} = {other}.{column}")).join(" AND ")
}

pub(crate) fn all<'a>(groups: impl IntoIterator<Item = &'a Vec<String>>) -> String {
    let conditions: Vec<&str> = groups.into_iter().flatten().map(String::as_str).collect();
    if conditions.is_empty() { "true".into() } else { conditions.join(" AND ") }
}

/// Grouped by the rows that they can be put to.
#[derive(Clone)]
pub(crate) struct Conditions {
    /// On any row.
    pub(crate) run: Vec<String>,
    pub(crate) time: Vec<String>,
    /// On an attempt or a step.
    pub(crate) test: Vec<String>,
    pub(crate) step: Vec<String>,
    pub(crate) status: Option<&'static str>,
}

impl Conditions {
    pub(crate) fn of(filter: &Filter) -> Result<Self, Problem> {
        let equals = |(column, value): (&str, &Option<String>)| {
            given(value).map(|value| format!("{column} = {}", literal(value)))
        };
        let run = [
            ("project", &filter.project),
            ("package", &filter.package),
            ("branch", &filter.branch),
            ("run_id", &filter.run_id),
            ("commit", &filter.commit),
        ];
        let tag = given(&filter.tag).map(|tag| tag.trim_start_matches('@'));
        let test = [
            equals(("variant", &filter.variant)),
            given(&filter.story_ref).map(|story| format!("story ILIKE {}", literal(&plain(story)))),
            given(&filter.condition_prefix)
                .map(|prefix| format!("condition ILIKE {}", literal(&format!("{}%", plain(prefix))))),
            tag.map(|tag| {
                format!("(array_has(tags, {}) OR array_has(tags, {}))", literal(tag), literal(&format!("@{tag}")))
            }),
        ];
        let step = [
            given(&filter.domain).map(|domain| format!("url ILIKE {}", literal(&format!("%{}%", plain(domain))))),
            given(&filter.step_type).map(|kind| format!("type ILIKE {}", literal(&plain(kind)))),
        ];
        let bound = |(time, comparison): (Option<Timestamp>, &str)| {
            Some(format!(
                "started_at {comparison} arrow_cast({}, 'Timestamp(Microsecond, Some(\"+00:00\"))')",
                time?.micros()
            ))
        };
        Ok(Self {
            run: run.into_iter().filter_map(equals).collect(),
            time: filter.window()?.into_iter().zip([">=", "<"]).filter_map(bound).collect(),
            test: test.into_iter().flatten().collect(),
            step: step.into_iter().flatten().collect(),
            status: filter.known_status()?,
        })
    }

    /// A query for the attempts that meet all but the status.
    pub(crate) fn attempts(&self) -> String {
        self.attempts_in("attempts")
    }

    pub(crate) fn attempts_in(&self, table: &str) -> String {
        let has_step = |condition: &String| {
            format!(
                "EXISTS (SELECT 1 FROM (SELECT * FROM steps WHERE {} AND {condition}) step WHERE {})",
                all([&self.run]),
                same_attempt("step", "attempt")
            )
        };
        format!(
            "SELECT * FROM {table} attempt WHERE {}",
            all([&self.run, &self.time, &self.test, &self.step.iter().map(has_step).collect()])
        )
    }

    pub(crate) fn has_status(&self) -> String {
        self.status.map_or_else(|| "true".into(), |status| format!("status = '{status}'"))
    }

    /// For a row that counts its attempts in `passed`, `failed` and `skipped`.
    pub(crate) fn counts_status(&self) -> String {
        self.status.map_or_else(|| "true".into(), |status| format!("{status} > 0"))
    }

    pub(crate) fn picks_attempts(&self) -> bool {
        !self.test.is_empty() || !self.step.is_empty() || self.status.is_some()
    }
}
