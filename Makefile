PYTHON ?= python$(shell cat .python-version)
FSRL_PYTHON ?= python3.11
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

# An optional wrapper that runs a command with no network but loopback.
ISOLATE ?= $(wildcard ../shared/bin/loopback-only)

.PHONY: install demo test lint bench reproduce gpu hosts

install: $(INSTALLED)

# torch goes first and alone, so that a build chosen for this machine is kept. Box2D is compiled, with swig.
$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install torch==2.13.0
	$(BIN)/pip install -c constraints.txt -e '.[dev]' swig setuptools
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/pip install -c constraints.txt --no-build-isolation box2d-py
	touch $@

demo: RUN := runs/demo-$(shell date +%Y%m%d-%H%M%S)
demo: $(INSTALLED)
	$(ISOLATE) $(BIN)/rllib-ntk train lunar-lander --out $(RUN) --set stop.mean_return=200 --set stop.episodes=300
	$(ISOLATE) $(BIN)/rllib-ntk evaluate $(RUN)

test: $(INSTALLED)
	$(ISOLATE) $(BIN)/pytest $(ARGS)

# Three machines in network namespaces, and an S3 server. It needs Linux, root, and SeaweedFS's `weed` on the PATH.
hosts: $(INSTALLED)
	$(ISOLATE) unshare --net --pid --fork --kill-child --mount-proc $(abspath $(BIN))/python -m tests.hosts.three_hosts

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Both rewrite their tables in docs/results.md. Name parts as PARTS="kernel speed:throughput".
bench: PARTS = machine kernel speed commands scaling highway_env_speed report_speed points rules budgets proofs suite off_policy requirements shipping at_scale images curves
reproduce: PARTS = curves slices duality_gap budgets:navigation
bench reproduce: $(VENV)/.bench
	set -e; for part in $(PARTS); do \
	  env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE OMP_NUM_THREADS=1 $(ISOLATE) $(BIN)/python -m benchmarks.$$(echo $$part | tr : ' '); \
	done

bench: .venv-fsrl/.installed

# On a machine with a CUDA GPU: its tests, and its tables for docs/results.md.
gpu: $(VENV)/.bench
	$(BIN)/python -c 'import torch; assert torch.cuda.is_available(), "torch sees no GPU"'
	$(ISOLATE) $(BIN)/pytest tests/rllib/test_cuda.py tests/train/test_placement.py
	$(BIN)/python -m benchmarks.kernel --device cuda
	$(ISOLATE) $(BIN)/python -m benchmarks.gpu

# bullet-safety-gym asks for a Gymnasium that RLlib cannot use, and runs without it.
$(VENV)/.bench: $(INSTALLED)
	$(BIN)/pip install -c constraints.txt -e '.[bench]'
	$(BIN)/pip install --no-deps bullet-safety-gym==1.4.0
	touch $@

.venv-fsrl/.installed: benchmarks/peers/fsrl-requirements.txt
	test -x .venv-fsrl/bin/python || $(FSRL_PYTHON) -m venv .venv-fsrl
	.venv-fsrl/bin/pip install torch==2.13.0
	.venv-fsrl/bin/pip install -r $<
	touch $@
