"""Lets one coroutine serve both of Playwright's APIs.

It passes each result through `resolved`. Under the sync API nothing is ever awaitable, so the
coroutine runs to its end without an event loop.
"""

import asyncio
import inspect
from collections.abc import Coroutine
from typing import Any


async def resolved(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result


def run_sync[T](coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    coroutine.close()
    raise RuntimeError("a call of Playwright's sync API tried to await")


def start_for[T](target: Any, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T] | None:
    """Under the sync API, the task advances only during other calls to Playwright."""
    if target._loop.is_closed():
        coroutine.close()
        return None
    task: asyncio.Task[T] = target._loop.create_task(coroutine)
    return task


def run_for(page: Any, coroutine: Coroutine[Any, Any, None]) -> None:
    """Runs a coroutine that uses `page` from one of pytest's hooks, outside any event loop."""
    if not inspect.iscoroutinefunction(page.screenshot):
        run_sync(coroutine)
    elif page._loop.is_running() or page._loop.is_closed():
        coroutine.close()
    else:
        page._loop.run_until_complete(coroutine)
