# Each target makes its own virtual environment, from the extra of the same name in pyproject.toml.
PYTHON ?= python3
TEST_OPTIONS ?= --quick

.PHONY: demo test test-all benchmark test-gpu benchmark-gpu

demo: .venv-demo/installed
	.venv-demo/bin/python examples/wave_inversion.py

# Many tests start processes, which are slow without bytecode where Python is set to write none.
test: .venv-test/installed
	.venv-test/bin/python -m compileall -q src
	.venv-test/bin/python -m pytest -n 2 --dist worksteal $(TEST_OPTIONS)
	.venv-test/bin/ruff check
	.venv-test/bin/ruff format --check
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports

test-all:
	$(MAKE) test TEST_OPTIONS=

# Options go in ARGS: make benchmark ARGS="--kind gradient wave"
# Some machines pin OpenBLAS to an old kernel, which would slow NumPy and flatter Volte.
benchmark: .venv-benchmark/installed
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE .venv-benchmark/bin/python benchmarks/run.py $(ARGS)

# These two need an NVIDIA GPU. Without one, `make test` runs the same tests on a simulator.
test-gpu: .venv-gpu-check/installed
	TEST_ON_GPU=1 XLA_PYTHON_CLIENT_PREALLOCATE=false .venv-gpu-check/bin/python -m pytest tests/test_gpu_*.py

benchmark-gpu: .venv-gpu-check/installed
	XLA_PYTHON_CLIENT_PREALLOCATE=false .venv-gpu-check/bin/python benchmarks/run.py --suite gpu $(ARGS)

.venv-%/installed: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --editable ".[$*]"
	touch $@
