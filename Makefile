PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal
# uv compiles nothing, so with this set every process would compile Django and numpy anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-all test-engines test-gpu gpu-wheels lint lock

demo: .venv/ready
	PERFCI_HOME="$${PERFCI_HOME:-$(CURDIR)/.demo}" $(BIN)/perfci demo

test: .venv/ready
	$(PYTEST) -m 'not engines and not slow'

# Those that take over a second: whole investigations, installs, end to end, the drill and fuzzing.
test-slow: .venv/ready build/torch/ready
	$(PYTEST) -m 'not engines and slow'

test-all: test test-slow

# Engines run confined, as on a worker. Ray calls out, so they have nothing but loopback.
test-engines: .venv/ready
	tests/engines/setup.sh
	unshare --net $$([ "$$(id -u)" = 0 ] || echo --map-root-user) \
		sh -c 'ip link set lo up && PERFCI_SANDBOX=all exec $(BIN)/pytest -m engines tests/engines'

# On a host with an NVIDIA GPU and PyTorch. It needs no network once it has `make gpu-wheels`.
test-gpu:
	@tests/gpu/run.sh test $(PYTHON)

GPU_PYTHON_VERSION ?= 3.12
gpu-wheels: .venv/ready
	tests/gpu/run.sh wheels $(GPU_PYTHON_VERSION)

# For the GPU tests' server, which then runs on the CPU.
build/torch/ready:
	$(PYTHON) -m venv build/torch
	build/torch/bin/python -m pip install -q --disable-pip-version-check torch==2.13.0
	touch $@

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	MYPYPATH=workers/device $(BIN)/mypy --config-file= --strict --no-namespace-packages \
		--cache-dir=.mypy_cache/demo dashboard/demo/files/*.py
	$(BIN)/lint-imports

lock: .venv/ready
	$(BIN)/uv pip compile -q pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-annotate --custom-compile-command "make lock" -o requirements.txt

.venv/ready: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q --disable-pip-version-check "$$(grep '^uv==' requirements.txt)"
	$(BIN)/uv pip install -q --python $(BIN)/python -r requirements.txt -e .
	touch $@
