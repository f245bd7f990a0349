PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
PYTEST := $(BIN)/pytest -n 2 --dist loadfile
PEERS ?= .venv-peers
PEERS_INSTALL := $(PEERS)/bin/python -m pip install --quiet --no-compile --constraint constraints-peers.txt

unexport PYTHONDONTWRITEBYTECODE  # the tests start hundreds of processes, and each would compile its imports

.PHONY: demo test test-all test-peers lint setup setup-peers

demo: $(VENV)/.installed
	$(BIN)/tokenloom build demo

test: setup
	$(PYTEST) -m "not slow"

test-all: setup
	$(PYTEST)

# Other projects' readers need tokenizers 0.2x, so they have an environment of their own.
test-peers: setup-peers
	$(PEERS)/bin/pytest tests/peers tests/tokenizing

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict tokenloom
	$(BIN)/lint-imports

setup: $(VENV)/.installed-dev

setup-peers: $(PEERS)/.installed

# Order-only below, so that an environment which exists is used as it is.
$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Tokenloom needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Tokenloom into $(VENV). The first time takes a few minutes."
	$(INSTALL) .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Tokenloom and its development tools into $(VENV). The first time takes a few minutes."
	$(INSTALL) ".[dev]"
	@touch $(VENV)/.installed $@

$(PEERS)/bin/python:
	$(PYTHON) -m venv $(PEERS)

# --no-deps: these ask for torchvision or for older libraries, which their readers do not use.
# The line before it names the dependencies that they do use.
$(PEERS)/.installed: pyproject.toml constraints-peers.txt | $(PEERS)/bin/python
	@echo "Installing other projects' readers into $(PEERS). The first time takes a few minutes."
	$(PEERS_INSTALL) --editable ".[transformers,gigatoken]" pytest hypothesis psutil \
		datatrove lightning-utilities boto3 requests tifffile obstore \
		dataclass-extensions importlib_resources bettermap google-cloud-storage
	$(PEERS_INSTALL) --no-deps litdata megatron-core ai2-olmo-core cached-path
	@touch $@
