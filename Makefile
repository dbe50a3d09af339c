PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BASE_INSTALLED := $(VENV)/base-installed
INSTALLED := $(VENV)/installed
# Many tests wait for a process or a socket, so more of them can run at once than there are cores.
PARALLEL ?= --numprocesses 4 --dist worksteal
# The tests start thousands of processes, and without cached bytecode each would compile the package.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint format diagrams prove mutants conformance bench bench-proxy soak fuzz clean
.PHONY: prove-models prove-code mutants-table mutants-guards plant
.PHONY: test-slow test-browser test-install test-lowest test-newest test-wine test-proxy simulate
.PHONY: verify-blind verify-faults verify-sdks verify-client-faults verify-client-sdks verify-proxy

demo: $(BASE_INSTALLED)
	@$(BIN)/python examples/walkthrough.py

$(BASE_INSTALLED): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	$(BIN)/python -m pip install --quiet --editable '.[all]' --group dev
	touch $(BASE_INSTALLED) $@

test: $(INSTALLED)
	$(BIN)/python -m pytest $(PARALLEL)

# The pages, in headless Chromium. It leaves a screenshot of each view in .tools/screenshots.
test-browser: $(INSTALLED)
	$(BIN)/python -m pytest tests/diagram/browser.py

# Installs from a wheel and from a git URL, and runs every command.
test-install: $(INSTALLED)
	$(BIN)/python -m pytest tests/installing/commands.py

# Tests that use every dependency, without the long searches and the official SDKs.
QUICK_TESTS ?= tests/released tests/core tests/aio tests/http tests/cli tests/trace tests/diagram \
  tests/verify/test_http.py tests/verify/test_in_process.py tests/simulator/test_simulate.py \
  -k 'not test_orderings and not test_official'

# The quick tests, with the lowest version of each dependency that pyproject.toml allows.
LOWEST := .tools/lowest
test-lowest: $(INSTALLED)
	$(PYTHON) -m venv --clear --without-pip $(LOWEST)
	$(BIN)/python tests/installing/lowest_versions.py > $(LOWEST)/constraints.txt
	$(BIN)/python -m pip --python $(LOWEST) install --quiet --editable '.[all]' --group test \
	  --constraint $(LOWEST)/constraints.txt
	$(LOWEST)/bin/python -m pytest $(PARALLEL) $(QUICK_TESTS)

# The quick tests on the newest Python. Needs micromamba, unless NEWEST_PYTHON is the path of one.
NEWEST := .tools/newest
NEWEST_PYTHON ?= .tools/python-3.15/bin/python
test-newest: $(INSTALLED) $(NEWEST_PYTHON)
	$(NEWEST_PYTHON) -m venv --clear --without-pip $(NEWEST)
	$(BIN)/python -m pip --python $(NEWEST) install --quiet --editable '.[all]' --group test
	$(NEWEST)/bin/python -m pytest $(PARALLEL) $(QUICK_TESTS)

.tools/python-%/bin/python:
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/python-$* --channel conda-forge python=$*

# The tests that wait, kill workers or start hundreds of processes. Needs redis-server.
test-slow: $(INSTALLED)
	$(BIN)/python -m pytest $(PARALLEL) -m slow --ignore tests/core --ignore tests/models

# The tests that fit, on a Windows build of Python. Needs Wine and micromamba.
test-wine: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --group wine
	$(BIN)/python -m tests.wine

# Needs Node, for pyright.
lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/mypy --strict --platform win32 --cache-dir .mypy_cache/win32 mcpfsm
	$(BIN)/python -m docs.check_types

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .

diagrams: $(INSTALLED)
	$(BIN)/python -m diagrams.generate
	$(BIN)/python -m docs.signatures

# Needs Spin, gcc (which Spin preprocesses with) and tcc.
SIDE_BY_SIDE := $(MAKE) --no-print-directory --jobs --output-sync
prove: $(INSTALLED)
	$(SIDE_BY_SIDE) prove-models prove-code

prove-models: $(INSTALLED)
	$(BIN)/python -m models.prove

prove-code: $(INSTALLED)
	$(BIN)/python -m pytest -m slow --timeout 1200 tests/core tests/models

# The whole stack under seeded faults, on all cores.
SEEDS ?= 20000
simulate: $(INSTALLED)
	$(BIN)/python -m mcpfsm.verify.simulator --seeds $(SEEDS)

mutants: $(INSTALLED)
	$(SIDE_BY_SIDE) mutants-table mutants-guards plant

mutants-table: $(INSTALLED)
	$(BIN)/python -m models.mutants

mutants-guards: $(INSTALLED)
	$(BIN)/python -m models.guard_mutants

plant: $(INSTALLED)
	$(BIN)/python -m models.plant

