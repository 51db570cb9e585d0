"""Fixtures. A service starts when a test first needs it; topics and lakes are new for each test.

def test_a_report_is_stored(testlake, topic):
    server = testlake.serve(*topic.consumer_flags)  # .stop(), .kill(), .start(), .restart()
    testlake.run("ingest", report, *topic.flags)
    poll_until_equal(lambda: len(server.items("/v1/runs")), 1)  # from support.polling
    assert objects_holding(testlake.lake, password) == []  # from support.leaks

To give another program the same destination, run it with
`clean_environment({"TESTLAKE_BIN": str(binary), **topic.variables, **testlake.variables})`.
"""

import os
import signal
from collections.abc import Iterator
from pathlib import Path

import pytest

from support.broker import Broker, Topic, running_broker
from support.cli import Cli
from support.stores import S3, Azure, Lake, folder_lake, running_azurite, running_minio

# A shell makes a background job ignore Ctrl-C, and the runners under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def binary() -> Path:
    """The testlake program under test."""
    path = Path(os.environ.get("TESTLAKE_BIN", "")).resolve()
    if not path.is_file():
        pytest.exit("TESTLAKE_BIN does not name a file; unset it and use tests/full/run", 2)
    return path


@pytest.fixture(scope="session")
def broker(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Broker]:
    """Apache Kafka. `.address` is its plain listener, `.tls_address` takes SCRAM over TLS."""
    with running_broker(tmp_path_factory.mktemp("kafka")) as running:
        yield running


@pytest.fixture(scope="session")
def minio(tmp_path_factory: pytest.TempPathFactory) -> Iterator[S3]:
    """MinIO. `.create_lake()` makes a bucket."""
    with running_minio(tmp_path_factory.mktemp("minio")) as running:
        yield running


@pytest.fixture(scope="session")
def azurite(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Azure]:
    """Azurite. `.create_lake()` makes a container."""
    with running_azurite(tmp_path_factory.mktemp("azurite")) as running:
        yield running


@pytest.fixture
def topic(broker: Broker) -> Topic:
    """An empty topic of three partitions."""
    return broker.create_topic()


@pytest.fixture
def lake(request: pytest.FixtureRequest, tmp_path: Path) -> Lake:
    """An empty lake on MinIO, or on the store that an indirect parameter names.

    @pytest.mark.parametrize("lake", ["folder", "minio", "azurite"], indirect=True)
    """
    store = getattr(request, "param", "minio")
    if store == "folder":
        return folder_lake(tmp_path / "lake")
    created: Lake = request.getfixturevalue(store).create_lake()
    return created


@pytest.fixture
def testlake(binary: Path, lake: Lake, tmp_path: Path) -> Iterator[Cli]:
    """The binary, bound to `lake`: `.run(...)`, `.items(...)`, `.sql(...)` and `.serve(...)`."""
    with Cli(binary, tmp_path / "testlake", lake) as cli:
        yield cli
        # pytest shows this only when the test has failed.
        print(cli.server_logs()[-8000:])


@pytest.fixture
def client(binary: Path, tmp_path: Path) -> Iterator[Cli]:
    """The binary as a CI job has it: with no lake, and no keys to one."""
    with Cli(binary, tmp_path / "client") as cli:
        yield cli
