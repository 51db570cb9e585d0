"""Takes the screenshots that an attempt's tags ask for."""

from typing import Any

from testlake_pytest.attempt import Attempt
from testlake_pytest.browser.calls import resolved
from testlake_pytest.browser.cover import Cover

_TIMEOUT_MS = 5000
# A navigation, or a frame that goes away, spoils a try, and can spoil the next one too.
_TRIES = 4
_POLICY_OF_TAG = {
    "@smoke": "scenario",
    "@sanity": "scenario",
    "@regression": "step",
    "@visual": "visual",
}


class Camera:
    """Policies add up, and `on-failure` always applies."""

    def __init__(self, attempt: Attempt, cover: Cover) -> None:
        self._attempt = attempt
        self._cover = cover
        self._policies = {_POLICY_OF_TAG.get(tag) for tag in attempt.tags}
        self._taken: set[str] = set()
        self._stuck = False
        self._on_close: dict[str, bytes] = {}

    async def around_step(self, page: Any, index: int, phase: str, *, acts: bool) -> None:
        # Until its first navigation, a page has nothing to show.
        if "scenario" in self._policies and (phase == "after" or page.url != "about:blank"):
            await self._take_once(page, "start")
        # A page that no longer paints would cost two timeouts a step.
        if "step" in self._policies and acts and not self._stuck:
            await self._take(page, phase, f"{index:02}-{phase}.png", index)

    async def at_failure(self, page: Any) -> None:
        await self._take_once(page, "failure")

    async def at_end(self, page: Any) -> None:
        for phase in self._end_phases():
            await self._take_once(page, phase)

    async def before_close(self, page: Any, *, failing: bool) -> None:
        """A test is closing its own page. Whether these are needed is known only later."""
        for phase in self._end_phases() + (["failure"] if failing else []):
            if phase not in self._taken and isinstance(
                image := await self._shoot(page, phase), bytes
            ):
                self._on_close[phase] = image

    def finish(self, *, failed: bool) -> None:
        for phase, image in self._on_close.items():
            if phase not in self._taken and (failed or phase != "failure"):
                self._publish(image, phase, f"{phase}.png", None)

    def _end_phases(self) -> list[str]:
        phases = {"scenario": "end", "visual": "visual"}
        return [phase for policy, phase in phases.items() if policy in self._policies]

    async def _take_once(self, page: Any, phase: str) -> None:
        if phase not in self._taken:
            self._taken.add(phase)
            await self._take(page, phase, f"{phase}.png", None)

    async def _take(self, page: Any, phase: str, name: str, step: int | None) -> None:
        image = await self._shoot(page, phase)
        if isinstance(image, bytes):
            self._publish(image, phase, name, step)
        else:
            reason = f"the page gave no screenshot: {type(image).__name__}"
            self._attempt.withhold("screenshot", name, reason, phase=phase, step=step)

    async def _shoot(self, page: Any, phase: str, tries: int = _TRIES) -> bytes | Exception:
        self._cover.learn(self._attempt.hidden)
        # Hiding the caret and finishing animations change the page, so only the last shot may.
        steady = phase == "visual"
        try:
            image: bytes = await resolved(
                page.screenshot(
                    mask=self._cover.masks(page),
                    mask_color="#000",
                    full_page=steady,
                    animations="disabled" if steady else "allow",
                    caret="hide" if steady else "initial",
                    scale="css",
                    timeout=_TIMEOUT_MS,
                )
            )
        except Exception as error:
            if type(error).__name__ == "TimeoutError":
                self._stuck = True
            elif tries > 1 and not page.is_closed():
                return await self._shoot(page, phase, tries - 1)
            return error
        return image

    def _publish(self, image: bytes, phase: str, name: str, step: int | None) -> None:
        fields = {"phase": phase, "step": step, "covered": True}
        self._attempt.capture("screenshot", name, "image/png", image, **fields)
