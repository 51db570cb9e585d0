"""Runs the code blocks of docs/analysts.md, with only the server's address changed."""

import re
import subprocess
import sys

import pytest

from support.cli import Cli
from support.processes import clean_environment
from support.stores import folder_lake
from support.tenants import OWN, OWN_TENANT
from support.tools import REPOSITORY

PAGE = (REPOSITORY / "docs/analysts.md").read_text()
BLOCKS = [
    (section.partition("\n")[0], language, code)
    for section in re.split(r"^#+ ", PAGE, flags=re.MULTILINE)
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", section, re.MULTILINE | re.DOTALL)
]
# What the block under each heading prints, for the evidence of `OWN_TENANT`.
PRINTS = {
    "ADBC": r"walrus flakes",
    "Polars": r"web\W+80\W+19\b",
    "DuckDB": r"#walrus\W+21\b",
    "HTTP": r"web,14\s",
    "The files themselves": r"shop\W+84\b",
    "Shell completions": r"-F _testlake testlake",
}


@pytest.fixture(scope="module")
def cli(binary, tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    with Cli(binary, folder, folder_lake(folder / ".testlake")) as bound:
        yield bound


@pytest.fixture(scope="module")
def server(cli):
    writer, reader = cli.token("ci", OWN, access="write"), cli.token("analyst", OWN)
    server = cli.serve(variables={"TESTLAKE_TESSERACT": "off"})
    server.using(writer).post("/v1/events", OWN_TENANT.events(), "application/x-ndjson").json()
    return server.using(reader)


def test_every_recipe_is_run():
    assert [heading for heading, _, _ in BLOCKS] == list(PRINTS)


@pytest.mark.parametrize(("heading", "language", "code"), BLOCKS, ids=[each[0] for each in BLOCKS])
def test_a_recipe_works(cli, server, tmp_path, heading, language, code):
    (tmp_path / "testlake").symlink_to(cli.binary)
    environment = clean_environment({"TESTLAKE_TOKEN": server.token, "PYTHONUTF8": "1"})
    environment["PATH"] = f"{tmp_path}:{environment['PATH']}"
    code = code.replace("127.0.0.1:7357", server.address)
    if heading == "Shell completions":
        code += "complete -p testlake"
    command = {"python": [sys.executable, "-c"], "sh": ["bash", "-ec"]}[language]
    done = subprocess.run(
        [*command, code], cwd=cli.folder, env=environment, capture_output=True, timeout=180
    )
    assert (done.returncode, done.stderr.decode()) == (0, "")
    assert re.search(PRINTS[heading], done.stdout.decode()), done.stdout.decode()


def test_bash_completes_commands_and_flags(client):
    script = client.run("completions", "bash").stdout
    for words, expected in [("testlake tok", "token"), ("testlake serve --sql-t", "--sql-timeout")]:
        *before, typed = words.split()
        press_tab = f"""COMP_WORDS=({words}); COMP_CWORD={len(before)}
            _testlake testlake {typed} {before[-1]}; echo "${{COMPREPLY[@]}}" """
        offered = subprocess.check_output(["bash"], input=f"{script}\n{press_tab}", text=True)
        assert offered.split() == [expected]


@pytest.mark.parametrize("shell", ["zsh", "fish", "elvish", "powershell"])
def test_other_shells_have_completions(client, shell):
    assert "sql-timeout" in client.run("completions", shell).stdout
