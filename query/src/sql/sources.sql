-- One row for each shard, job or report of a run.
SELECT project, package, run_id, source,
       max(commit) AS commit, max(branch) AS branch, min(started_at) AS started_at, max(finished_at) AS finished_at,
       max(environment) AS environment, max(build_url) AS build_url, max(report) AS report,
       max(shards) AS shards, array_agg(shard) FILTER (WHERE shard IS NOT NULL) AS shard_numbers,
       flatten(array_agg(errors) FILTER (WHERE errors IS NOT NULL)) AS errors,
       bool_or(cut_off) AS cut_off,
       bool_or(cut_off OR finished_at IS NOT NULL OR batches IS NOT NULL) AS has_ended,
       CASE WHEN bool_or(cut_off AND coalesce(batch, batches) IS NOT NULL) THEN false
            -- The whole form of a report that first came cut off declares its batches.
            WHEN max(batches) IS NOT NULL THEN greatest(count(DISTINCT batch), 1) >= max(batches)
            ELSE count(batch) = 0 AND NOT bool_or(cut_off) AND (NOT bool_or(live) OR max(finished_at) IS NOT NULL)
       END AS is_whole
FROM stored.runs
GROUP BY project, package, run_id, source
