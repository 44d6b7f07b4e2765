import itertools
import warnings

import numpy as np
import pytest

from pijit.runtime import fpstate
from pijit.runtime.fpstate import quiet

pytestmark = pytest.mark.filterwarnings("default")


def test_every_error_state():
    names, modes = (
        ("divide", "over", "under", "invalid"),
        ("ignore", "warn", "raise", "call", "log"),
    )
    for chosen in itertools.product(modes, repeat=4):
        with np.errstate(**dict(zip(names, chosen, strict=True))):
            expected = chosen[2] == "ignore" and set(chosen) <= {"ignore", "warn"}
            assert quiet() == fpstate._judge_everything() == expected


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ([], True),
        ([("error",)], False),
        ([("error", "", DeprecationWarning)], True),
        ([("error", "overflow", RuntimeWarning)], False),
        ([("ignore", "", RuntimeWarning), ("error",)], True),
        ([("ignore", "divide", RuntimeWarning), ("error",)], False),
        ([("ignore", "", Warning, "elsewhere"), ("error",)], False),
        ([("ignore", "", Warning, "", 3), ("error",)], False),
    ],
)
def test_filters(filters, expected):
    assert quiet()
    warnings.resetwarnings()
    for each in filters:
        warnings.filterwarnings(*each, append=True)
    assert quiet() == expected
    with np.errstate(all="ignore"):
        assert quiet()


def test_a_list_edited_in_place_is_noticed():
    assert quiet()
    filters = fpstate._current_filters()
    filters[0] = ("error", None, Warning, None, 0)
    assert not quiet()
    filters[0] = "malformed"
    assert not quiet()
    del filters[0]


@pytest.mark.skipif(fpstate._ALWAYS_ASK, reason="filters are kept in a context variable")
def test_python_is_asked_only_when_the_filters_change(monkeypatch):
    assert quiet()
    monkeypatch.setattr(fpstate, "_actions", lambda filters: {"error"})
    with np.errstate(divide="ignore"):
        assert quiet()
    warnings.simplefilter("ignore")
    assert not quiet()
