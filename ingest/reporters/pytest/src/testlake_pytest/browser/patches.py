"""Wraps Playwright's methods. It offers no public hook around its calls."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from testlake_pytest.browser.calls import run_sync
from testlake_pytest.wire import Json

# Given the call's result and its error. Like `Before`, it must not raise.
type After = Callable[[Any, BaseException | None], Coroutine[Any, Any, None]]
# Given the object and the arguments by name.
type Before = Callable[[Any, Json], Coroutine[Any, Any, After | None]]


class Patches:
    def __init__(self) -> None:
        self._originals: list[tuple[type, str, Any]] = []

    def wrap(self, owner: type, method: str, before: Before) -> None:
        original = getattr(owner, method)
        self._originals.append((owner, method, original))
        make = _async_wrapper if inspect.iscoroutinefunction(original) else _sync_wrapper
        code = inspect.unwrap(original).__code__
        names = code.co_varnames[1 : code.co_argcount]
        setattr(owner, method, functools.wraps(original)(make(original, names, before)))

    def undo(self) -> None:
        while self._originals:
            setattr(*self._originals.pop())


def _sync_wrapper(
    original: Callable[..., Any], names: tuple[str, ...], before: Before
) -> Callable[..., Any]:
    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        after = run_sync(before(self, dict(zip(names, args, strict=False)) | kwargs))
        if after is None:
            return original(self, *args, **kwargs)
        try:
            result = original(self, *args, **kwargs)
        except BaseException as error:
            run_sync(after(None, error))
            raise
        run_sync(after(result, None))
        return result

    return wrapper


def _async_wrapper(
    original: Callable[..., Awaitable[Any]], names: tuple[str, ...], before: Before
) -> Callable[..., Any]:
    async def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        after = await before(self, dict(zip(names, args, strict=False)) | kwargs)
        if after is None:
            return await original(self, *args, **kwargs)
        try:
            result = await original(self, *args, **kwargs)
        except BaseException as error:
            await after(None, error)
            raise
        await after(result, None)
        return result

    return wrapper
