"""Signing in by OpenID Connect: CI jobs with an ID token, and people with a browser."""

import hmac
import json
import re
import time
from datetime import UTC, datetime
from http.cookies import SimpleCookie
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

from support.batches import batch, dated_batch, encode, write_native
from support.browser import open_page, running_browser
from support.cli import ANY_PORT, EXIT_BAD_INPUT
from support.flight import flight_sql
from support.issuer import CLIENT_ID, base64url, new_key, running_issuer, running_provider
from support.polling import poll_until_equal
from support.processes import LOOPBACK, free_ports

pytestmark = pytest.mark.parametrize("lake", ["folder"], indirect=True)

GRANTS = """
[[oidc.grants]]
claims = { repository = "acme/shop", ref = "refs/heads/main" }
projects = ["shop"]
access = ["read", "write"]

[[oidc.grants]]
claims = { groups = "shop-team" }
projects = ["shop"]
access = ["read"]

[[oidc.grants]]
claims = { groups = "bank-team" }
projects = ["bank"]
access = ["admin"]

[[oidc.grants]]
claims = { email = "chief@acme.example" }
all_projects = true
access = ["read"]
"""
SECRET = {"TESTLAKE_OIDC_CLIENT_SECRET": "made-up"}
JOB = {"repository": "acme/shop", "ref": "refs/heads/main"}


@pytest.fixture
def issuer():
    with running_issuer() as running:
        yield running


def configure(testlake, issuer_url, rest=GRANTS):
    settings = f'[[oidc]]\nissuer = "{issuer_url}"\nclient_id = "{CLIENT_ID}"\n{rest}'
    (testlake.folder / "testlake.toml").write_text(settings)


def serve(testlake, issuer_url, sign_in=False):
    now = datetime.now(UTC)
    runs = [dated_batch(f"{name}-run", now, project=name) for name in ("shop", "bank")]
    testlake.run("ingest", write_native(testlake.folder / "runs.ndjson", runs))
    configure(testlake, issuer_url, "sign_in = true\n" * sign_in + GRANTS)
    if not sign_in:
        return testlake.serve()
    address = f"{LOOPBACK}:{free_ports(1)[0]}"
    return testlake.serve("--public-url", f"http://{address}", address=address, variables=SECRET)


def projects(server):
    """Those that it can read, or else the status of the refusal."""
    answer = server.get("/v1/runs")
    return (
        {run["project"] for run in answer.json()["items"]}
        if answer.status == 200
        else answer.status
    )


def test_a_ci_job_publishes_and_asks_with_its_id_token(testlake, client, issuer, tmp_path):
    issuer.endpoints = []
    server = serve(testlake, issuer.url)
    assert projects(server) == 401
    job = {"TESTLAKE_SERVER": server.url, "TESTLAKE_TOKEN": issuer.token(**JOB)}
    report = write_native(tmp_path / "report.ndjson", [batch("from-ci")])

    client.run("ingest", report, variables=job)
    client.run("ingest", report, "--project", "bank", variables=job, expect=EXIT_BAD_INPUT)
    runs = flight_sql(server.using(job["TESTLAKE_TOKEN"]), "select run_id from runs order by 1")
    assert runs == [{"run_id": "from-ci"}, {"run_id": "shop-run"}]


def test_claims_choose_the_grants(testlake, issuer):
    server = serve(testlake, issuer.url)
    chief = {"email": "chief@acme.example"}
    for claims, expected in [
        ({}, 403),
        (JOB, {"shop"}),
        ({**JOB, "ref": "refs/heads/main-2"}, 403),
        ({"repository": "acme/shop"}, 403),
        ({"groups": ["other", "shop-team"]}, {"shop"}),
        ({"groups": ["shop-team", "bank-team"]}, {"shop", "bank"}),
        ({"groups": "not-shop-team"}, 403),
        ({**chief, "email_verified": True}, {"shop", "bank"}),
        ({**chief, "email_verified": False}, 403),
        (chief, 403),
    ]:
        assert projects(server.using(issuer.token(**claims))) == expected, claims

    # The level of one grant does not spread to the projects of another.
    both = server.using(issuer.token(groups=["shop-team", "bank-team"]))
    for project, status in (("bank", 200), ("shop", 403)):
        assert both.request("PUT", f"/v1/plan?project={project}", b"story\nS\n").status == status
        run = encode({"run": {"id": "new", "project": project}})
        assert both.post("/v1/events", run, "application/json").status == status
    test = both.items("/v1/search", project="shop")[0]["test_id"]
    entry = encode({"test": test, "reason": "shy", "expires": "1d"})
    assert both.post("/v1/quarantine", entry, "application/json").status in (403, 404)


