"""Each panel's query, on the demo's data, through the data sources that Compose provisions.

Grafana itself is in neither conda-forge nor Debian. So PromQL goes to a real Prometheus, and SQL is
sent and judged as Grafana's InfluxDB source does it (pkg/tsdb/influxdb/fsql in its repository).
"""

import json
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pyarrow as pa
import pytest
from google.protobuf.any_pb2 import Any
from google.protobuf.wrappers_pb2 import StringValue
from pyarrow import flight

from support.browser import running_demo
from support.cli import Cli
from support.deployment import DEPLOY, read_yaml, running_compose
from support.http import request, status_of
from support.polling import poll_until, poll_until_equal

FLAKY, PIPELINE = (
    json.loads((DEPLOY / f"grafana/dashboards/{name}.json").read_text())
    for name in ("flaky-trends", "pipeline-health")
)
NOW = datetime.now(UTC)
# Grafana drops dates and dictionaries, flattens lists, and takes every timestamp for nanoseconds.
SHOWN_TYPES = {"string", "string_view", "bool", "double", "int32", "int64", "uint32", "uint64"}
SHOWN_TYPES |= {"timestamp[ns]"}


def each_panel(dashboard):
    return pytest.mark.parametrize("panel", dashboard["panels"], ids=lambda panel: panel["title"])


@pytest.fixture(scope="module")
def demo(binary, tmp_path_factory):
    with running_demo(binary, tmp_path_factory.mktemp("demo")) as server:
        yield server


@pytest.fixture(scope="module")
def compose(binary, demo, tmp_path_factory):
    """The stack, once the demo's runs have gone through its gateway and Kafka."""
    folder = tmp_path_factory.mktemp("compose")
    with running_compose(binary, folder, "testlake", "prometheus") as compose:
        create = ("testlake", "token", "create", "ci", "--all-projects", "--access", "write")
        token = {"TESTLAKE_TOKEN": compose.containers["testlake"].output(*create)}
        poll_until(lambda: status_of(f"{compose.url('prometheus')}/-/ready") == 200, "Prometheus")
        poll_until(lambda: promql(compose, "up == 1"), "the first scrape")
        client = Cli(binary, folder / "client")
        client.run("export", "--format", "native", "--server", demo.url, "-o", "demo.ndjson")
        client.run("ingest", "demo.ndjson", "--server", compose.url("testlake"), variables=token)
        count = "select count(*) as n from attempts"
        poll_until_equal(lambda: flight_sql(compose, count).to_pylist(), demo.sql(count))
        yield compose


def source(compose, dashboard):
    """The provisioned data source that the dashboard starts with."""
    provisioning = compose.containers["grafana"].mounts["/etc/grafana/provisioning"]
    (document,) = read_yaml((provisioning / "datasources/testlake.yaml").read_text())
    variable = dashboard["templating"]["list"][0]
    (found,) = (s for s in document["datasources"] if s["uid"] == variable["current"]["value"])
    assert found["type"] == variable["query"]
    return found


def promql(compose, expression):
    expression = expression.replace("$__rate_interval", "40s").replace("$__range", "6h")
    url = f"{source(compose, PIPELINE)['url']}/api/v1/query?{urlencode({'query': expression})}"
    series = request("GET", url).json()["data"]["result"]
    return [float(each["value"][1]) for each in series if each["value"][1] != "NaN"]


def flight_sql(compose, query, url=None):
    """Through the provisioned source, or with no token to `url`."""
    settings = source(compose, FLAKY)
    assert (settings["jsonData"]["version"], settings["jsonData"]["insecureGrpc"]) == ("SQL", True)
    headers = [(b"database", settings["jsonData"]["dbName"].encode())]
    if not url:
        file = re.fullmatch(r"\$__file{(.*)}", settings["secureJsonData"]["token"])[1]
        headers.append((b"authorization", b"Bearer " + Path(file).read_bytes().strip()))
    options = flight.FlightCallOptions(headers=headers, timeout=60)
    # CommandStatementQuery has its text in field 1, as StringValue does.
    command = Any(
        type_url="type.googleapis.com/arrow.flight.protocol.sql.CommandStatementQuery",
        value=StringValue(value=query).SerializeToString(),
    )
    with flight.connect(f"grpc://{urlsplit(url or settings['url']).netloc}") as client:
        descriptor = flight.FlightDescriptor.for_command(command.SerializeToString())
        (endpoint,) = client.get_flight_info(descriptor, options).endpoints
        return client.do_get(endpoint.ticket, options).read_all()


def interpolated(query, chosen):
    for name, values in chosen.items():
        query = query.replace(f"${{{name}:sqlstring}}", ",".join(f"'{each}'" for each in values))
    start, end = (f"'{time:%Y-%m-%dT%H:%M:%SZ}'" for time in (NOW - timedelta(days=30), NOW))
    return re.sub(r"\$__timeFilter\((\w+)\)", rf"\1 >= {start} AND \1 <= {end}", query)


@pytest.fixture(scope="module")
def everything(compose):
    """What `All` stands for in each of the dashboard's variables."""
    chosen = {}
    for variable in FLAKY["templating"]["list"][1:]:
        (column,) = flight_sql(compose, interpolated(variable["query"], chosen)).columns
        chosen[variable["name"]] = column.to_pylist()
    return chosen


@each_panel(FLAKY)
def test_a_flaky_panel_has_data_that_grafana_can_show(compose, demo, everything, panel):
    (target,) = panel["targets"]
    for url in (None, demo.url):
        table = flight_sql(compose, interpolated(target["rawSql"], everything), url)
        assert {str(each) for each in table.schema.types} <= SHOWN_TYPES
        numbers = [
            each.to_pylist()
            for each in table.columns
            if pa.types.is_integer(each.type) or pa.types.is_floating(each.type)
        ]
        assert numbers
        assert all(any(column) for column in numbers)
        if panel["type"] == "timeseries":
            times = table["time"].to_pylist()
            assert target["format"] == "time_series"
            assert times == sorted(times)
            assert len(set(times)) > 7


def test_the_variables_narrow_the_table_to_what_the_api_lists(compose, demo):
    (panel,) = (each for each in FLAKY["panels"] if each["title"] == "Most harmful flaky tests")
    chosen = {"project": ["shop"], "package": ["checkout"]}
    shown = flight_sql(compose, interpolated(panel["targets"][0]["rawSql"], chosen)).to_pylist()
    listed = demo.items("/v1/flaky", package="checkout")
    key = ("test_name", "variant", "flakes")
    assert [[row[n] for n in key] for row in shown] == [[row[n] for n in key] for row in listed]
    assert shown


@each_panel(PIPELINE)
def test_a_pipeline_panel_has_data(compose, panel):
    for target in panel["targets"]:
        query = target["expr"]
        poll_until(lambda query=query: promql(compose, query), query, interval_seconds=1)


def test_prometheus_loads_the_alerts_and_has_every_series_that_they_name(compose):
    answer = request("GET", f"{compose.url('prometheus')}/api/v1/rules").json()
    (group,) = answer["data"]["groups"]
    rules = " ".join(rule["query"] for rule in group["rules"])
    # No request has failed, so a status is looked for in the same form among the successes.
    series = re.findall(r"\b(?:up|testlake_\w+)(?:{.*?})?", re.sub(r'"(5..|429)"', '"200"', rules))
    assert len(series) >= len(group["rules"]) > 0
    for each in [*series, 'testlake_http_requests_total{route="/v1/events"}']:
        poll_until(lambda each=each: promql(compose, each), each, interval_seconds=1)
