-- A test counts by the last tries of its latest run, in its worst variant. Outcomes: 0 skipped, 1 passed, 2 failed.
, by_source AS (
    SELECT project, package, test_id, variant, run_id, max(started_at) AS started_at,
           max(story) AS story, max(condition) AS condition,
           max(retry * 3 + CASE status WHEN 'failed' THEN 2 WHEN 'passed' THEN 1 ELSE 0 END) % 3 AS outcome
    FROM chosen
    WHERE test_id IN (SELECT test_id FROM chosen WHERE story IS NOT NULL)
    GROUP BY project, package, test_id, variant, run_id, source
), by_run AS (
    SELECT project, package, test_id, variant, run_id, max(started_at) AS started_at,
           max(story) AS story, max(condition) AS condition, max(outcome) AS outcome
    FROM by_source
    GROUP BY project, package, test_id, variant, run_id
), by_variant AS (
    SELECT project, package, test_id, max(started_at) AS started_at,
           first_value(story ORDER BY story IS NULL, started_at DESC, run_id DESC) AS story,
           first_value(condition ORDER BY story IS NULL, started_at DESC, run_id DESC) AS condition,
           first_value(outcome ORDER BY started_at DESC, run_id DESC) AS outcome
    FROM by_run
    GROUP BY project, package, test_id, variant
), by_test AS (
    SELECT project, package, max(started_at) AS started_at, max(outcome) AS outcome,
           first_value(story ORDER BY story IS NULL, started_at DESC, story) AS story,
           first_value(condition ORDER BY story IS NULL, started_at DESC, story, condition) AS condition
    FROM by_variant
    GROUP BY project, package, test_id
), stories AS (
    SELECT project, package, story,
           CASE max(outcome) WHEN 2 THEN 'failing' WHEN 1 THEN 'unverified' ELSE 'gap' END AS state,
           count(DISTINCT condition) AS conditions, count(*) AS tests, count(*) FILTER (WHERE outcome = 1) AS passed,
           count(*) FILTER (WHERE outcome = 2) AS failed, count(*) FILTER (WHERE outcome = 0) AS skipped,
           max(started_at) AS last_run_at
    FROM by_test
    GROUP BY project, package, story
)
SELECT * FROM stories
WHERE story IS NOT NULL
