"""Tokens, and the guards of a server that has none."""

import base64
import hashlib
import json
import re
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

import pytest

from support.batches import JSON_HEADERS, batch, dated_batch, encode, write_native
from support.browser import open_page, running_browser, violations
from support.cli import EXIT_BAD_INPUT
from support.counts import wait_until_processed
from support.leaks import objects_holding
from support.polling import poll_until_equal
from support.reporters import Launcher, install_pytest, pytest_command

pytestmark = pytest.mark.parametrize("lake", ["folder"], indirect=True)

NOW = datetime.now(UTC)


def publish(server, run_id="run-1", project="shop"):
    body = encode(dated_batch(run_id, NOW, project=project))
    return server.post("/v1/events", body, "application/json")


def listing(testlake):
    return json.loads(testlake.run("token", "list", "--format", "json").stdout)["items"]


def states(testlake):
    return {token["name"]: token["state"] for token in listing(testlake)}


def test_a_missing_or_wrong_token_gets_401_and_no_data(testlake):
    token = testlake.token("team", "shop", access="read,write")
    server = testlake.serve()
    publish(server.using(token)).json()
    assert "run-1" in server.using(token).get("/v1/runs").text

    altered = token[:-1] + ("b" if token.endswith("a") else "a")
    wrong = [altered, token[:-1], token + "a", "tlk_", "", "a.b.c", "\xe9"]
    wrong += ["tlk_" + each * 32 for each in ("./", "//", "%0", "\xe9a")]
    headers = [{"authorization": f"Bearer {each}"} for each in wrong]
    headers += [{}, {"authorization": "Basic !"}, {"cookie": "testlake_session=x"}]
    for each in headers:
        answer = server.request("GET", "/v1/runs", headers=each)
        assert answer.status == 401, each
        assert answer.headers["www-authenticate"]
        assert answer.headers["content-type"] == "application/problem+json"
        assert "run-1" not in answer.text
    assert publish(server, "run-2").status == 401

    basic = base64.b64encode(f"anyone:{token}".encode()).decode()
    assert server.request("GET", "/v1/runs", None, {"authorization": f"Basic {basic}"}).json()
    for public in ("/healthz", "/readyz", "/openapi.json", "/assets/style.css", "/sign-in"):
        assert server.get(public).status == 200, public


def test_a_token_is_stored_hashed_and_never_shown_again(testlake):
    token = testlake.token("team", "shop")
    assert re.fullmatch(r"tlk_\S{32,}", token)
    server = testlake.serve(variables={"TESTLAKE_LOG": "debug"})
    server.using(token).items("/v1/runs")
    server.stop()

    assert objects_holding(testlake.lake, hashlib.sha256(token.encode()).hexdigest())
    secret = token[-24:]
    assert objects_holding(testlake.lake, secret) == []
    assert secret not in testlake.server_logs()
    (listed,) = listing(testlake)
    assert (listed["name"], listed["projects"], listed["state"]) == ("team", ["shop"], "active")
    assert secret not in str(listed)
    assert secret not in testlake.run("runs", "--help", variables={"TESTLAKE_TOKEN": token}).stdout


def test_a_running_server_follows_tokens_as_they_come_end_and_are_revoked(testlake):
    server = testlake.serve()
    assert server.get("/v1/runs").status == 200
    team = server.using(testlake.token("team", "shop"))
    poll_until_equal(lambda: server.get("/v1/runs").status, 401)
    assert team.get("/v1/runs").status == 200

    end = datetime.now(UTC) + timedelta(seconds=8)
    brief = server.using(testlake.token("brief", "shop", expires=end.isoformat()))
    assert brief.get("/v1/runs").status == 200 or datetime.now(UTC) >= end
    poll_until_equal(lambda: brief.get("/v1/runs").status, 401)
    assert datetime.now(UTC) >= end

    testlake.run("token", "revoke", "team")
    poll_until_equal(lambda: team.get("/v1/runs").status, 401)
    assert states(testlake) == {"team": "revoked", "brief": "expired"}

    # Neither the end of the last token nor upkeep opens the lake again.
    testlake.run("compact", "--grace", "0s")
    server.restart()
    assert [each.get("/v1/runs").status for each in (server, team, brief)] == [401] * 3


def test_the_token_command_refuses_what_is_unclear(testlake):
    testlake.token("team", "shop")
    for arguments in (
        ["create", "no-scope"],
        ["create", "both", "--project", "shop", "--all-projects"],
        ["create", "empty", "--project", ""],
        ["create", "level", "--project", "shop", "--access", "root"],
        ["create", "time", "--project", "shop", "--expires", "soon"],
        ["create", "past", "--project", "shop", "--expires", "2020-01-01"],
        ["revoke", "nobody"],
    ):
        assert testlake.run("token", *arguments, expect=EXIT_BAD_INPUT).stdout == ""
    assert states(testlake) == {"team": "active"}


