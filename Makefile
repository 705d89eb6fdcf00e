# Each target makes its own virtual environment, from the extra of the same name in pyproject.toml.
PYTHON ?= python3

.PHONY: demo test benchmark

demo: .venv-demo/installed
	.venv-demo/bin/python examples/wave_inversion.py

test: .venv-test/installed
	.venv-test/bin/python -m pytest -n 2
	.venv-test/bin/ruff check
	.venv-test/bin/ruff format --check
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports

# Options go in ARGS: make benchmark ARGS="--kind gradient wave"
# Some machines pin OpenBLAS to an old kernel, which would slow NumPy and flatter Volte.
benchmark: .venv-benchmark/installed
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE .venv-benchmark/bin/python benchmarks/run.py $(ARGS)

.venv-%/installed: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --editable ".[$*]"
	touch $@