# With micromamba, it installs current Node and Python 3.14. Without, it uses any Node that it finds.
BENCH := .tools/bench
bench: export NODE_PATH := $(BENCH)/node_modules
bench: export PATH := $(CURDIR)/$(BENCH)/node/bin:$(PATH)
bench: $(INSTALLED)
	if command -v micromamba >/dev/null; then $(MAKE) $(BENCH)/node $(BENCH)/venv; fi
	if command -v npm >/dev/null; then npm install --silent --no-save --prefix $(BENCH) \
	  @modelcontextprotocol/sdk@1.32.3 @modelcontextprotocol/server@2.6.0; fi
	$(BIN)/python -m benchmarks.stdio $$(ls $(BENCH)/venv/bin/python 2>/dev/null)
	$(BIN)/python -m benchmarks.compare
	$(BIN)/python -m benchmarks.release 2e91141
	$(BIN)/python -m benchmarks.wrapped
	$(BIN)/python -m benchmarks.core_cost
	if command -v npm >/dev/null; then $(MAKE) bench-proxy; fi

$(BENCH)/node:
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge nodejs=26.8.2

$(BENCH)/venv: .tools/python-3.14/bin/python
	$< -m venv --clear --without-pip $@
	$(BIN)/python -m pip --python $@ install --quiet --editable '.[http]'

# Needs Node.
PROXIES := .tools/proxies
bench-proxy: $(INSTALLED) $(PROXIES)/node_modules $(PROXIES)/python
	$(BIN)/python -m benchmarks.proxy $(PROXIES)

$(PROXIES)/node_modules:
	npm install --silent --no-save --ignore-scripts --prefix $(PROXIES) \
	  mcp-proxy@6.11.8 supergateway@4.0.0

$(PROXIES)/python:
	$(PYTHON) -m venv $@ && $@/bin/pip install --quiet mcp-proxy==0.13.0

soak: $(INSTALLED)
	$(BIN)/python -m benchmarks.soak

FUZZ_SECONDS ?= 180
fuzz: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --group fuzz
	mkdir -p .tools/fuzz
	for target in framing dispatchers snapshots logs; do \
	  $(BIN)/python -m benchmarks.fuzz $$target -max_total_time=$(FUZZ_SECONDS) -timeout=10 \
	    -verbosity=0 -print_final_stats=1 -artifact_prefix=.tools/fuzz/ || exit 1; done

# Every fault of tests/verify/faulty_server.py in its budget, and no false alarm in 20 seeds.
verify-faults: $(INSTALLED)
	$(BIN)/python -m tests.verify.acceptance

# The same for the faults that were planted with no sight of the verifier.
verify-blind: $(INSTALLED)
	$(BIN)/python -m tests.verify.blind_acceptance

# Needs Node. Add RECORD=--record to rewrite the replays in docs/replays.
PEERS ?= .tools/peers
verify-sdks: $(INSTALLED) $(PEERS)/py1 $(PEERS)/fastmcp $(PEERS)/node_modules
	$(BIN)/python -m tests.peers.acceptance $(PEERS) $(RECORD)

# The five SDKs' servers behind the proxy.
verify-proxy: $(INSTALLED) $(PEERS)/py1 $(PEERS)/fastmcp $(PEERS)/node_modules
	$(BIN)/python -m tests.proxy.acceptance $(PEERS) verify

# The conformance suite and the official clients, through the proxy. Needs what conformance does.
test-proxy: $(INSTALLED) $(PEERS)/node_modules
	$(BIN)/python -m tests.proxy.acceptance $(PEERS) conformance clients

# As verify-faults and verify-sdks, for clients. Without RECORD, the second only replays and confirms.
verify-client-faults: $(INSTALLED)
	$(BIN)/python -m tests.verify.client_acceptance

verify-client-sdks: $(INSTALLED) $(PEERS)/py1 $(PEERS)/clients
	NODE_PATH=$(abspath $(PEERS))/clients/node_modules $(BIN)/python -m tests.peers.client_acceptance $(PEERS) $(RECORD)

$(PEERS)/clients:
	npm install --silent --no-save --prefix $@ $(addprefix @modelcontextprotocol/,sdk@1.32.3 client@2.6.0)

$(PEERS)/py1:
	$(PYTHON) -m venv $@ && $@/bin/pip install --quiet mcp==1.30.0

$(PEERS)/fastmcp:
	$(PYTHON) -m venv $@ && $@/bin/pip install --quiet fastmcp==4.2.10 mcp==2.4.1

$(PEERS)/node_modules:
	npm install --silent --no-save --prefix $(PEERS) zod@4 $(addprefix @modelcontextprotocol/,\
	  sdk@1.32.3 server@2.6.0 server-everything@2026.8.31 server-memory@2026.8.31)

# Needs Node 22 or later, or else micromamba. It installs the rest under .tools, including the
# TypeScript clients, whose tests are skipped until then.
conformance: $(INSTALLED)
	$(BIN)/python -m tests.http.conformance
	$(BIN)/python -m pytest tests/http/test_official_peers.py

clean:
	rm -rf $(VENV) .tools .hypothesis .mypy_cache .pytest_cache .ruff_cache