def test_each_level_allows_only_its_own(testlake):
    levels = ["read", "write", "read,write", "admin"]
    tokens = [testlake.token(level.replace(",", "-"), "shop", access=level) for level in levels]
    server = testlake.serve()

    def statuses(ask):
        return [ask(server.using(token)).status for token in tokens]

    assert statuses(publish) == [403, 200, 200, 200]
    assert statuses(lambda each: each.get("/v1/rules")) == [200, 200, 200, 200]
    assert statuses(lambda each: each.get("/metrics")) == [200, 200, 200, 200]
    assert statuses(lambda each: each.try_sql("select 1")) == [200, 403, 200, 200]
    for path in ("/v1/runs", "/v1/export", "/runs"):
        assert statuses(lambda each, path=path: each.get(path)) == [200, 403, 200, 200], path

    hits = server.using(tokens[0]).items("/v1/search")
    one, other = hits[0]["test_id"], hits[1]["test_id"]
    for method, path, body in [
        ("PUT", "/v1/plan", b"story\nS-1\n"),
        ("PUT", "/v1/owners", b"* @team\n"),
        ("POST", "/v1/quarantine", encode({"test": one, "reason": "shy", "expires": "1d"})),
        ("DELETE", f"/v1/quarantine/{one}", None),
        ("PUT", f"/v1/aliases/{one}/{other}", None),
        ("DELETE", f"/v1/aliases/{one}", None),
    ]:
        asked = (method, f"{path}?project=shop", body, JSON_HEADERS)
        assert statuses(lambda each, asked=asked: each.request(*asked)) == [403] * 3 + [200], path
    assert statuses(lambda each: each.request("PUT", "/v1/baselines?run_id=run-1"))[:3] == [403] * 3


def test_a_request_with_one_foreign_batch_stores_nothing(testlake):
    token = testlake.token("ci", "shop", access="write")
    server = testlake.serve().using(token)
    body = b"\n".join(encode(dated_batch("run-1", NOW, project=each)) for each in ("shop", "bank"))
    assert server.post("/v1/events", body, "application/x-ndjson").status == 403
    publish(server, "run-2").json()
    assert testlake.sql("select project, run_id from runs") == [
        {"project": "shop", "run_id": "run-2"}
    ]


def test_the_cli_sends_its_token(testlake, client, tmp_path):
    token = testlake.token("ci", "shop", access="read,write")
    at = ["--server", testlake.serve().url]
    report = write_native(tmp_path / "report.ndjson", [batch("run-1")])
    holder = {"TESTLAKE_TOKEN": token}

    for command in (["ingest", report], ["runs"], ["sql", "select 1"], ["export", "-f", "csv"]):
        assert "token" in client.run(*command, *at, expect=EXIT_BAD_INPUT).stderr
        client.run(*command, *at, variables=holder)
    assert len(client.items("runs", *at, "--token", token)) == 1
    assert "lists shelf 0" in client.run("report", "--last", *at, variables=holder).stdout
    for command in (["ingest", report], ["runs"]):
        client.run(*command, *at, "--project", "bank", variables=holder, expect=EXIT_BAD_INPUT)
    assert [run["project"] for run in testlake.items("runs")] == ["shop"]


def test_a_reporter_sends_its_token_and_keeps_it_out_of_the_lake(testlake, binary, tmp_path):
    token = testlake.token("ci", "shop", access="write")
    variables = {"TESTLAKE_SERVER": testlake.serve().url, "TESTLAKE_PROJECT": "shop"}
    command = pytest_command(install_pytest(), "test_gated.py", "-k", "test_before")
    with Launcher(binary, tmp_path) as launcher:
        launcher.start(command, {**variables, "TESTLAKE_TOKEN": token}).finish()
        poll_until_equal(lambda: len(testlake.sql("select * from attempts")), 1)
    assert objects_holding(testlake.lake, token) == []


