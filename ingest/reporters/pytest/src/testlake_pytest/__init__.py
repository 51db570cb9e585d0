"""Publishes pytest's attempts, steps and captures to testlake while the tests run.

The plugin only observes. It writes native batches to one `testlake ingest - --live` child, which
redacts, spools and sends them. No fault in either changes a test's outcome or pytest's exit code.
"""

from testlake_pytest.evidence import Evidence

__all__ = ["Evidence"]
