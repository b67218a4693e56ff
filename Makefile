PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

# An optional wrapper that runs a command with no network but loopback.
ISOLATE ?= $(wildcard ../shared/bin/loopback-only)

.PHONY: install demo test lint

install: $(INSTALLED)

# torch goes first and alone, so that a build chosen for this machine is kept.
$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install torch==2.13.0
	$(BIN)/pip install -c constraints.txt -e '.[dev]'
	touch $@

demo: RUN := runs/demo-$(shell date +%Y%m%d-%H%M%S)
demo: $(INSTALLED)
	$(ISOLATE) $(BIN)/rllib-ntk train lunar-lander --out $(RUN) --set stop.mean_return=200 --set stop.episodes=300
	$(ISOLATE) $(BIN)/rllib-ntk evaluate $(RUN)

test: $(INSTALLED)
	$(ISOLATE) $(BIN)/pytest $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
