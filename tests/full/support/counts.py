"""How much a lake holds, as testlake's SQL views see it and as Python's deltalake does."""

import uuid
from dataclasses import dataclass

from deltalake import DeltaTable

from support.batches import JSON_HEADERS, STEPS_PER_ATTEMPT, encode
from support.broker import Topic
from support.cli import Cli
from support.polling import poll_until_equal
from support.server import Server
from support.stores import Lake

MARKER_PROJECT = "markers"


@dataclass(frozen=True)
class Counts:
    runs: int
    attempts: int
    steps: int
    captures: int
    rejects: int = 0

    @staticmethod
    def of_batches(runs: int, attempts_each: int = 5) -> Counts:
        """What that many results of `support.batches.batch` hold."""
        attempts = runs * attempts_each
        return Counts(runs, attempts, attempts * STEPS_PER_ATTEMPT, attempts)


def wait_until_processed(topic: Topic, server: Server) -> None:
    """Returns when the server sees all that the topic holds now, duplicates included.

    A count that should stay the same cannot be waited for. A partition is read in order, so this
    puts an empty run at the end of each and waits for those. The counts here leave them out.
    """
    package = uuid.uuid4().hex[:8]
    for partition in range(topic.partitions):
        run = {"id": f"{package}-{partition}", "project": MARKER_PROJECT, "package": package}
        key = f"{MARKER_PROJECT}/{run['id']}"
        topic.publish(encode({"run": run}), key=key, headers=JSON_HEADERS, partition=partition)
    markers = f"SELECT run_id FROM runs WHERE package = '{package}'"
    poll_until_equal(lambda: len(server.sql(markers)), topic.partitions)


def counts(source: Cli | Server) -> Counts:
    (row,) = source.sql(
        f"""SELECT (SELECT count(*) FROM runs WHERE project <> '{MARKER_PROJECT}') AS runs,
                   (SELECT count(*) FROM attempts) AS attempts,
                   (SELECT count(*) FROM steps) AS steps,
                   (SELECT count(*) FROM captures) AS captures,
                   (SELECT count(*) FROM rejects) AS rejects"""
    )
    return Counts(**row)


def delta_table(lake: Lake) -> DeltaTable:
    return DeltaTable(f"{lake.url}/evidence", storage_options=dict(lake.variables))


def delta_counts(lake: Lake) -> Counts:
    """Counts stored rows with no code of ours, so a duplicate that a view hides still shows."""
    columns = ["kind", "project", "package", "run_id"]
    rows = delta_table(lake).to_pyarrow_dataset().to_table(columns=columns).to_pylist()
    kinds = [row["kind"] for row in rows]
    # A run has a row for each batch that told something new about it.
    runs = {
        (row["project"], row["package"], row["run_id"])
        for row in rows
        if row["kind"] == "run" and row["project"] != MARKER_PROJECT
    }
    return Counts(len(runs), *map(kinds.count, ("attempt", "step", "capture", "reject")))
