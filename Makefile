PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DATA ?= data
RESULTS ?= results
CUDA ?= cuda12
GPU_VENV := $(VENV)-$(CUDA)
BASE ?=
TARGET ?= cpu
PYTEST := $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-all test-oldest lint docs bench gpu-check image-check notebooks clean

demo: $(VENV)/has-base
	$(BIN)/python -m benchmarks.demo

test: $(VENV)/has-test
	$(PYTEST) -m 'not slow'

test-all: test $(VENV)/has-test-cuda $(VENV)/has-test-torch
	$(PYTEST) -m slow --require-torch

# The estimator tests, on the oldest versions that pyproject.toml allows.
# scikit-learn 1.6.0's checks cannot be imported without SCIPY_ARRAY_API.
test-oldest:
	$(PYTHON) -m venv $(VENV)-oldest
	$(VENV)-oldest/bin/pip install -q pytest pytest-xdist array-api-strict \
	    $$(sed -n '/^dependencies/,/^]/s/ *"\(.*\)>=\(.*\)",/\1==\2/p' pyproject.toml)
	SCIPY_ARRAY_API=1 $(VENV)-oldest/bin/python -m pytest -q -n 2 -k 'not emulated and not cuda' \
	    $(patsubst %,tests/estimators/test_%.py,answers compatibility input probability) \
	    tests/io/test_model_files.py tests/io/tables tests/search

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/hadolint Dockerfile

docs: $(VENV)/has-docs
	$(BIN)/mkdocs build --strict --site-dir build/site

bench: $(VENV)/has-bench
	$(BIN)/python -m benchmarks.run --data $(DATA) --out $(RESULTS)/main.json
	$(BIN)/python -m benchmarks.report $(RESULTS)/main.json --chart $(RESULTS)/main.png

gpu-check: $(GPU_VENV)/has-all
	PYTHON=$(abspath $(GPU_VENV))/bin/python benchmarks/gpu_check.sh $(DATA) $(RESULTS)

image-check:
	PYTHON=$(PYTHON) BASE=$(BASE) TARGET=$(TARGET) benchmarks/image_check.sh $(DATA) $(RESULTS)

notebooks: $(VENV)/has-test
	PATH=$(abspath $(BIN)):$$PATH jupyter execute --inplace notebooks/*.ipynb

clean:
	rm -rf build $(VENV) $(VENV)-oldest $(VENV)-cuda12 $(VENV)-cuda13

$(VENV)/has-base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

# Two CuPys cannot share an environment, and `make test-all` installs CUDA 12's.
$(GPU_VENV)/has-all: pyproject.toml
	$(PYTHON) -m venv $(GPU_VENV)
	$(GPU_VENV)/bin/pip install -q -e '.[test,$(CUDA)]'
	touch $@

$(VENV)/has-%: $(VENV)/has-base
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
