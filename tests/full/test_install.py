"""deploy/release, given the binary under test. deploy/check-install tries `cargo install`."""

import subprocess
from pathlib import Path

from support.browser import running_demo
from support.deployment import DEPLOY
from support.processes import run_checked


def test_the_release_archive_runs_the_demo_outside_the_checkout(binary, tmp_path):
    command = [DEPLOY / "release", "--binary", binary, "--out", tmp_path]
    archive = Path(subprocess.check_output(command, text=True).strip())
    run_checked(["sha256sum", "--check", f"{archive.name}.sha256"], tmp_path)
    run_checked(["tar", "-xzf", archive], tmp_path)
    folder = tmp_path / archive.name.removesuffix(".tar.gz")

    assert "Apache License" in (folder / "LICENSE").read_text()
    notices = (folder / "THIRD-PARTY.txt").read_text()
    for owed in ("\ndatafusion v", "NOTICE.txt", "librdkafka/LICENSE", "openssl/LICENSE"):
        assert owed in notices
    run_checked(["bash", "-ec", ". completions/testlake.bash; complete -p testlake"], folder)

    with running_demo(folder / "testlake", tmp_path) as demo:
        assert b"checkout" in demo.get("/").body
        assert demo.get("/assets/style.css").status == 200
        assert demo.items("/v1/flaky")
