# Each target makes its own virtual environment on first use.
PYTHON ?= python3
DEMO := .venv-demo/bin
TEST := .venv-test/bin
KERNEL_TESTS := tests/compiled tests/kg/blend/test_reranking.py tests/kg/members/embeddings/test_screening.py \
	tests/kg/members/embeddings/test_model_contract.py

.PHONY: demo lint check test wheel-check lowest-check arm-check wine-check bench-env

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

# The quick tests, with the oldest version of each dependency that pyproject.toml allows. Its torch takes gigabytes.
lowest-check: lint .venv-lowest/ready
	.venv-lowest/bin/pytest -n 2 --dist worksteal -m 'not slow'

.venv-lowest/ready: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	grep -v ^bench $< | grep -o '"[a-z][^"]*>=[0-9.]*' | sed 's/"//; s/\[.*]//; s/>=/==/' > $(@D)/lowest.txt
	$(@D)/bin/pip install --quiet -c $(@D)/lowest.txt -e '.[test]'
	touch $@

# These two emulate another platform. Their scripts in .ci say what they need.
arm-check wine-check: %-check: .venv-test/ready .venv-%/ready
	.venv-$*/bin/python -m pytest $(KERNEL_TESTS)
	SUBSPAN_EMULATED=.venv-$*/bin/python $(TEST)/pytest tests/test_emulated.py

.venv-arm/ready .venv-wine/ready: .venv-%/ready: .ci/%-env pyproject.toml constraints.txt
	PYTHON=$(PYTHON) $< $(@D)
	touch $@

bench-env: .venv-bench/ready

.venv-test/ready: EXTRAS := [dev]
.venv-bench/ready: EXTRAS := [bench]
.venv-%/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet -c constraints.txt torch
	$(@D)/bin/pip install --quiet -c constraints.txt -e '.$(EXTRAS)'
	touch $@