def test_a_person_signs_in_with_a_token_until_it_is_revoked(testlake):
    token = testlake.token("ada", "shop", access="read,write")
    server = testlake.serve()
    publish(server.using(token)).json()

    with running_browser() as browser, open_page(browser, server.url) as page:

        def sign_in(secret):
            page.locator("input[name=token]").fill(secret)
            with page.expect_navigation():
                page.keyboard.press("Enter")

        assert page.goto("/runs?package=catalogue").status == 401
        assert violations(page) == []
        sign_in("tlk_wrong")
        assert "run-1" not in page.content()
        sign_in(token)
        assert page.url == f"{server.url}/runs?package=catalogue"
        assert "run-1" in page.content()

        (cookie,) = (each for each in page.context.cookies() if each["name"] == "testlake_session")
        assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax")
        send = "body => fetch('/v1/events', {method: 'POST', body}).then(each => each.status)"
        assert page.evaluate(send, encode(batch("run-2")).decode()) == 200
        forged = {"cookie": f"testlake_session={cookie['value']}", "sec-fetch-site": "cross-site"}
        assert server.request("POST", "/v1/events", encode(batch("run-3")), forged).status == 403

        with page.expect_navigation():
            page.get_by_role("button", name="Sign out").click()
        assert page.goto("/runs").status == 401
        sign_in(token)
        assert page.goto("/runs").status == 200
        testlake.run("token", "revoke", "ada")
        poll_until_equal(lambda: page.goto("/runs").status, 401)


def test_signing_in_never_leads_to_another_site(testlake):
    token = testlake.token("ada", "shop")
    server = testlake.serve()

    def sign_in(after):
        form = urlencode({"token": token, "next": after}).encode()
        return server.post("/sign-in", form, "application/x-www-form-urlencoded")

    assert sign_in("/flaky?limit=1").headers["location"] == "/flaky?limit=1"
    for after in ("https://a.invalid", "//a.invalid", "/\\a.invalid", "/\t/a.invalid", "\r\nx: y"):
        assert sign_in(after).headers["location"] == "/", after


def test_an_open_server_answers_only_to_a_loopback_host(testlake):
    server = testlake.serve()
    port = server.address.split(":")[1]

    def status(host):
        return server.request("GET", "/v1/runs", headers={"host": host}).status

    for host in ("localhost", f"localhost:{port}", f"127.0.0.1:{port}", f"[::1]:{port}"):
        assert status(host) == 200, host
    for host in ("a.invalid", f"a.invalid:{port}", "localhost.a.invalid", "127.0.0.1.a.invalid"):
        assert status(host) == 403, host


def test_a_cross_site_write_is_refused(testlake):
    server = testlake.serve()

    def status(headers):
        return server.request("POST", "/v1/events", encode(batch("run-1")), headers).status

    for headers in (
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
        {"origin": "https://a.invalid"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
    ):
        assert status(headers) == 403, headers
    assert server.items("/v1/runs") == []
    assert status({"origin": server.url}) == 200
    assert status({"origin": server.url, "sec-fetch-site": "same-origin"}) == 200
    # A link from elsewhere still opens a page.
    assert server.request("GET", "/runs", headers={"sec-fetch-site": "cross-site"}).status == 200


def test_require_auth_closes_a_lake_that_has_no_token(testlake):
    assert testlake.serve("--require-auth").get("/v1/runs").status == 401


def test_it_will_not_listen_off_loopback_without_authentication_and_tls(testlake):
    # An address kept for documentation: it cannot be bound, even if the guard should fail.
    command = ["serve", "--listen", "203.0.113.1:0"]
    assert "token" in testlake.run(*command, expect=EXIT_BAD_INPUT).stderr
    assert "token" in testlake.run(*command, "--plain-http", expect=EXIT_BAD_INPUT).stderr
    testlake.token("team", "shop")
    assert "--tls-cert" in testlake.run(*command, expect=EXIT_BAD_INPUT).stderr


def test_a_topic_is_confined_to_its_projects(testlake, topic):
    everyone = testlake.token("everyone")
    team = testlake.token("team", "shop", "bank", access="read,write")
    server = testlake.serve(*topic.consumer_flags, "--topic-projects", "shop,markers")
    for project in ("bank", "shop", "shop-bank", ""):
        message = encode(dated_batch("run-1", NOW, project=project, text=f"said by <{project}>"))
        # The key is the producer's word too, so it must count for nothing.
        topic.publish(message, key="shop/run-1", headers=JSON_HEADERS)
    wait_until_processed(topic, server.using(everyone))

    assert testlake.sql("select distinct project from attempts") == [{"project": "shop"}]
    assert objects_holding(testlake.lake, "said by <shop>")
    assert objects_holding(testlake.lake, "said by <bank>") == []
    rejects = server.using(everyone).sql("select reason from rejects")
    assert ["project" in each["reason"] for each in rejects] == [True] * 3
    assert server.using(team).sql("select * from rejects") == []
    assert publish(server.using(team), project="bank").status == 403
