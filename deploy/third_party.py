"""Prints the crates that a testlake binary may be built from, and the notices that they carry."""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
NOTICE = re.compile(r"licen[cs]e|copying|copyright|notice", re.IGNORECASE)
PREFACE = """testlake is built from these crates; without `ballista`, from fewer.
Every notice in their sources follows, including those of files that are not compiled.
"""


def cargo(*arguments: str) -> str:
    command = ["cargo", *arguments, "--locked", "--all-features"]
    return subprocess.check_output(command, cwd=ROOT, text=True)


def notices(crate: Path) -> list[Path]:
    """At any depth, since the C libraries inside a crate have their own."""
    files = (path for path in crate.rglob("*") if NOTICE.match(path.name) and path.is_file())
    return sorted(file for file in files if file.suffix not in (".rs", ".pm", ".py", ".sh"))


def main() -> None:
    # Build dependencies count: OpenSSL's source is one.
    tree = cargo("tree", "--package=testlake-cli", "--edges=no-dev", "--prefix=none")
    used = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    lines = [PREFACE]
    holders: dict[str, list[str]] = defaultdict(list)
    for package in json.loads(cargo("metadata", "--format-version=1"))["packages"]:
        name = f"{package['name']} v{package['version']}"
        if name not in used or not package["source"]:
            continue
        lines.append(f"{name}  {package['license'] or 'see below'}  {package['repository'] or ''}")
        crate = Path(package["manifest_path"]).parent
        for file in notices(crate):
            text = file.read_text(errors="replace").strip()
            holders[text].append(f"{name}: {file.relative_to(crate)}")
    for text, files in holders.items():
        lines += ["", "=" * 80, *files, "-" * 80, text]
    sys.stdout.buffer.write("".join(f"{line}\n" for line in lines).encode())


if __name__ == "__main__":
    main()
