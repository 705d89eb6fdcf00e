"""The cache's folder: whatever state it is in, results are right and only time is lost."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from test_cache import COMPILE, HIT, X, checked
from test_runtime_support import run_script

import volte as vt
from volte.runtime.cache import folder, versions
from volte.runtime.core import core

KEYS = [f"{number:032x}" for number in range(5)]


@pytest.fixture(autouse=True)
def started_runtime(cache_folder):
    """So that the runtime's own entry is not among the files, whichever test runs first."""
    core()
    shutil.rmtree(cache_folder, ignore_errors=True)


def double(x):
    return 2 * x


def script_in(tmp_path, before=""):
    (tmp_path / "program.py").write_text("def f(x):\n    return (2 * x).sum()\n")
    return f"""
import sys, numpy as np
sys.path.insert(0, {str(tmp_path)!r})
{before}
import volte as vt, program
print(vt.jit(program.f)(np.ones(9)), vt.stats().cache_hits)
"""


def test_folder_and_files_are_private(cache_folder):
    mask = os.umask(0)
    try:
        checked(double, X)
    finally:
        os.umask(mask)
    assert [path.stat().st_mode & 0o777 for path in (cache_folder, *cache_folder.iterdir())] == [0o700, 0o600]


@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777])
def test_a_folder_that_others_can_write_is_neither_read_nor_written(mode, cache_folder, caplog):
    checked(double, X)
    cache_folder.chmod(mode)
    assert (checked(double, X), checked(double, 2.0)) == (COMPILE, COMPILE)
    assert len(list(cache_folder.iterdir())) == 1
    assert caplog.text.count("other users can write") == 1


def test_another_users_folder_is_not_read(monkeypatch):
    checked(double, X)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert checked(double, X) == COMPILE


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-100]),
        lambda path: path.write_bytes(path.read_bytes()[:-500] + bytes(100) + path.read_bytes()[-400:]),
        lambda path: path.write_bytes(path.read_bytes() + b"more"),
        lambda path: path.chmod(0o666),
    ],
)
def test_a_damaged_entry_is_replaced(damage, cache_folder):
    checked(double, X)
    damage(*cache_folder.iterdir())
    assert (checked(double, X), checked(double, X)) == (COMPILE, HIT)


def test_an_entry_under_another_key_is_not_used(cache_folder):
    checked(double, X), checked(np.negative, X)
    first, second = cache_folder.iterdir()
    contents = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(contents)
    assert (checked(double, X), checked(np.negative, X)) == (COMPILE, COMPILE)


def test_a_damaged_runtime_is_compiled_again(tmp_path, cache_folder):
    assert run_script(script_in(tmp_path)) == "18.0 0"
    for path in cache_folder.iterdir():
        path.write_bytes(path.read_bytes()[:2000])
    assert run_script(script_in(tmp_path)) == "18.0 0"


def test_a_folder_that_cannot_be_made_only_costs_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("VOLTE_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert (checked(double, X), checked(double, X)) == (COMPILE, COMPILE)


def test_a_read_only_folder_is_still_read(monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError(30, "Read-only file system")

    checked(double, X)
    # Permissions would not stop root.
    real_open = os.open
    monkeypatch.setattr(os, "open", lambda *a, **k: refuse() if a[1] & os.O_CREAT else real_open(*a, **k))
    monkeypatch.setattr(os, "utime", refuse)
    monkeypatch.setattr(os, "unlink", refuse)
    assert [checked(double, x) for x in (X, 2.0, 2.0)] == [HIT, COMPILE, COMPILE]


def test_a_full_disk_leaves_nothing_behind(tmp_path, cache_folder):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))"
    assert run_script(script_in(tmp_path, limit)) == "18.0 0"
    assert not list(cache_folder.iterdir())


