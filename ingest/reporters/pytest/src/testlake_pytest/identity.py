"""Which test a pytest item is: its suite, name, tags, variant and parameters."""

import pytest

from testlake_pytest.parameters import spell_parameters
from testlake_pytest.wire import Json

# pytest-playwright's parameter. It is the variant, so a test has one history in all browsers.
_BROWSER = "browser_name"
# These steer the runner, and say nothing of what a test is about.
_NOT_TAGS = frozenset(
    {
        "anyio",
        "asyncio",
        "browser_context_args",
        "condition",
        "filterwarnings",
        "flaky",
        "only_browser",
        "parametrize",
        "skip",
        "skip_browser",
        "skipif",
        "story",
        "timeout",
        "usefixtures",
        "xdist_group",
        "xfail",
    }
)


def identify(item: pytest.Item) -> Json:
    """The fields of an attempt that never change. Take them before a test mutates a parameter."""
    path, _, inner = item.nodeid.partition("::")
    classes = inner.partition("[")[0].split("::")[:-1]
    test = {
        # As in pytest's own JUnit report.
        "suite": ".".join([path.removesuffix(".py").replace("/", "."), *classes]),
        "name": getattr(item, "originalname", item.name),
        "file": path,
    }
    callspec = getattr(item, "callspec", None)
    if callspec is None:
        return {"test": test, "variant": "", "parameters": {}}

    values = dict(callspec.params)
    variant = values.pop(_BROWSER) if isinstance(values.get(_BROWSER), str) else ""
    case_id = "-".join(part for part in callspec.id.split("-") if part != variant)
    parameters = spell_parameters(values, case_id, item.config.rootpath)
    return {"test": test, "variant": variant, "parameters": parameters}


def references(item: pytest.Item) -> Json:
    """Tags, story and condition. Take them late: other plugins add markers during collection."""
    names = {marker.name for marker in item.iter_markers()} - _NOT_TAGS
    found: Json = {"tags": sorted(f"@{name}" for name in names)}
    if story := item.get_closest_marker("story"):
        if story.args:
            found["story"] = str(story.args[0])
        if "condition" in story.kwargs:
            found["condition"] = str(story.kwargs["condition"])
    if (condition := item.get_closest_marker("condition")) and condition.args:
        found["condition"] = str(condition.args[0])
    return found
