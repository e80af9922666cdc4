"""Which tests belong to which suite. docs/testing.md describes the suites."""

import inspect

NAMES = "quick", "long", "gpu", "gpu-short"


def holds(condition, item):
    """A marker's condition takes, by name, those of the test's parameters that it needs."""
    return condition(*(item.callspec.params[name] for name in inspect.signature(condition).parameters))


def is_only_long(item):
    """A GPU test never is: the `gpu` suite is whole, and a run without a GPU reports each one as skipped."""
    if item.get_closest_marker("gpu"):
        return False
    return item.get_closest_marker("network") or any(
        "unless" not in mark.kwargs or not holds(mark.kwargs["unless"], item) for mark in item.iter_markers("long")
    )


def includes(suite, item):
    match suite:
        case "quick":
            return not is_only_long(item)
        case "gpu":
            return item.get_closest_marker("gpu")
        case "gpu-short":
            return item.get_closest_marker("gpu") and item.get_closest_marker("gpu_short")
    return True