@pytest.mark.parametrize("setting", [("VOLTE_CACHE", "off"), ("VOLTE_CACHE_MEGABYTES", "0")])
def test_it_can_be_switched_off(setting, monkeypatch, cache_folder):
    checked(double, X)
    monkeypatch.setenv(*setting)
    assert (checked(double, X), checked(double, 2.0)) == (COMPILE, COMPILE)
    assert len(list(cache_folder.iterdir())) == 1


@pytest.mark.parametrize("name", ["VOLTE_CACHE", "VOLTE_CACHE_MEGABYTES"])
def test_a_bad_setting_is_reported(name, monkeypatch):
    monkeypatch.setenv(name, "plenty")
    with pytest.raises(ValueError, match=name):
        vt.jit(double)(X)


def test_the_least_recently_used_entries_go_and_other_files_stay(monkeypatch, cache_folder):
    monkeypatch.setenv("VOLTE_CACHE_MEGABYTES", "0.0035")
    for age, key in enumerate(KEYS[:3]):
        folder.write(key, bytes(1000))
        os.utime(next(cache_folder.glob(f"{key}*")), (age, age))
    (cache_folder / "notes.volte").write_bytes(bytes(5000))
    folder.note_use(next(folder.entries(KEYS[0]))[0])
    folder.write(KEYS[3], bytes(1000))
    folder.write(KEYS[4], bytes(4000))
    assert sorted(file.name[:32] for file in folder.listing()) == [KEYS[0], KEYS[2], KEYS[3]]
    folder.clear()
    assert [path.name for path in cache_folder.iterdir()] == ["notes.volte"]


def test_the_number_of_entries_is_bounded(monkeypatch):
    for number in range(folder.MOST_ENTRIES_PER_KEY + 3):
        folder.write(KEYS[0], bytes(number))
    assert len(folder.listing()) == folder.MOST_ENTRIES_PER_KEY
    monkeypatch.setattr(folder, "MOST_ENTRIES", 10)
    folder.write(KEYS[1], b"")
    assert len(folder.listing()) == 10 and list(folder.entries(KEYS[1]))


def test_many_processes_share_the_folder(cache_folder):
    script = """
import sys
from volte.runtime.cache import folder
whole = 0
for step in range(150):
    key = f"{step % 5:032x}"
    folder.write(key, bytes([int(sys.argv[1]), step]) * 5000)
    for _, contents in folder.entries(key):
        assert contents == contents[:2] * 5000
        whole += 1
assert whole
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "VOLTE_CACHE_MEGABYTES": "0.2"}
    workers = [subprocess.Popen([sys.executable, "-c", script, str(k)], env=environment) for k in range(3)]
    assert [worker.wait(120) for worker in workers] == [0] * 3
    assert sum(path.stat().st_size for path in cache_folder.iterdir()) <= 200_000


def test_another_version_ignores_the_entries(tmp_path):
    shutil.copytree(Path(vt.__file__).parent, tmp_path / "volte")
    assert run_script(script_in(tmp_path)) == "18.0 0"
    with open(tmp_path / "volte" / "pipeline.py", "a") as file:
        file.write("# another version\n")
    assert run_script(script_in(tmp_path)) == "18.0 0"


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.setattr(np, "__version__", "9"),
        lambda patch: patch.setattr(sys, "version", "9"),
        lambda patch: patch.setattr("llvmlite.binding.llvm_version_info", (99, 0, 0)),
        lambda patch: patch.setattr(versions, "host_processor", lambda: "another"),
    ],
)
def test_versions_and_the_processor_are_in_the_key(change, monkeypatch):
    checked(double, X)
    monkeypatch.setattr(versions, "_versions", versions._versions.__wrapped__)
    assert checked(double, X) == HIT
    change(monkeypatch)
    assert checked(double, X) == COMPILE


def test_nothing_is_stored_once_volte_has_changed_under_the_process(monkeypatch):
    monkeypatch.setattr(versions, "_stamps", list)
    assert (checked(double, X), checked(double, X)) == (COMPILE, COMPILE)
