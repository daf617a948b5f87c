PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test

install: .venv/installed

demo: install
	$(BIN)/bgnmt sample --out data/sample
	$(BIN)/bgnmt train --sample --run runs/demo
	@$(BIN)/bgnmt translate runs/demo -i data/sample/test.bg | paste data/sample/test.bg - | head -n 5
	$(BIN)/bgnmt evaluate runs/demo --source data/sample/test.bg --reference data/sample/test.en

test: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: setup.py constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e '.[serve]'
	touch $@

.venv/installed-test: setup.py constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e '.[test]'
	touch $@ .venv/installed
