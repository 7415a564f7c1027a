PYTHON ?= python3
BIN := .venv/bin
# pip would spend half of its time compiling every module of every library, on one core.
INSTALL := $(BIN)/pip install --quiet --no-compile -c constraints.txt -e
COMPILE := $(BIN)/python -m gpq.service.runs._compiling
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick lint install benchmarks-install pins

demo: install
	$(BIN)/gpq submit examples/quickstart.toml

# Three processes keep two cores busy, as the fleet's tests mostly wait.
test: .venv/installed-test
	$(COMPILE)
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

quick: .venv/installed-test
	$(COMPILE)
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow"

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

benchmarks-install: .venv/installed-benchmark

pins:
	uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --quiet -o constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	$(COMPILE) symbolic & $(BIN)/python -m compileall -qq -j 0 -x 'site-packages/.*/tests/' .venv/lib; wait
	touch $@

# CI needs both, and uv takes a minute less than pip.
.venv/installed-checks: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python -c constraints.txt -e ".[test,lint]" || $(INSTALL) ".[test,lint]"
	touch .venv/installed-test .venv/installed-lint $@

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) ".[$*]"
	touch $@
