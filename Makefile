PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEMO := build/demo

.PHONY: demo test test-quick test-lowest lint bench clean

demo: $(VENV)/.report
	@mkdir -p $(DEMO)
	$(BIN)/bayesdsl init examples/penguins.csv --target species -o $(DEMO)/penguins.yaml --force
	$(BIN)/bayesdsl evaluate $(DEMO)/penguins.yaml examples/penguins.csv
	$(BIN)/bayesdsl fit $(DEMO)/penguins.yaml examples/penguins.csv -o $(DEMO)/penguins.bayes
	$(BIN)/bayesdsl predict $(DEMO)/penguins.bayes examples/penguins.csv --keep species -o $(DEMO)/predictions.csv
	$(BIN)/bayesdsl explain $(DEMO)/penguins.bayes examples/penguins.csv --row 43
	$(BIN)/bayesdsl report $(DEMO)/penguins.yaml examples/penguins.csv -o $(DEMO)/report.html

# There is a worker for each core, so more threads for linear algebra would only wait.
test: $(VENV)/.test
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --dist worksteal

test-quick: $(VENV)/.test
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --dist worksteal -m "not slow"

# The tests, on the oldest version of each dependency that pyproject.toml allows.
test-lowest: $(VENV)/pyvenv.cfg
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --clear --python $(BIN)/python build/lowest
	$(BIN)/uv pip install --quiet --python build/lowest --resolution lowest-direct -e ".[test]"
	build/lowest/bin/pytest -n auto --dist worksteal

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.bench
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/gaps.py
	$(BIN)/python benchmarks/csv_files.py
	$(BIN)/python benchmarks/start_up.py
	$(BIN)/python benchmarks/record.py
	$(BIN)/python benchmarks/check.py
	$(BIN)/python benchmarks/memory.py
	$(BIN)/python benchmarks/derived.py
	$(BIN)/python benchmarks/sql.py
	$(BIN)/python benchmarks/explain.py
	$(BIN)/python benchmarks/counterfactuals.py
	$(BIN)/python benchmarks/related.py
	$(BIN)/python benchmarks/proofs.py
	$(BIN)/python benchmarks/drift.py
	$(BIN)/python benchmarks/accuracy.py
	$(BIN)/python benchmarks/related_accuracy.py

clean:
	rm -rf $(VENV) build

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

# Each of these files records that the extra of its name is installed.
$(VENV)/.report $(VENV)/.test $(VENV)/.lint $(VENV)/.bench: $(VENV)/.%: pyproject.toml $(VENV)/pyvenv.cfg
	$(BIN)/pip install --quiet --disable-pip-version-check -e ".[$*]"
	@touch $@
