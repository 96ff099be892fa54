BIN := .venv/bin

.PHONY: install demo test test-slow lint

install: .venv/installed

.venv/installed: .python-version pyproject.toml constraints.txt
	python$(file < .python-version) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt torch
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

demo: install
	$(BIN)/python serve/demo.py

test: install
	$(BIN)/pytest --numprocesses=2 --dist=loadgroup --no-loadscope-reorder

test-slow: install
	$(BIN)/pytest -m slow -rsfE

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
