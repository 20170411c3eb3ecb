# `make demo` and `make test` each set up all that they need, in .venv and .tools.
PYTHON ?= python3
CORPUS ?= artifacts/demo.txt
MINUTES ?= 1

BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
TORCH := $(shell grep '^torch==' constraints.txt)
DEMO := artifacts/demo

.PHONY: demo test test-devices test-install lint

demo: .venv/has-library artifacts/demo.txt
	$(BIN)/python -m train "$(CORPUS)" -o $(DEMO).pt --minutes $(MINUTES) --overwrite
	$(BIN)/python -m export $(DEMO).pt
	$(BIN)/python -m export.parity $(DEMO).pt $(DEMO).onnx $(DEMO).tflite $(DEMO).npz
	$(BIN)/python -m runtime generate $(DEMO).tflite

test: lint .tools/old-engines/ready
	$(BIN)/python -m pytest -q -n 2 --dist loadfile

# A software GPU, emulated Arm CPUs, a browser and compilers. A missing tool fails its tests.
test-devices: .venv/has-dev
	tests/devices/install.sh
	tests/examples/install.sh
	$(BIN)/python -m pytest -q -n 2 --dist loadfile -m devices

# The built package in clean environments. The oldest torch brings CUDA: about 10 GB of scratch.
test-install: .venv/has-dev
	$(BIN)/python -m pytest -q -m install tests/install

lint: .venv/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

artifacts/demo.txt: | .venv/has-torch
	mkdir -p artifacts
	$(BIN)/python -X utf8 -c "from pydoc_data.topics import topics; print(*topics.values())" > $@

# On Linux the plain torch wheel brings gigabytes of CUDA, so take the CPU build where there is no
# GPU: from the indexes that pip already knows if they have it, else from PyTorch's own.
.venv/has-torch: constraints.txt
	$(PYTHON) -m venv .venv
	if [ "$$(uname)" = Linux ] && ! nvidia-smi >/dev/null 2>&1; then \
	  $(PIP) --no-deps $(TORCH)+cpu 2>/dev/null || \
	  $(PIP) --no-deps $(TORCH)+cpu --index-url https://download.pytorch.org/whl/cpu; \
	fi
	touch $@

.venv/has-library .venv/has-dev: .venv/has-%: .venv/has-torch pyproject.toml
	$(PIP) --editable '.[$*]'
	touch $@

# The oldest engines that install on Python 3.11. They need NumPy 1, so they live apart.
.tools/old-engines/ready: | .venv/has-torch
	$(BIN)/python -m pip install --quiet --upgrade --target $(@D) 'numpy<2' \
	  'onnxruntime==1.15.0; python_version == "3.11"' \
	  'tflite-runtime==2.14.0; python_version == "3.11" and sys_platform == "linux"'
	touch $@
