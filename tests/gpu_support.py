"""What the GPU's tests share. They run on `simulated_gpu`, or with `TEST_ON_GPU=1` on the hardware."""

import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import support

import volte as vt

ON_HARDWARE = os.environ.get("TEST_ON_GPU") == "1"
ARCHITECTURES = ("sm_75", "sm_90")

simulated_only = pytest.mark.skipif(ON_HARDWARE, reason="it looks into the simulated driver")
on_gpu = functools.partial(vt.jit, device="cuda")


@functools.cache
def simulated_driver():
    """Once a process has a driver, it keeps it."""
    from simulated_gpu.driver import Driver

    with tempfile.TemporaryDirectory() as folder:
        return Driver(Path(folder))


def assemble(ptx, *options):
    """What `ptxas` prints, for each architecture."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.ptx").write_text(ptx)
        commands = (["ptxas", f"-arch={name}", *options, "kernels.ptx"] for name in ARCHITECTURES)
        runs = [subprocess.run(command, cwd=folder, capture_output=True, text=True) for command in commands]
    assert not any(run.returncode for run in runs), [run.stderr for run in runs]
    return [run.stderr for run in runs]


@pytest.fixture(autouse=True)
def gpu():
    """The simulated driver, with its counts at zero. Whatever a test loads must also satisfy `ptxas`."""
    if ON_HARDWARE:
        yield None
        return
    pytest.importorskip("cuda.bindings")
    if not shutil.which("cc"):
        pytest.skip("the simulated GPU needs a C compiler")
    driver = simulated_driver()
    for record in (driver.counts, driver.complaints, driver.loaded, driver.launched):
        record.clear()
    yield driver
    assert not driver.complaints, driver.complaints[0]
    for ptx in driver.loaded if shutil.which("ptxas") else ():
        assemble(ptx, "-O0")


def agrees(f, *args, **options):
    support.agrees(f, *args, compiler=functools.partial(on_gpu, **options))


def widest(driver):
    """The most threads in any launch so far. On hardware that is not known."""
    return (
        float("inf") if driver is None else max(blocks * threads for _, blocks, threads, _ in driver.launched)
    )
