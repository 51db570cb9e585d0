//! The locators that fail or heal most.

use crate::conditions::same_attempt;

pub(crate) const WORST_FIRST: &str = "failures + heals DESC, failure_rate DESC, project, package, locator";

/// A heal belongs to the selector that it names, or else to its step's locator.
pub(crate) fn of(of_steps: &str) -> String {
    format!(
        r#"WITH chosen AS (SELECT * FROM steps WHERE {of_steps}),
         uses AS (SELECT project, package, locator, count(*) AS used FROM chosen WHERE locator IS NOT NULL GROUP BY project, package, locator),
         troubles AS (
             SELECT project, package, locator, test_id, started_at, 0 AS used, 1 AS failed, 0 AS healed
             FROM chosen WHERE locator IS NOT NULL AND status = 'failed'
             UNION ALL
             SELECT step.project, step.package, coalesce(replace(heal.selector, '\"', '"'), step.locator), step.test_id, step.started_at,
                    CAST(heal.selector IS NOT NULL AND step.locator IS NULL AS INT), 0, 1
             FROM (SELECT *, regexp_match(text, '"originalSelector":\s*"((?:[^"\\]|\\.)*)"')[1] AS selector
                   FROM captures WHERE capture_kind = 'heal') heal
             JOIN chosen step ON {same} AND step.step_index = heal.step_index
             UNION ALL
             SELECT project, package, locator, NULL, NULL, used, 0, 0 FROM uses)
         SELECT project, package, locator, sum(used) AS uses, coalesce(sum(failed), 0) AS failures, sum(healed) AS heals,
                round(coalesce(sum(failed), 0) / CAST(greatest(sum(used), 1) AS DOUBLE), 4) AS failure_rate,
                count(DISTINCT test_id) AS tests, max(started_at) AS last_seen_at
         FROM troubles WHERE locator IS NOT NULL
         GROUP BY project, package, locator HAVING sum(failed) > 0 OR sum(healed) > 0"#,
        same = same_attempt("step", "heal"),
    )
}
