"""What every test runs with."""

import collections
import gc
import itertools

import pytest

from volte.runtime import set_threads, thread_count


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run only some cases of the tests marked `sampled`")


def pytest_collection_modifyitems(config, items):
    def is_left_out(item):
        mark = item.get_closest_marker("sampled")
        return mark and next(counters[item.function]) % mark.kwargs["one_in"]

    if config.getoption("--quick"):
        counters = collections.defaultdict(itertools.count)
        left_out = set(filter(is_left_out, items))
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]


def pytest_collection_finish():
    """PyTorch and JAX bring a million objects, and every full collection would look through them."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def cache_for_the_session(tmp_path_factory):
    """No test sees the user's disk cache or its settings, not even from a fixture of a wider scope."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VOLTE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("VOLTE_CACHE", raising=False)
        patch.delenv("VOLTE_CACHE_MEGABYTES", raising=False)
        yield tmp_path_factory.mktemp("caches")


@pytest.fixture(autouse=True)
def cache_folder(cache_for_the_session, request, monkeypatch):
    """Each test starts with an empty cache, so that none depends on what ran before it."""
    folder = cache_for_the_session / str(id(request.node))
    monkeypatch.setenv("VOLTE_CACHE_DIR", str(folder))
    return folder


@pytest.fixture
def several_threads():
    """Three, whatever the machine has, so that shares are uneven."""
    before = thread_count()
    set_threads(3)
    yield
    set_threads(before)
