PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
TIDY := -o tmp_path_retention_policy=failed
PYTEST := $(BIN)/pytest $(TIDY) -n 2 --dist loadfile --no-loadscope-reorder
PEERS ?= .venv-peers
PEERS_INSTALL := $(PEERS)/bin/python -m pip install --quiet --no-compile --constraint constraints-peers.txt
LOWEST ?= .venv-lowest

unexport PYTHONDONTWRITEBYTECODE  # the tests start hundreds of processes, and each would compile its imports

.PHONY: demo test test-all test-peers test-lowest lint docs setup setup-peers

demo: $(VENV)/.installed
	$(BIN)/tokenloom build demo

test: setup
	$(PYTEST) -m "not slow"

test-all: setup
	$(PYTEST)

# Other projects' readers need tokenizers 0.2x, so they have an environment of their own.
test-peers: setup-peers
	$(PEERS)/bin/pytest $(TIDY) tests/peers tests/tokenizing

# A few tests through each dependency, on the lowest version that pyproject.toml allows.
test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/pytest $(TIDY) -m "not slow" \
		tests/tokenizing/test_tokenizers.py tests/tokenizing/test_tiktoken.py tests/recipe/test_recipe.py \
		tests/cli/test_commands.py tests/cli/test_schema.py tests/service/test_embedded_server.py \
		tests/sources/test_formats.py tests/sources/test_http.py tests/sources/test_hub.py \
		tests/sources/test_pages.py tests/curation/test_edits.py tests/curation/test_languages.py \
		tests/vocabulary/test_bpe.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict tokenloom
	$(BIN)/lint-imports

docs: $(VENV)/.installed
	$(BIN)/python docs/generate.py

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
	$(INSTALL) ".[dev]" --no-compile
	@touch $(VENV)/.installed $@

$(PEERS)/bin/python:
	$(PYTHON) -m venv $(PEERS)

# --no-deps: these ask for torchvision or for older libraries, which their readers do not use.
# The line before it names the dependencies that they do use.
$(PEERS)/.installed: pyproject.toml constraints-peers.txt | $(PEERS)/bin/python
	@echo "Installing other projects' readers into $(PEERS). The first time takes a few minutes."
	$(PEERS_INSTALL) --editable ".[transformers,trafilatura]" pytest hypothesis psutil uv \
		datatrove spacy accelerate lightning boto3 requests tifffile obstore \
		dataclass-extensions importlib_resources bettermap google-cloud-storage
	$(PEERS_INSTALL) --no-deps trl litdata megatron-core ai2-olmo-core cached-path
	@touch $@

# Made anew, because uv keeps an installed version that is merely high enough. pip cannot resolve downwards.
$(LOWEST)/.installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/python -m pip install --quiet uv
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST)/bin/python --resolution lowest-direct \
		--editable ".[trafilatura]" "pytest>=8" "hypothesis>=6.100"
	@touch $@
