PYTHON ?= python3
BIN := .venv/bin

.PHONY: claims test benchmarks docs

claims: .venv/installed
	$(BIN)/pytest $(ARGS)

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest lib/tests -n 2 $(ARGS)
	$(BIN)/pytest $(ARGS)
	$(BIN)/pytest --claims-controls $(ARGS)

benchmarks: .venv/installed
	$(BIN)/pytest lib/benchmarks --benchmark-columns=median,min,rounds $(ARGS)

docs: .venv/installed
	for page in claims sizes; do $(BIN)/python scripts/generate_pages.py $$page > docs/$$page.md; done
	$(BIN)/python -m pytest_claims render docs/slow-run.json --markdown docs/results.md --html docs/slow-run.html
	$(BIN)/python -m pytest_claims render docs/ranking.json --markdown docs/ranking.md
	$(BIN)/python scripts/draw_figures.py docs/quick-run.json docs/slow-run.json docs/ranking.json

.venv/installed: pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
