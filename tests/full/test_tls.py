"""The server's own TLS, for the API, the CLI, Flight SQL and sign-in."""

import ssl
from urllib.parse import urlencode

import pytest

from support.batches import batch, write_native
from support.broker import create_certificates
from support.cli import ANY_PORT, EXIT_BAD_INPUT, EXIT_UNAVAILABLE
from support.connections import begin, dial, last_words
from support.flight import flight_sql
from support.http import request

pytestmark = pytest.mark.parametrize("lake", ["folder"], indirect=True)


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return create_certificates(tmp_path_factory.mktemp("tls")).parent


@pytest.fixture
def server(testlake, keys):
    token = testlake.token("team", "shop", access="read,write")
    flags = ["--tls-cert", keys / "broker.crt", "--tls-key", keys / "broker.key"]
    return testlake.serve(*flags, ca_file=keys / "ca.pem").using(token)


def test_every_client_works_over_tls(server, client, tmp_path):
    assert f"listening on https://{server.address}" in server.daemon.output()
    report = write_native(tmp_path / "report.ndjson", [batch("run-1")])
    job = {"TESTLAKE_SERVER": server.url, "TESTLAKE_TOKEN": server.token}
    trusting = {**job, "SSL_CERT_FILE": str(server.ca_file)}

    client.run("ingest", report, variables=trusting)
    assert "run-1" in client.run("runs", variables=trusting).stdout
    assert "run-1" in server.get("/runs").text
    assert flight_sql(server, "select run_id from runs") == [{"run_id": "run-1"}]
    form = urlencode({"token": server.token}).encode()
    headers = {"content-type": "application/x-www-form-urlencoded", "origin": server.url}
    signed_in = server.using(None).request("POST", "/sign-in", form, headers)
    assert "; Secure" in signed_in.headers["set-cookie"]

    with pytest.raises(ssl.SSLCertVerificationError):
        request("GET", f"{server.url}/healthz")
    refused = client.run("runs", "--timeout", "3s", variables=job, expect=EXIT_UNAVAILABLE)
    assert "certificate" in refused.stderr
    server.stop()


def test_plain_and_silent_clients_get_nothing_and_hold_up_no_one(server):
    silent = [dial(server) for _ in range(20)]
    assert b"items" not in last_words(begin(server, "GET /v1/runs"))
    assert server.items("/v1/runs") == []
    assert [last_words(each) for each in silent] == [b""] * len(silent)


def test_unusable_keys_stop_the_server(testlake, keys):
    certificate, key = keys / "broker.crt", keys / "broker.key"
    for flags in (
        ["--tls-cert", certificate],
        ["--tls-key", key],
        ["--tls-cert", keys / "missing.crt", "--tls-key", key],
        ["--tls-cert", key, "--tls-key", certificate],
        ["--tls-cert", certificate, "--tls-key", keys / "ca.key"],
    ):
        done = testlake.run("serve", "--listen", ANY_PORT, *flags, expect=EXIT_BAD_INPUT)
        assert "listening" not in done.stdout + done.stderr
        assert key.read_text().splitlines()[1] not in done.stderr
