"""The `cold` part of peers.py: each question as the first that a new server on MinIO is asked.

MinIO is on loopback with no added delay. Each question is asked of two servers: one is timed, and
the other's requests are counted by a proxy, which would add to the time.
"""

import time
from collections import Counter
from dataclasses import replace

from peers_engines import Testlake, print_table
from peers_questions import Call
from proxy import Request, proxied
from support.stores import PREFIX, running_minio, unique_bucket_name


def summary(requests: list[Request]) -> list[str]:
    methods = Counter(each.method for each in requests).most_common()
    megabytes = sum(each.answer_bytes for each in requests) / 1e6
    return [", ".join(f"{count:,} {method}" for method, count in methods), f"{megabytes:,.1f}"]


def cold(local: Testlake, calls: dict[str, Call], later: dict[str, Call]) -> list[str]:
    """Prints the times, and returns the answers that differ."""
    rows, differences, starts = [], [], []
    with running_minio(local.scratch) as store:
        bucket, client = unique_bucket_name(), store.client()
        client.make_bucket(bucket)
        for file in filter(lambda file: file.is_file(), local.lake.rglob("*")):
            client.fput_object(bucket, f"{PREFIX}/{file.relative_to(local.lake)}", str(file))
        direct = replace(local, remote=store.lake(bucket))
        with proxied(store.lake(bucket)) as (lake, requests):
            counted = replace(local, remote=lake)
            assert all((direct.token, counted.token))  # Made before the timing and the counting.
            for name, call in calls.items():
                started = time.perf_counter()
                with direct.asked("query") as (asker, _):
                    starts.append((time.perf_counter() - started) * 1000)
                    first, answer = asker.ask(call.target)
                    second = asker.ask(later[name].target)[0]
                if difference := call.difference(answer):
                    differences.append(f"{name}, on MinIO: {difference}")
                requests.clear()
                with counted.asked("query") as (asker, _):
                    at_start = requests[:]
                    asker.ask(call.target)
                    asked = requests[len(at_start) :]
                rows.append([f"`{name}`", f"{first:,.0f}", *summary(asked), f"{second:,.1f}"])
    rows.insert(0, ["Start-up, at most", f"{max(starts):,.0f}", *summary(at_start), ""])
    columns = ["Question", "First call ms", "Its requests", "MB read", "Next call ms"]
    print_table("On MinIO, from a new server", columns, rows)
    return differences
