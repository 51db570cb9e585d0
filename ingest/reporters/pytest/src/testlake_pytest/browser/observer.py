"""Turns the Playwright calls of the running attempt into its steps and captures."""

import sys
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from testlake_pytest import clock
from testlake_pytest.attempt import Attempt
from testlake_pytest.browser import actions, exchange
from testlake_pytest.browser.actions import Action
from testlake_pytest.browser.calls import run_for
from testlake_pytest.browser.camera import Camera
from testlake_pytest.browser.cover import Cover
from testlake_pytest.browser.input_type import InputType
from testlake_pytest.browser.patches import After, Patches
from testlake_pytest.browser.traffic import Traffic
from testlake_pytest.wire import Json, contained

# Each API's module, the function that opens it, and the method that then closes it.
_APIS = (
    ("playwright.sync_api", "sync_playwright", "__exit__"),
    ("playwright.async_api", "async_playwright", "__aexit__"),
)


@dataclass
class _Scene:
    """The browser's side of one attempt."""

    attempt: Attempt
    camera: Camera
    # The one used last comes last.
    pages: list[Any] = field(default_factory=list)
    tearing_down: bool = False

    def open_page(self) -> Any:
        return next((page for page in reversed(self.pages) if not page.is_closed()), None)


class Observer:
    def __init__(self) -> None:
        self._patches = Patches()
        self._page_classes: dict[str, type] = {}
        self._traffic = Traffic()
        self._cover = Cover()
        self._scene: _Scene | None = None

    def begin(self, attempt: Attempt) -> None:
        self._scene = _Scene(attempt, Camera(attempt, self._cover))
        self._traffic.clear()
        self._install()

    def before_call(self, fixtures: Iterable[object]) -> None:
        self._install()
        if self._scene and not self._scene.pages:
            # A test that only reads its page takes no step, and may still fail.
            for fixture in fixtures:
                if type(fixture) in self._page_classes.values():
                    self._use(self._scene, fixture)

    def on_failure(self) -> None:
        self._photograph(Camera.at_failure)

    def before_teardown(self) -> None:
        if self._scene:
            self._scene.tearing_down = True
        self._photograph(Camera.at_end)

    def end(self, *, failed: bool) -> None:
        scene, self._scene = self._scene, None
        if scene:
            self._cover.learn(scene.attempt.hidden)
            scene.camera.finish(failed=failed)
            if failed:
                self._traffic.promote(scene.attempt)

    def uninstall(self) -> None:
        self._patches.undo()

    def _install(self) -> None:
        """Patches the APIs that are imported. Other suites never pay for the import."""
        for name, opener, closer in _APIS:
            api = sys.modules.get(name)
            if api is None or name in self._page_classes:
                continue
            self._page_classes[name] = api.Page
            for action in actions.actions_of(api):
                self._patches.wrap(action.owner, action.method, partial(self._before_step, action))
            for owner in (api.Page, api.BrowserContext, api.Browser):
                self._patches.wrap(owner, "close", self._before_close)
            self._patches.wrap(type(getattr(api, opener)()), closer, self._before_close)

    def _photograph(self, take: Callable[[Camera, Any], Coroutine[Any, Any, None]]) -> None:
        if self._scene and (page := self._scene.open_page()):
            run_for(page, take(self._scene.camera, page))

    def _use(self, scene: _Scene, page: Any) -> None:
        scene.pages = [each for each in scene.pages if each is not page and not each.is_closed()]
        scene.pages.append(page)
        self._traffic.watch(page.context)

    async def _before_close(self, target: Any, _arguments: Json) -> None:
        scene = self._scene
        if scene is None or scene.tearing_down:
            return
        with contained(scene.attempt.sink):
            failing = sys.exc_info()[1] is not None
            page = scene.open_page()
            if page is None:
                return
            stops_playwright = not hasattr(target, "close")
            if stops_playwright or target in (page, page.context, page.context.browser):
                await scene.camera.before_close(page, failing=failing)
            if stops_playwright:
                # Its pages are never told that they closed.
                scene.pages.clear()

    async def _before_step(self, action: Action, target: Any, arguments: Json) -> After | None:
        if scene := self._scene:
            with contained(scene.attempt.sink):
                if action.type == "request":
                    return self._begin_request(scene.attempt, action, arguments)
                return await self._begin_ui_step(scene, action, target, arguments)
        return None

    def _begin_request(self, attempt: Attempt, action: Action, arguments: Json) -> After:
        request = exchange.request_of(action.method, arguments)
        label = f"{request['method']} {request['url'].partition('?')[0]}"
        step = attempt.begin_step(type="request", label=label, url=request["url"])

        async def after(response: Any, error: BaseException | None) -> None:
            with contained(attempt.sink):
                attempt.stop_step(step, error)
                if response is not None and "://" not in request["url"].partition("?")[0]:
                    # Only Playwright knows the context's base URL.
                    step.fields["url"] = request["url"] = response.url
                # First, so that the secrets in its headers are known when the rest is redacted.
                name = f"{step.index:02}-request.json"
                attempt.capture_json("api_request", name, request, step=step.index)
                if response is not None:
                    answer = await exchange.response_of(response, request["method"])
                    name = f"{step.index:02}-response.json"
                    attempt.capture_json("api_response", name, answer, step=step.index)
                attempt.publish_step(step)

        return after

    async def _begin_ui_step(
        self, scene: _Scene, action: Action, target: Any, arguments: Json
    ) -> After:
        subject = actions.subject_of(target, arguments)
        if subject.page:
            self._use(scene, subject.page)
        elif action.type != "assert":
            subject.page = scene.open_page()
        page = subject.page
        step = scene.attempt.begin_step(**actions.describe(action, subject, arguments))
        acts = action.type not in ("assert", "wait")
        if page and not page.is_closed():
            await scene.camera.around_step(page, step.index, "before", acts=acts)
            step.fields["url"] = page.url
            step.started = clock.now()
        input_type = InputType(subject) if step.fields["type"] == "fill" else None
        if input_type:
            await input_type.before_typing()
        soft_failures = len(actions.soft_failures())

        async def after(_result: Any, error: BaseException | None) -> None:
            with contained(scene.attempt.sink):
                new_soft_failure = next(iter(actions.soft_failures()[soft_failures:]), None)
                scene.attempt.stop_step(step, error or new_soft_failure)
                # An interrupt or a cancellation must not wait for the browser.
                may_wait = error is None or isinstance(error, Exception)
                if page and action.type == "navigate":
                    step.fields["url"] = arguments.get("url", page.url) if error else page.url
                if input_type:
                    found = await input_type.after_typing(typed=error is None)
                    step.fields["input_type"] = found
                    if found is None and error is None:
                        # The field came and went unseen, and may have been a password's.
                        scene.attempt.hide([step.fields["value"]])
                    self._cover.note_typed(subject, found, step.fields["value"])
                scene.attempt.publish_step(step)
                if page and may_wait and not page.is_closed():
                    await scene.camera.around_step(page, step.index, "after", acts=acts)

        return after
