PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test quick lint wheel-check docs gpu

demo: $(READY)
	$(BIN)/chartfuse demo

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder --durations 10

quick: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile -m "not slow"

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

wheel-check: $(READY)
	$(BIN)/python .ci/check_wheel.py

docs: $(READY)
	$(BIN)/python .ci/settings_page.py > docs/settings.md

# It uses the active environment, which has a CUDA build of torch, and downloads nothing.
gpu:
	$(PYTHON) -c "import torch; assert torch.cuda.is_available(), 'there is no GPU'"
	$(PYTHON) -m pytest -m gpu
	$(PYTHON) benchmarks/run.py neiss --random 1b --compile --steps 20 --set train.batch_size=256
	$(PYTHON) benchmarks/run.py notes --random 1b --compile --steps 10 --set train.batch_size=12

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
