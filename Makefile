VERSION := $(shell cat .python-version)
PYTHON ?= $(shell command -v python$(VERSION) || echo python3)
BIN := .venv/bin
# Wheels only, so that no dependency is compiled. PySpark has no wheel, and is pure Python.
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt \
	--only-binary :all: --no-binary pyspark --editable
PYTEST := $(BIN)/python -m pytest
PARALLEL := --numprocesses auto --maxprocesses 8 --dist worksteal
# Root runs OpenSearch as nobody, who may be unable to read the checkout or root's home directory.
CACHE := $(if $(filter 0,$(shell id -u)),/var/cache,$(or $(XDG_CACHE_HOME),$(HOME)/.cache))
OPENSEARCH_PREFIX ?= $(CACHE)/unseat/opensearch-3.5
export OPENSEARCH_PREFIX
# It succeeds if the interpreter $(1) runs and is recent enough.
is_supported = $(1) -c 'import sys; sys.exit(sys.version_info < tuple(map(int, "$(VERSION)".split("."))))' 2>/dev/null

.PHONY: demo test test-slow test-services lint docs bench bench-search-engine bench-sql constraints check-python

demo: .venv/.product
	@$(BIN)/unseat demo search

test: .venv/.test
	$(PYTEST) $(PARALLEL) -m 'not slow'

test-slow: .venv/.test
	$(PYTEST) $(PARALLEL) -m 'slow and not realtime'
	$(PYTEST) -m realtime

test-services: $(addprefix .venv/.,test postgres s3 mlflow spark services)
	.ci/install postgresql '/usr/lib/postgresql/*/bin/initdb'
	.ci/install openjdk-17-jre-headless /usr/bin/java
	.ci/install-opensearch "$(OPENSEARCH_PREFIX)"
	$(PYTEST) -p tests.support.servers -p tests.support.spark_cluster \
		$(filter-out %/test_postgres.py,$(wildcard tests/services/test_*.py))
	$(PYTEST) $(PARALLEL) -p tests.support.postgres_ledger -m ledger tests/services/test_postgres.py \
		tests/promotion tests/windows

lint: .venv/.lint .venv/.spark
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.product
	$(BIN)/python docs/references.py

bench: .venv/.product .venv-peers/.installed
	$(BIN)/python benchmarks/run.py
	$(BIN)/python benchmarks/feed.py
	$(BIN)/python benchmarks/shadow.py

bench-search-engine: .venv/.product .venv-peers/.installed
	.ci/install-opensearch "$(OPENSEARCH_PREFIX)"
	$(BIN)/python -m benchmarks.search_engine

bench-sql: .venv/.postgres .venv-peers/.installed
	.ci/install postgresql '/usr/lib/postgresql/*/bin/initdb'
	$(BIN)/python -m benchmarks.sql

# It pins the latest release of every library, resolved in an empty environment.
constraints: check-python
	$(PYTHON) -m venv --clear .venv-constraints
	.venv-constraints/bin/python -m pip install --quiet --only-binary :all: --no-binary pyspark \
		--editable '.[test,lint,postgres,s3,mlflow,spark,services]'
	echo '# The versions that CI tests with. Regenerate with: make constraints' >constraints.txt
	.venv-constraints/bin/python -m pip freeze --exclude-editable >>constraints.txt
	rm -rf .venv-constraints

check-python:
	@if [ -e $(BIN)/python ]; then \
		$(call is_supported,$(BIN)/python) || { \
		echo "unseat needs Python $(VERSION) or later, and .venv was made with an older one. Delete .venv and run make again."; \
		exit 1; } >&2; \
	else \
		$(call is_supported,$(PYTHON)) || { \
		echo "unseat needs Python $(VERSION) or later, and $(PYTHON) is $$($(PYTHON) --version 2>/dev/null || echo 'not available')."; \
		echo "Install it from https://www.python.org/downloads/, or with: uv python install $(VERSION)"; \
		echo "If it is not on PATH as python$(VERSION), run: make $(MAKECMDGOALS) PYTHON=/path/to/python$(VERSION)"; \
		exit 1; } >&2; \
	fi

$(BIN)/python: | check-python
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

# One marker file for each extra in pyproject.toml.
.venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[$*]'
	@touch $@

# The peers have their own environment, because ranx's numba needs an older NumPy.
.venv-peers/.installed: benchmarks/requirements.txt | check-python
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --requirement $<
	@touch $@
