"""Oversized, slow and too frequent requests are refused, while other clients are served."""

import select
import time
from contextlib import ExitStack, suppress

import pytest

from support.batches import batch, encode
from support.connections import answer_on, begin, dial, last_words
from support.polling import poll_until

pytestmark = pytest.mark.parametrize("lake", ["folder"], indirect=True)

MIB = 1 << 20


def clients(testlake, *flags):
    """One that misbehaves, and one that does not. Their tokens share a name, as two teams' can."""
    tokens = [testlake.token("ci", "shop", access="admin") for _ in range(2)]
    server = testlake.serve(*flags)
    return [server.using(token) for token in tokens]


def assert_served(server, run_id="run-1"):
    server.post("/v1/events", encode(batch(run_id)), "application/json").json()
    assert server.get(f"/v1/runs/{run_id}").status == 200


def test_an_oversized_body_is_refused_before_it_is_sent(testlake):
    rude, polite = clients(testlake)
    for start, limit in [
        ("POST /v1/events", "400 MiB"),
        ("PUT /v1/plan?project=shop", "32 MiB"),
        ("POST /v1/sql", "MiB"),
    ]:
        answer = answer_on(begin(rude, start, length=500 * MIB))
        assert answer.status == 413, start
        assert limit in answer.text, start
    assert answer_on(begin(rude.using(None), "POST /v1/events", length=MIB)).status == 401
    assert answer_on(begin(rude.using(None), "POST /sign-in", length=500 * MIB)).status == 413
    assert_served(polite)


def test_an_oversized_head_is_refused(testlake):
    rude, polite = clients(testlake)
    assert answer_on(begin(rude, f"GET /v1/search?q={'a' * 100_000}")).status in (414, 431)
    assert answer_on(begin(rude.using("a" * MIB), "GET /v1/runs")).status == 431
    assert_served(polite)


def test_connections_that_never_finish_their_headers_are_closed(testlake):
    rude, polite = clients(testlake)
    # Nothing, half a request, half of HTTP/2's greeting, and all of it.
    greeting = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
    openings = [b"", b"GET /v1/runs HTTP/1.1\r\nhost: local", greeting[:10], greeting]
    stalled = [(dial(rude), opening) for opening in openings * 25]
    for connection, opening in stalled:
        connection.sendall(opening)
    assert_served(polite)
    for connection, opening in stalled:
        try:
            assert b"items" not in last_words(connection)
        except TimeoutError:
            pytest.fail(f"still open after {opening}")


@pytest.mark.parametrize("route", ["/v1/events", "/v1/reports?project=shop", "/v1/sql"])
def test_a_body_that_trickles_gets_408(testlake, route):
    rude, _ = clients(testlake, "--timeout", "3s")
    connection = begin(rude, f"POST {route}", b"{", length=MIB // 2)

    def is_answered():
        with suppress(ConnectionError):
            connection.send(b" ")
        return select.select([connection], [], [], 0.3)[0]

    poll_until(is_answered, "an answer")
    assert answer_on(connection).status == 408


@pytest.mark.parametrize(("count", "length"), [(100, 1000), (2, 300 * MIB)])
def test_stalled_uploads_do_not_take_all_of_the_gateway(testlake, count, length):
    rude, polite = clients(testlake)
    with ExitStack() as stalled:
        for _ in range(count):
            stalled.enter_context(begin(rude, "POST /v1/events", b"{", length))
        for number in range(3):
            assert_served(polite, f"run-{number}")


def first_refusal(ask):
    answers = (ask() for _ in range(2000))
    refusal = next((answer for answer in answers if answer.status == 429), None)
    assert refusal, "none of 2,000 requests got 429"
    assert refusal.headers["content-type"] == "application/problem+json"
    return refusal


def test_each_token_has_a_rate_of_its_own(testlake):
    rude, polite = clients(testlake, "--rate-limit", "1")
    refusal = first_refusal(lambda: rude.get("/metrics"))
    assert_served(polite)
    assert rude.get("/healthz").status == 200
    time.sleep(int(refusal.headers["retry-after"]))
    assert rude.get("/metrics").status == 200


def test_the_cli_waits_out_the_rate_limit(testlake, client, tmp_path):
    rude, _ = clients(testlake, "--rate-limit", "1")
    report = tmp_path / "report.ndjson"
    report.write_bytes(encode(batch("run-1")))
    for command in (["ingest", report], ["runs"]):
        first_refusal(lambda: rude.get("/metrics"))
        done = client.run(*command, "--server", rude.url, "--token", rude.token)
    assert "run-1" in done.stdout


def test_guessing_tokens_is_slowed_and_locks_no_one_out(testlake):
    rude, polite = clients(testlake)
    guesser = rude.using("tlk_" + "0" * 64)
    assert first_refusal(lambda: guesser.get("/v1/runs")).headers["retry-after"]
    assert_served(polite)


def test_requests_are_counted_by_route_and_not_by_path(testlake):
    _, server = clients(testlake)
    for path in ("/v1/runs/one", "/v1/runs/other", "/nowhere-1"):
        assert server.get(path).status == 404
    page = server.get("/metrics").text
    assert 'testlake_http_requests_total{route="/v1/runs/{run_id}",status="404"} 2\n' in page
    assert 'testlake_http_request_seconds_count{route="/v1/runs/{run_id}"} 2\n' in page
    assert "nowhere-1" not in page