def test_a_flawed_id_token_gets_401(testlake, issuer):
    server = serve(testlake, issuer.url)
    good, now = issuer.token(**JOB), int(time.time())
    assert projects(server.using(good)) == {"shop"}

    header, claims, signature = good.split(".")
    other_claims = issuer.token(groups="bank-team").split(".")[1]
    unsigned, symmetric = (
        f"{base64url(json.dumps({'alg': name, 'kid': 'first'}).encode())}.{claims}"
        for name in ("none", "HS256")
    )
    by_public_key = hmac.digest(issuer.key.as_pem(private=False), symmetric.encode(), "sha256")
    with running_issuer() as stranger:
        flawed = {
            "audience": issuer.token(**JOB, aud="another"),
            "no audience": issuer.token(**JOB, aud=None),
            "issuer": issuer.token(**JOB, iss=stranger.url),
            "another provider": stranger.token(**JOB),
            "expired": issuer.token(**JOB, iat=now - 7200, exp=now - 3600),
            "no expiry": issuer.token(**JOB, exp=None),
            "not yet valid": issuer.token(**JOB, nbf=now + 3600, exp=now + 7200),
            "another key": issuer.token(new_key("first"), **JOB),
            "other claims": f"{header}.{other_claims}.{signature}",
            "unsigned": f"{unsigned}.",
            "signed with the public key": f"{symmetric}.{base64url(by_public_key)}",
        }
        statuses = {flaw: projects(server.using(token)) for flaw, token in flawed.items()}
        assert statuses == dict.fromkeys(flawed, 401)
        assert stranger.key_fetches == 0


def test_an_id_token_that_was_accepted_still_expires(testlake, issuer):
    server = serve(testlake, issuer.url)
    assert projects(server.using(issuer.token(**JOB))) == {"shop"}
    end = time.time() + 10
    job = server.using(issuer.token(**JOB, exp=int(end)))
    assert projects(job) == {"shop"} or time.time() > end - 1
    poll_until_equal(lambda: projects(job), 401)


def test_the_provider_s_keys_can_rotate(testlake, issuer):
    server = serve(testlake, issuer.url)
    assert projects(server.using(issuer.token(**JOB))) == {"shop"}
    retired, issuer.key = issuer.key, new_key("second")
    poll_until_equal(lambda: projects(server.using(issuer.token(**JOB))), {"shop"})
    assert projects(server.using(issuer.token(retired, **JOB, sub="new"))) == 401

    # Made-up keys must not turn the server on the provider.
    before, unknown = issuer.key_fetches, new_key("unknown")
    for number in range(15):
        assert projects(server.using(issuer.token(unknown, **JOB, sub=str(number)))) == 401
    assert issuer.key_fetches - before < 15


def test_a_provider_that_is_down_stops_only_its_own_users(testlake, issuer):
    issuer.is_down, unknown = True, new_key("unknown")
    token = testlake.token("team", "shop")
    server = serve(testlake, issuer.url)
    job = server.using(issuer.token(**JOB))
    assert projects(server.using(token)) == {"shop"}
    assert projects(job) == 503
    issuer.is_down = False
    poll_until_equal(lambda: projects(job), {"shop"})

    # The keys that it has fetched outlast a fetch that fails.
    issuer.is_down = True
    poll_until_equal(lambda: projects(server.using(issuer.token(unknown, **JOB))), 503)
    assert projects(job) == {"shop"}


def test_unsafe_settings_stop_the_server(testlake, issuer):
    grant = '[[oidc.grants]]\nprojects = ["shop"]\naccess = ["read"]\n'
    for url, rest, named in [
        (issuer.url, grant + "claims = {}", "claim"),
        (issuer.url, grant + 'claims = { sub = "a" }\nproject = "bank"', "project"),
        (issuer.url, "sign_in = true\n" + GRANTS, "--public-url"),
        ("http://id.invalid", GRANTS, "https"),
    ]:
        configure(testlake, url, rest)
        assert named in testlake.run("serve", "--listen", ANY_PORT, expect=EXIT_BAD_INPUT).stderr


