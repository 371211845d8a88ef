PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
STUBS := orchestrator/protocol/generated

# The release of torch that the tests run on. The `hf` extra itself accepts a range.
TORCH := torch==2.13.0
SMOLLM2 := HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac

.PHONY: demo image image-locks test-image test pytest test-long test-core lint stubs check-stubs fuzz bench

demo: $(VENV)/.demo
	$(BIN)/blindeval demo --model $(SMOLLM2) \
		--prompts examples/general-knowledge/prompts.csv --max-new-tokens 32 --out demo-out

# Many tests wait for a tick or a process, so there are more workers than cores.
WORKERS ?= 3
PYTEST := $(BIN)/pytest -n $(WORKERS) --dist worksteal

# Side by side, as mypy keeps only one core busy.
test: $(VENV)/.dev
	@$(MAKE) --no-print-directory --jobs 2 lint pytest

pytest: $(VENV)/.dev
	$(PYTEST) -m 'not long'

# Real models, the long examples, exhaustive searches and the benchmarks' trial runs.
test-long: $(VENV)/.dev
	$(PYTEST) -m long

# For another Python, without torch: make test-core PYTHON=python3.13 VENV=build/python3.13
CORE := attestation conformance enclave formats orchestrator/ledger orchestrator/protocol \
	orchestrator/receipt/test_verification.py integration/test_every_rpc.py \
	integration/test_secrecy.py integration/test_seven_steps.py

test-core: $(VENV)/.core
	$(PYTEST) --cold -m 'not long' $(addprefix tests/,$(CORE))

# `base`, or `gpu` with the engines. Keep INPUTS to rebuild a digest after the mirrors have moved on.
VARIANT ?= base
INPUTS ?= build/inputs

image:
	@$(PYTHON) -m deploy build $(VARIANT) --inputs "$(INPUTS)"

image-locks:
	$(PYTHON) -m deploy lock base --inputs "$(INPUTS)"
	$(PYTHON) -m deploy lock gpu --inputs "$(INPUTS)"

# Needs root, runc, skopeo and umoci.
test-image: $(VENV)/.dev
	$(BIN)/python -m tests.image.prepare $(VARIANT) build/test-image "$(INPUTS)"
	BLINDEVAL_TEST_IMAGE="$(CURDIR)/build/test-image" \
		$(BIN)/pytest -n 2 -k image tests/image tests/conformance

lint: check-stubs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# For example: make bench BENCH="upload --repeats 5"
bench: $(VENV)/.dev
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(BIN)/python -m benchmarks $(BENCH)

FUZZ_SECONDS ?= 30

fuzz: $(VENV)/.dev
	$(BIN)/pip install --quiet --editable '.[fuzz]'
	$(BIN)/python -m tests.fuzz.run --seconds $(FUZZ_SECONDS)

protoc = $(BIN)/python -m grpc_tools.protoc -I$(STUBS)=proto \
	--plugin=protoc-gen-mypy=$(BIN)/protoc-gen-mypy \
	--python_out=$(1) --mypy_out=quiet:$(1) proto/*.proto

stubs: $(VENV)/.dev
	$(call protoc,.)

check-stubs: $(VENV)/.dev
	@fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && $(call protoc,$$fresh) && \
	diff -r -x __init__.py -x __pycache__ $$fresh/$(STUBS) $(STUBS) || \
	{ echo "The generated stubs are stale: run 'make stubs'."; exit 1; }

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet $(TORCH) --editable '.[hf]'
	touch $@

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet '.[gpu]' hypothesis in-toto-attestation pytest pytest-xdist \
		rfc8785 securesystemslib tomli-w
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet $(TORCH) --editable '.[hf,gpu,inspect,lm-eval,syft,dev]'
	touch $@ $(VENV)/.demo
