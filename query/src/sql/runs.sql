SELECT project, package, run_id, max(commit) AS commit, max(branch) AS branch,
       min(started_at) AS started_at, max(finished_at) AS finished_at,
       NOT bool_and(is_whole OR (cut_off AND report IS NOT NULL AND is_replaced))
           OR greatest(cardinality(array_distinct(flatten(array_agg(shard_numbers) FILTER (WHERE shard_numbers IS NOT NULL)))), 1)
              < coalesce(max(shards), 0) AS incomplete,
       array_sort(array_distinct(flatten(array_agg(errors) FILTER (WHERE errors IS NOT NULL)))) AS errors,
       max(shards) AS shards, max(environment) AS environment, max(build_url) AS build_url
FROM (SELECT *, bool_or(is_whole) OVER (PARTITION BY project, package, run_id, report) AS is_replaced FROM stored.sources)
GROUP BY project, package, run_id
