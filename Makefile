PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-model lint bench

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/trioflow demo

test: install
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4

test-model: install
	GGUF="$(GGUF)" $(BIN)/pytest --verbose tests/real_model/llama_cpp.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks $(ONLY)
