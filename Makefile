PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: demo test quick long-tests lint wheel-check docs gpu doc2vec

demo: $(READY)
	$(BIN)/chartfuse demo

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder --durations 10 -m "not long"

quick: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile -m "not slow and not long"

long-tests: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -m long

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

wheel-check: $(READY)
	$(BIN)/python .ci/check_wheel.py

docs: $(READY)
	$(BIN)/python .ci/settings_page.py > docs/settings.md
	$(BIN)/python .ci/python_page.py > docs/python.md

# It uses the active environment, which has a CUDA build of torch, and downloads nothing.
gpu:
	$(PYTHON) -c "import torch; assert torch.cuda.is_available(), 'there is no GPU'"
	$(PYTHON) -m pytest -m gpu
	$(PYTHON) benchmarks/run.py neiss --random 1b --compile --steps 20 --set train.batch_size=256
	$(PYTHON) benchmarks/run.py notes --random 1b --compile --steps 10 --set train.batch_size=12

# PyPI's last wheel of gensim is for Python 3.13, so Doc2Vec's own tests get a small environment with that.
PYTHON_3_13 ?= python3.13
doc2vec:
	$(PYTHON_3_13) -m venv .venv-doc2vec
	.venv-doc2vec/bin/python -m pip install --quiet --only-binary :all: --constraint constraints.txt gensim pytest safetensors
	PYTHONPATH=$(CURDIR)/src .venv-doc2vec/bin/python -m pytest --noconftest tests/data/text/test_doc2vec.py

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 14) and 'chartfuse needs Python 3.14 or later. Name one: make PYTHON=python3.15')"
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