def cookies(answer):
    jar = SimpleCookie()
    for line in answer.headers.get_all("set-cookie", []):
        jar.load(line)
    return {"cookie": "; ".join(f"{name}={each.value}" for name, each in jar.items() if each.value)}


def begin(server):
    """What a browser would ask the provider, and the cookies that it would then hold."""
    answer = server.get("/sign-in/oidc", next="/flaky")
    return dict(parse_qsl(urlsplit(answer.headers["location"]).query)), cookies(answer)


def finish(server, jar, **query):
    """What the browser can read after it comes back from the provider."""
    answer = server.request("GET", f"/sign-in/callback?{urlencode(query)}", headers=jar)
    assert answer.status < 500, answer.text
    return server.request("GET", "/v1/runs", headers=cookies(answer)).status


def test_a_flawed_return_from_the_provider_signs_no_one_in(testlake, issuer):
    server = serve(testlake, issuer.url, sign_in=True)
    team = {"groups": ["shop-team"]}

    asked, jar = begin(server)
    assert asked["redirect_uri"] == f"{server.url}/sign-in/callback"
    code = issuer.approve(asked, **team)
    assert finish(server, jar, code=code, state=asked["state"]) == 200
    assert finish(server, jar, code=code, state=asked["state"]) == 401

    asked, jar = begin(server)
    others, others_jar = begin(server)
    assert all(asked[name] != others[name] for name in ("state", "nonce", "code_challenge"))
    for held, state in (
        (jar, "wrong"),
        (jar, ""),
        ({}, asked["state"]),
        (others_jar, asked["state"]),
    ):
        assert finish(server, held, code=issuer.approve(asked, **team), state=state) == 401
    assert finish(server, jar, error="access_denied", state=asked["state"]) == 401

    flaws = [{"nonce": "wrong"}, {"nonce": None}, {"aud": "another"}, {"exp": 1}]
    for flaw in [*flaws, {"iss": f"{issuer.url}/other"}, {"key": new_key("first")}]:
        asked, jar = begin(server)
        code = issuer.approve(asked, **team, **flaw)
        assert finish(server, jar, code=code, state=asked["state"]) == 401, flaw


def test_a_sign_in_can_move_between_the_servers_of_a_lake(testlake, issuer):
    server = serve(testlake, issuer.url, sign_in=True)
    second = testlake.serve("--public-url", server.url, variables=SECRET)
    asked, jar = begin(server)
    query = urlencode({"code": issuer.approve(asked, groups="shop-team"), "state": asked["state"]})
    session = cookies(second.request("GET", f"/sign-in/callback?{query}", headers=jar))
    assert server.request("GET", "/v1/runs", headers=session).status == 200


def test_an_id_token_too_large_for_a_cookie_is_explained(testlake, issuer):
    server = serve(testlake, issuer.url, sign_in=True)
    asked, jar = begin(server)
    code = issuer.approve(asked, groups=["shop-team", *(f"group-{n:032}" for n in range(200))])
    query = urlencode({"code": code, "state": asked["state"]})
    answer = server.request("GET", f"/sign-in/callback?{query}", headers=jar)
    assert (answer.status, "fewer groups" in answer.text) == (413, True)


def test_people_sign_in_with_a_browser(testlake, tmp_path):
    people = [{"sub": "ada", "name": "ada", "groups": ["shop-team"]}, {"sub": "eve"}]
    with running_provider(tmp_path, *people) as provider, running_browser() as browser:
        server = serve(testlake, provider, sign_in=True)

        def sign_in(page, person):
            # The provider's page links to a style sheet on the internet.
            page.route(re.compile("^https:"), lambda route: route.abort())
            assert page.goto("/runs?package=catalogue").status == 401
            page.locator("a[href^='/sign-in/oidc']").click()
            with page.expect_navigation() as arrival:
                page.get_by_role("button", name=f"Authorize as {person}").first.click()
            return arrival.value.status

        with open_page(browser, server.url) as page:
            assert sign_in(page, "ada") == 200
            assert page.url == f"{server.url}/runs?package=catalogue"
            assert re.search(r"\bada\b", page.get_by_role("banner").inner_text())
            assert "shop-run" in page.content()
            assert "bank-run" not in page.content()
            with page.expect_navigation():
                page.get_by_role("button", name="Sign out").click()
            assert page.goto("/runs").status == 401

        with open_page(browser, server.url) as page:
            assert sign_in(page, "eve") == 403
            assert page.goto("/runs").status in (401, 403)
