"""The publisher and the processor on Kafka's SCRAM over TLS listener."""

import time
from dataclasses import replace

import pytest

from support.batches import batch, write_native
from support.broker import SCRAM_MECHANISMS, create_certificates
from support.cli import EXIT_UNAVAILABLE
from support.counts import Counts, counts, wait_until_processed

WRONG_PASSWORD = "not-the-right-one-5731"


@pytest.fixture
def secured(broker, topic):
    """The same topic, reached through the listener that asks for a password."""
    return replace(topic, address=broker.tls_address)


@pytest.fixture
def report(tmp_path):
    return write_native(tmp_path / "run.ndjson", [batch("run-1")])


def login(broker, mechanism="SCRAM-SHA-512"):
    return [
        *("--kafka-tls", "--kafka-ca", broker.ca_file),
        *("--kafka-username", broker.username, "--kafka-mechanism", mechanism),
    ]


@pytest.mark.parametrize("mechanism", SCRAM_MECHANISMS)
def test_publisher_and_processor_sign_in(
    testlake, client, broker, topic, secured, report, mechanism
):
    flags = login(broker, mechanism)
    variables = {"TESTLAKE_KAFKA_PASSWORD": broker.password}
    server = testlake.serve(*secured.consumer_flags, *flags, variables=variables)

    sent = client.run("ingest", report, *secured.flags, *flags, "--kafka-password", broker.password)
    wait_until_processed(topic, server)

    assert counts(server) == Counts.of_batches(1)
    assert broker.password not in sent.stdout + sent.stderr + testlake.server_logs()


@pytest.mark.parametrize("command", ["ingest", "serve"])
def test_a_wrong_password_is_reported_but_not_repeated(
    testlake, broker, topic, secured, report, command
):
    arguments = [report] if command == "ingest" else ["--listen", "127.0.0.1:0"]
    flags = [*secured.flags, *login(broker), "--kafka-password", WRONG_PASSWORD, "--timeout", "3s"]

    started = time.monotonic()
    refused = testlake.run(command, *arguments, *flags, expect=EXIT_UNAVAILABLE)

    assert time.monotonic() - started < 15
    assert "authentication" in refused.stderr.lower()
    assert broker.tls_address in refused.stderr
    assert WRONG_PASSWORD not in refused.stdout + refused.stderr
    assert topic.records() == []


def test_a_broker_with_an_untrusted_certificate_is_sent_nothing(
    client, broker, topic, secured, report, tmp_path
):
    stranger = replace(broker, ca_file=create_certificates(tmp_path))
    flags = [*secured.flags, *login(stranger), "--kafka-password", broker.password]

    refused = client.run("ingest", report, *flags, "--timeout", "3s", expect=EXIT_UNAVAILABLE)

    assert "certificate" in refused.stderr.lower()
    assert topic.records() == []
