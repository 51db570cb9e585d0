"""Where the checkout is, and where `tests/full/install` puts the programs that the suite runs."""

import os
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[3]
TOOLS = Path(os.environ.get("TESTLAKE_TOOLS") or Path.home() / ".cache/testlake/tools").resolve()

KAFKA_JARS = TOOLS / "full/kafka"
MINIO = TOOLS / "full/minio/bin/minio"
NODE_MODULES = TOOLS / "full/node/node_modules"
