PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test

install: .venv/installed

demo: install
	$(BIN)/bgnmt sample --out runs/demo/text
	$(BIN)/bgnmt train --sample --run runs/demo/model
	@$(BIN)/bgnmt translate runs/demo/model -i runs/demo/text/test.bg | paste runs/demo/text/test.bg - | head -n 5
	$(BIN)/bgnmt evaluate runs/demo/model --source runs/demo/text/test.bg --reference runs/demo/text/test.en

test: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: setup.py constraints.txt | $(BIN)/pip
	$(BIN)/pip install -c constraints.txt -e .
	touch $@

.venv/installed-test: setup.py constraints.txt | $(BIN)/pip
	$(BIN)/pip install -c constraints.txt -e '.[test]'
	touch $@ .venv/installed
