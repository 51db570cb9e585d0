"""Sample tests, some failing on purpose, that the reporter's tests and benchmark run."""

import os
import shutil
import time
from pathlib import Path

import pytest
import shop
from playwright.sync_api import expect

# The machine may be busy with a broker and a server.
expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def base_url():
    with shop.serving() as url:
        yield url


@pytest.fixture(scope="session")
def browser_type_launch_args():
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH"
    return {
        "executable_path": chromium,
        "args": [
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-gpu",
            "--disable-quic",
            "--disable-sync",
            "--no-first-run",
        ],
    }


@pytest.fixture
def gate():
    """Holds the test until the file $GATES/<name> exists, having written <name>.reached."""

    def wait(name):
        folder = Path(os.environ["GATES"])
        (folder / f"{name}.reached").touch()
        deadline = time.monotonic() + 180
        while not (folder / name).exists():
            assert time.monotonic() < deadline, f"gate {name} never opened"
            time.sleep(0.05)

    return wait
