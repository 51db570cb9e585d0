"""The OpenAPI document is true of the server, and no request made from it breaks the server."""

import json
import re
import subprocess

import pytest

from support.processes import clean_environment
from support.tenants import OWN, OWN_TENANT
from support.tools import REPOSITORY, TOOLS

pytestmark = pytest.mark.parametrize("lake", ["folder"], indirect=True)

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance"
HOOKS = """
import schemathesis

for media_type in ("application/x-ndjson", "application/x-protobuf"):
    schemathesis.serializer.alias(media_type, "application/octet-stream")
"""


def test_the_document_has_every_route(testlake):
    document = testlake.serve().get("/openapi.json").json()
    assert document == json.loads(testlake.run("openapi").stdout)
    assert document["openapi"].startswith("3.1")

    # The isolation test trusts the document to name them all.
    sources = [*REPOSITORY.glob("query/src/**/routes.rs"), REPOSITORY / "ingest/src/gateway.rs"]
    routes = {found for each in sources for found in re.findall(r'"(/v1/\S*)"', each.read_text())}
    assert routes == {path for path in document["paths"] if path.startswith("/v1/")}


def test_schemathesis_finds_no_server_error(testlake, tmp_path):
    token = testlake.token("fuzzer", OWN, access="admin")
    server = testlake.serve(variables={"TESTLAKE_TESSERACT": "off"}).using(token)
    server.post("/v1/events", OWN_TENANT.events(), "application/x-ndjson").json()
    OWN_TENANT.annotate(server)

    # Mostly real names, since made-up ones would stop at a 404.
    test, former = (OWN_TENANT.test_id(server, verb) for verb in ("flakes", "stops"))
    names = {"run_id": "run-13", "test_id": test, "former": former, "present": test}
    names |= {"digest": server.items("/v1/captures")[0]["digest"], "project": OWN}
    settings = ['hooks = "hooks.py"']
    for name, value in names.items():
        settings.append(f'dictionaries.{name}.values = ["{value}"]')
        settings.append(f'parameters.{name} = {{ dictionary = "{name}", probability = 0.8 }}')
    (tmp_path / "schemathesis.toml").write_text("\n".join(settings))
    (tmp_path / "hooks.py").write_text(HOOKS)

    command = [
        *(TOOLS / "full/programs/bin/schemathesis", "run", f"{server.url}/openapi.json"),
        *("--header", f"authorization: Bearer {token}", "--max-redirects", "0"),
        *("--checks", f"{CHECKS},response_schema_conformance", "--phases", "examples,fuzzing"),
        *("--seed", "9", "--max-examples", "50", "--generation-database", "none"),
        *("--suppress-health-check", "all", "--request-timeout", "90", "--no-color"),
    ]
    done = subprocess.run(
        command, cwd=tmp_path, env=clean_environment(), capture_output=True, text=True, timeout=900
    )
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    assert "panicked" not in testlake.server_logs()

    # Refusals alone would prove nothing.
    counted = re.findall(r'route="(/v1/.*)",status="200"', server.get("/metrics").text)
    assert len(set(counted)) >= 18, counted
