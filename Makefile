PYTHON ?= python3
BIN := .venv/bin

CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda || true)

.PHONY: run test test-servers lint bench stress

run: .venv/installed
	$(BIN)/python app.py $(ARGS)

# A worker has one thread: threads that wait for each other would spin on the cores that the other workers need.
# Many tests start a new Python, so bytecode is cached whatever the environment says.
test: lint .venv/chromium
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 3 --dist worksteal $(ARGS)

test-servers: .venv/chromium .servers/installed
	$(BIN)/pytest -m servers $(ARGS)

lint: .venv/installed-dev .venv/eslint/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	NODE_PATH=.venv/eslint/node_modules node .venv/eslint/node_modules/eslint/bin/eslint.js static

bench: .venv/installed-dev .venv/chromium
	$(BIN)/python -m benchmarks $(ARGS)

stress: .venv/installed-dev
	$(BIN)/pytest -m stress -s -q $(ARGS)

# Each has a folder of its own: Ollama crashes if it finds llama.cpp's copy of the ggml library.
.servers/installed:
	$(if $(CONDA),,$(error This needs micromamba, mamba or conda, to install llama.cpp, Ollama and nginx from conda-forge))
	$(CONDA) create -y -q -p "$(CURDIR)/.servers/llama-server" --override-channels -c conda-forge 'llama.cpp=*=cpu*'
	$(CONDA) create -y -q -p "$(CURDIR)/.servers/ollama" --override-channels -c conda-forge 'ollama=*=cpu*'
	$(CONDA) create -y -q -p "$(CURDIR)/.servers/nginx" --override-channels -c conda-forge nginx
	touch $@

.venv/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -r requirements.txt -e .
	touch $@

.venv/installed-dev: .venv/installed requirements-dev.txt
	$(BIN)/pip install -r requirements-dev.txt
	touch $@

.venv/eslint/installed: .venv/installed-dev
	npm install --prefix .venv/eslint --no-package-lock --ignore-scripts --no-audit --no-fund \
		eslint@10.17.0 @eslint/js@10.0.1 globals@17.16.0
	touch $@

# Debian's headless Chromium, for root; else any that the system has; else Playwright's own.
.venv/chromium: .venv/installed-dev
	command -v chromium-headless-shell \
		|| { [ "$$(id -u)" = 0 ] && [ -f /etc/debian_version ] && apt-get update \
			&& apt-get install -y chromium-headless-shell; } \
		|| command -v chromium || command -v chromium-browser || command -v google-chrome \
		|| $(BIN)/playwright install chromium
	touch $@
