-- A run is a flake when the test failed in it, and passed on a retry or in another run of the same commit.
-- Two sources of one run prove nothing: they can be two systems.
, by_source AS (
    SELECT project, package, test_id, variant, run_id, max(commit) AS commit, max(started_at) AS started_at,
           max(suite) AS suite, max(test_name) AS test_name,
           count(*) FILTER (WHERE status = 'failed') AS failed, count(*) FILTER (WHERE status = 'passed') AS passed,
           max(retry) FILTER (WHERE status = 'passed') > min(retry) FILTER (WHERE status = 'failed') AS passed_on_retry
    FROM chosen
    WHERE status <> 'skipped' AND test_id IN (SELECT test_id FROM chosen WHERE status = 'failed')
    GROUP BY project, package, test_id, variant, run_id, source
), by_run AS (
    SELECT project, package, test_id, variant, max(commit) AS commit, max(started_at) AS started_at,
           max(suite) AS suite, max(test_name) AS test_name, sum(failed) AS failed, sum(passed) AS passed,
           coalesce(bool_or(passed_on_retry), false) AS passed_on_retry
    FROM by_source
    GROUP BY project, package, test_id, variant, run_id
), judged AS (
    SELECT *, failed > 0 AND (passed_on_retry OR (commit IS NOT NULL
                  AND min(failed) OVER (PARTITION BY project, package, test_id, variant, commit) = 0)) AS is_flake
    FROM by_run
), tests AS (
    SELECT project, package, test_id, first_value(suite ORDER BY started_at DESC, suite) AS suite,
           first_value(test_name ORDER BY started_at DESC, test_name) AS test_name, variant,
           count(*) AS runs, sum(failed) AS failed, sum(passed) AS passed, 0 AS skipped,
           count(*) FILTER (WHERE is_flake) AS flakes, max(started_at) FILTER (WHERE is_flake) AS last_flake_at
    FROM judged
    GROUP BY project, package, test_id, variant
)
SELECT project, package, test_id, suite, test_name, variant, runs, failed AS failures, flakes,
       round(CAST(flakes AS DOUBLE) / runs, 4) AS flake_rate, last_flake_at
FROM tests
WHERE flakes > 0
