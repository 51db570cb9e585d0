"""Reads images with Tesseract, as someone looking for a secret in them would."""

import re
import subprocess
from functools import cache

from support.processes import clean_environment

# OCR misreads a character here and there, so this much of a secret counts as the secret.
FRAGMENT_LENGTH = 6


def is_image(data: bytes) -> bool:
    webp = data.startswith(b"RIFF") and data[8:12] == b"WEBP"
    return webp or data.startswith((b"\x89PNG\r\n", b"\xff\xd8\xff"))


@cache
def read_image(image: bytes) -> str:
    """The text in an image. Sparse mode also finds words that stand beside a painted box."""
    done = subprocess.run(
        ["tesseract", "stdin", "stdout", "--psm", "11"],
        input=image,
        env=clean_environment({"OMP_THREAD_LIMIT": "1"}),
        capture_output=True,
        timeout=180,
    )
    assert done.returncode == 0, f"tesseract exited {done.returncode}:\n{done.stderr.decode()}"
    return done.stdout.decode()


def letters_and_digits(text: str) -> str:
    return re.sub(r"[^a-z0-9]", "", text.lower())


def shows(image: bytes, text: str) -> bool:
    """Whether the whole text is readable, apart from case, spacing and punctuation."""
    return letters_and_digits(text) in letters_and_digits(read_image(image))


def shows_part_of(image: bytes, secret: str) -> bool:
    wanted = letters_and_digits(secret)
    starts = range(len(wanted) - FRAGMENT_LENGTH + 1)
    assert starts, "the secret is too short to look for"
    return any(shows(image, wanted[start : start + FRAGMENT_LENGTH]) for start in starts)
