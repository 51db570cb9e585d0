"""Looks for a text in everything that was stored, after undoing compression and encoding."""

from collections.abc import Iterator
from typing import Literal

import pyarrow as pa
import pyarrow.parquet as pq

from support.broker import Topic
from support.stores import Lake

CODECS_BY_MAGIC: dict[bytes, Literal["zstd", "gzip"]] = {
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x1f\x8b\x08": "gzip",
}


def readings(value: object) -> Iterator[bytes]:
    """A value's bytes, and those of everything inside it: Parquet cells, compressed content."""
    if isinstance(value, dict):
        yield from readings(list(value.items()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from readings(item)
    elif isinstance(value, str):
        yield value.encode()
    elif isinstance(value, bytes):
        yield value
        if value.startswith(b"PAR1"):
            yield from readings(pq.ParquetFile(pa.BufferReader(value)).read().to_pylist())
        for magic, codec in CODECS_BY_MAGIC.items():
            if value.startswith(magic):
                yield from readings(pa.CompressedInputStream(pa.BufferReader(value), codec).read())


def holds(value: object, text: str) -> bool:
    return any(text.encode() in reading for reading in readings(value))


def objects_holding(lake: Lake, text: str) -> list[str]:
    """The paths of the objects that hold the text. A test should also find one that is kept."""
    return [path for path, content in lake.objects().items() if holds([path, content], text)]


def messages_holding(topic: Topic, text: str) -> list[str]:
    """The partition and offset of each message that holds the text."""
    return [
        f"{record.partition}/{record.offset}"
        for record in topic.records()
        if holds([record.key, record.headers, record.value], text)
    ]
