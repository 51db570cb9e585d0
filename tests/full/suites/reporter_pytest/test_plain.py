"""No browser, for what does not depend on one."""

import pytest


@pytest.mark.parametrize("quantity", range(4))
def test_quantity(quantity, testlake, gate):
    with testlake.step(f"order {quantity}"):
        assert quantity >= 0
    gate("ordered")


def test_flaky(request):
    assert getattr(request.node, "execution_count", 1) == 2


@pytest.mark.xfail(reason="rounding is wrong")
def test_rounding():
    assert round(2.5) == 3


@pytest.mark.parametrize("password", ["first-Planted-831", "second-Planted-942"])
def test_masked_parameter(password):
    assert password
