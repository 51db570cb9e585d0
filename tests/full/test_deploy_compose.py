"""deploy/compose.yaml, with its own commands and settings for Kafka, MinIO and testlake."""

import pytest

from support.batches import batch, write_native
from support.deployment import compose_services, render_compose, running_compose
from support.http import request
from support.polling import poll_until_equal


@pytest.mark.parametrize("missing", ["MINIO_PASSWORD", "GRAFANA_PASSWORD"])
def test_no_password_has_a_default(missing):
    done = render_compose({"MINIO_PASSWORD": "given", "GRAFANA_PASSWORD": "given", missing: ""})
    assert done.returncode != 0
    assert missing in done.stderr


def test_ports_are_published_on_loopback_only():
    ports = [port for each in compose_services().values() for port in each.get("ports", [])]
    assert {port.get("host_ip") for port in ports} == {"127.0.0.1"}


def test_the_server_has_the_flags_that_it_needs_off_loopback():
    assert {"--require-auth", "--plain-http"} <= set(compose_services()["testlake"]["command"])


def test_the_stack_stores_a_report_and_keeps_it_through_a_restart(binary, client, tmp_path):
    with running_compose(binary, tmp_path, "testlake") as compose:
        url, inside = compose.url("testlake"), compose.containers["testlake"]
        create = ("testlake", "token", "create", "ci", "--project", "shop")
        token = inside.output(*create, "--access", "read,write")
        variables = {"TESTLAKE_SERVER": url, "TESTLAKE_TOKEN": token}

        def stored(variables=variables):
            query = ("sql", "select count(*) from attempts", "--format", "csv")
            return client.run(*query, variables=variables).stdout.split()[-1]

        report = write_native(tmp_path / "run.ndjson", [batch("run-1")])
        client.run("ingest", report, variables=variables)
        poll_until_equal(stored, "5")
        assert request("GET", f"{url}/v1/runs").status == 401

        def issued():
            mounts = compose.containers["tokens"].mounts
            return {path: (folder / "token").read_text().strip() for path, folder in mounts.items()}

        tokens = issued()
        assert compose.daemons["testlake"].stop() == 0
        compose.up("tokens")
        compose.up("testlake")
        assert issued() == tokens
        assert stored() == "5"
        assert stored({**variables, "TESTLAKE_TOKEN": tokens["/tokens/prometheus"]}) == "0"
