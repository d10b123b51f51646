PYTHON ?= python3
BIN := .venv/bin
RESULTS := docs/results
REPORTS := $(addprefix $(RESULTS)/,quick.json slow.json paper-width.json quick-controls.json slow-controls.json slow-controls-2.json slow-controls-3.json paper-width-control.json)

.PHONY: claims test test-all benchmarks docs

claims: .venv/installed
	$(BIN)/pytest $(ARGS)

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest lib/tests -n 2 -m "not thorough" $(ARGS)
	$(BIN)/pytest $(ARGS)

test-all: test
	$(BIN)/pytest lib/tests -n 2 -m thorough $(ARGS)
	$(BIN)/pytest --claims-controls $(ARGS)

benchmarks: .venv/installed
	$(BIN)/pytest lib/benchmarks --benchmark-columns=median,min,rounds $(ARGS)

docs: .venv/installed
	for page in claims sizes; do $(BIN)/python scripts/generate_pages.py $$page > docs/$$page.md; done
	$(BIN)/python -m pytest_claims render $(REPORTS) --markdown $(RESULTS)/README.md --html $(RESULTS)/index.html
	$(BIN)/python -m pytest_claims render $(RESULTS)/ranking.json --markdown $(RESULTS)/ranking.md
	$(BIN)/python scripts/draw_figures.py $(REPORTS) $(RESULTS)/ranking.json

.venv/installed: pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
