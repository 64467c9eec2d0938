# Each target makes its own virtual environment on first use.
PYTHON ?= python3
DEMO := .venv-demo/bin
TEST := .venv-test/bin

.PHONY: demo lint check test wheel-check bench-env

demo: .venv-demo/ready
	$(DEMO)/subspan kg complete examples/world.tsv --run runs/world --top 20 --force
	$(DEMO)/subspan kg predict runs/world --queries examples/world-queries.tsv --top 1 --explain

lint: .venv-test/ready
	$(TEST)/ruff check .
	$(TEST)/ruff format --check .
	$(TEST)/mypy
	$(TEST)/lint-imports

check: lint
	$(TEST)/pytest -n 2 --dist worksteal -m 'not slow'

test: lint
	$(TEST)/pytest -n 2 --dist worksteal

wheel-check:
	PYTHON=$(PYTHON) .ci/wheel

bench-env: .venv-bench/ready

.venv-test/ready: EXTRAS := [dev]
.venv-bench/ready: EXTRAS := [bench]
.venv-%/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet -c constraints.txt torch
	$(@D)/bin/pip install --quiet -c constraints.txt -e '.$(EXTRAS)'
	touch $@
