"""Secrets in images: real Tesseract finds them, and a slow one holds up nothing else."""

import base64
import random
import shlex
import string
import zlib
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.batches import JSON_HEADERS, batch, encode, write_native
from support.counts import Counts, counts, delta_counts, wait_until_processed
from support.leaks import readings
from support.ocr import is_image, shows, shows_part_of
from support.polling import poll_until, poll_until_equal
from support.processes import run_checked
from support.reporters import captures, content, exported_attempts

HIDDEN = "Tb47KeXm92RdHw63"
PASSWORD = "Nf58YcPu24GzLa"
HARMLESS = ["Order 104233 was not shipped", "Forgot your password?", "Delivery takes three days"]
# Each starts a line that holds a secret. OCR misreads the word next to a box, so that is left out.
LINE_STARTS = ["The customer has redeemed", "The repository was cloned"]


def github_token():
    """An invented token of GitHub's shape: 30 characters, then their CRC-32 in base 62."""
    alphabet = string.digits + string.ascii_uppercase + string.ascii_lowercase
    body = "".join(random.Random(4).choices(alphabet, k=30))
    checksum = zlib.crc32(body.encode())
    return "ghp_" + body + "".join(alphabet[checksum // 62**n % 62] for n in range(5, -1, -1))


# Each secret, with the line that shows it.
SECRETS = {
    "hidden": (HIDDEN, f"{LINE_STARTS[0]} voucher {HIDDEN} today"),
    "vendor token": (github_token(), f"{LINE_STARTS[1]} using {github_token()}"),
    "labelled": (PASSWORD, f"password: {PASSWORD}"),
}
STYLES = {
    "large": "font: 22px sans-serif",
    "small": "font: 14px sans-serif",
    "dark": "font: 16px monospace; color: #eee; background: #1e1e1e",
}


def draw(folder, lines, style=STYLES["large"], suffix="png"):
    page, image = folder / "page.html", folder / f"page.{suffix}"
    paragraphs = "".join(f"<p>{line}</p>" for line in lines)
    page.write_text(f'<!doctype html><body style="margin: 24px; {style}">{paragraphs}')
    chromium = [
        *("chromium", "--headless", "--no-sandbox", "--disable-gpu", "--no-first-run"),
        *("--disable-background-networking", "--disable-component-update"),
        *("--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={folder / 'profile'}"),
    ]
    run_checked([*chromium, "--window-size=1100,520", f"--screenshot={image}", page], folder)
    return image.read_bytes()


def draw_secrets(folder, style=STYLES["large"], suffix="png"):
    secret_lines = [line for _, line in SECRETS.values()]
    lines = [line for pair in zip(HARMLESS, secret_lines, strict=True) for line in pair]
    image = draw(folder, lines, style, suffix)
    assert readable_secrets(image) == set(SECRETS)
    return image


def readable_secrets(image):
    return {name for name, (secret, _) in SECRETS.items() if shows_part_of(image, secret)}


def run_with_image(image, media_type="image/png"):
    """One attempt, whose only capture is the image."""
    run = batch("pictured", attempts=1)
    data = base64.b64encode(image).decode()
    screenshot = {"kind": "screenshot", "name": "page", "media_type": media_type, "data": data}
    run["attempts"][0] |= {"hide": [HIDDEN], "captures": [screenshot]}
    run["attempts"][0]["test"]["name"] = "is pictured"
    return run


def ingest(testlake, run, variables=None):
    testlake.run("ingest", write_native(testlake.folder / "run.ndjson", [run]), variables=variables)
    (screenshot,) = captures(exported_attempts(testlake)["is pictured"], "screenshot")
    return screenshot


def assert_painted_over(image):
    assert readable_secrets(image) == set()
    assert [line for line in HARMLESS + LINE_STARTS if not shows(image, line)] == []


@pytest.mark.parametrize("lake", ["folder"], indirect=True)
@pytest.mark.parametrize(
    ("style", "suffix"), [*((style, "png") for style in STYLES), ("large", "jpeg")]
)
def test_secrets_are_painted_over_and_other_text_stays_readable(testlake, tmp_path, style, suffix):
    image = draw_secrets(tmp_path, STYLES[style], suffix)

    screenshot = ingest(testlake, run_with_image(image, f"image/{suffix}"))

    assert "scanned" in screenshot.get("redactions", [])
    assert_painted_over(content(screenshot))


@pytest.mark.parametrize("lake", ["folder"], indirect=True)
def test_an_image_without_secrets_is_scanned_and_stays_readable(testlake, tmp_path):
    screenshot = ingest(testlake, run_with_image(draw(tmp_path, HARMLESS)))

    assert screenshot.get("redactions") == ["scanned"]
    assert [line for line in HARMLESS if not shows(content(screenshot), line)] == []


@pytest.mark.parametrize("lake", ["folder"], indirect=True)
def test_with_tesseract_off_no_image_is_called_scanned(testlake, tmp_path):
    run = run_with_image(draw(tmp_path, HARMLESS))

    screenshot = ingest(testlake, run, {"TESTLAKE_TESSERACT": "off"})

    assert "scanned" not in screenshot.get("redactions", [])


@dataclass(frozen=True)
class HeldTesseract:
    """Tesseract behind a script that reads no image until it is released."""

    script: Path

    def calls(self):
        log = self.script.with_suffix(".calls")
        return len(log.read_text().splitlines()) if log.exists() else 0

    def release(self):
        self.script.with_suffix(".held").unlink(missing_ok=True)


@pytest.fixture
def held(tmp_path):
    script = tmp_path / "held-tesseract"
    path = shlex.quote(str(script))
    script.write_text(
        f"""#!/bin/sh
case $1 in --version | -v | --list-langs) exec tesseract "$@" ;; esac
echo >>{path}.calls
while [ -e {path}.held ]; do sleep 0.1; done
exec tesseract "$@"
"""
    )
    script.chmod(0o755)
    script.with_suffix(".held").touch()
    tesseract = HeldTesseract(script)
    yield tesseract
    tesseract.release()


def publish(topic, run):
    topic.publish(encode(run), key=f"shop/{run['run']['id']}", headers=JSON_HEADERS, partition=0)


def wait_for_plain_run(server, run_id):
    query = f"select test_id from attempts where run_id = '{run_id}'"
    poll_until_equal(lambda: len(server.sql(query)), 1)


def stored_images(lake):
    return list(filter(is_image, readings(lake.objects())))


@pytest.mark.parametrize("killed", [False, True], ids=["undisturbed", "killed"])
def test_an_image_that_waits_for_tesseract_holds_up_no_later_run_and_is_stored_once(
    testlake, broker, held, tmp_path, killed
):
    topic = broker.create_topic(partitions=1)
    variables = {"TESTLAKE_TESSERACT": str(held.script)}
    server = testlake.serve(*topic.consumer_flags, variables=variables)
    publish(topic, batch("earlier", attempts=1))
    publish(topic, run_with_image(draw_secrets(tmp_path)))
    poll_until(held.calls, "the image to reach Tesseract")

    publish(topic, batch("later", attempts=1))
    wait_for_plain_run(server, "later")
    if killed:
        server.kill()
        calls = held.calls()
        server.start()
        poll_until(lambda: held.calls() > calls, "the image to reach Tesseract again")
    publish(topic, batch("latest", attempts=1))
    wait_for_plain_run(server, "latest")
    assert stored_images(testlake.lake) == []

    held.release()
    expected = Counts.of_batches(runs=4, attempts_each=1)
    poll_until_equal(lambda: counts(server), expected)
    # A position that was left behind the image would now bring the later runs again.
    server.restart()
    wait_until_processed(topic, server)

    assert counts(testlake) == expected
    assert delta_counts(testlake.lake) == expected
    (row,) = server.sql("select digest, redactions from captures where run_id = 'pictured'")
    assert "scanned" in row["redactions"]
    image = server.get(f"/v1/captures/{row['digest']}").body
    assert_painted_over(image)
    assert stored_images(testlake.lake) == [image]
