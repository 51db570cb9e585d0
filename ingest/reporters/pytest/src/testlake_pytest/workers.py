"""Carries lines from pytest-xdist workers to the controller's child, as they are written.

Reports would bring them only when a phase ends, so each worker gets an execnet channel.
"""

import os
from contextlib import suppress
from typing import Any

import pytest

from testlake_pytest.wire import Sink

_CHANNEL = "testlake_channel"


def connect(node: Any, sink: Sink) -> None:
    """In the controller, before the worker starts."""

    def receive(message: bytes | str) -> None:
        if isinstance(message, bytes):
            sink.send(message)
        else:
            sink.report_loss(message)

    channel = node.gateway.newchannel()
    channel.setcallback(receive)
    node.workerinput[_CHANNEL] = channel
    # execnet closes a channel that nothing refers to.
    node.testlake_channel = channel


def worker_sink(config: pytest.Config) -> Sink | None:
    """In a worker: the way to the controller, unless that one is not reporting."""
    channel = getattr(config, "workerinput", {}).get(_CHANNEL)
    return None if channel is None else _Forwarder(channel)


class _Forwarder:
    def __init__(self, channel: Any) -> None:
        self._channel = channel
        self._pid = os.getpid()

    def send(self, line: bytes) -> None:
        self._forward(line)

    def report_loss(self, reason: str) -> None:
        self._forward(reason)

    def _forward(self, message: bytes | str) -> None:
        # A fork shares the worker's pipe, and would interleave its bytes with the worker's.
        if os.getpid() == self._pid:
            # With the controller gone, its child has already marked the run as cut off.
            with suppress(OSError):
                self._channel.send(message)
