# Each target installs what it lacks into the cache folder. See docs/development.md.

CARGO ?= cargo
# One more than two cores, since tests also wait.
PROCESSES ?= 3
CPU ?= $(if $(filter x86_64,$(shell uname -m)),x86-64-v3,generic)
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/calve
TOOLS := $(CACHE)/tools
export CARGO_TARGET_DIR ?= $(CACHE)/target
export PATH := $(TOOLS)/bin:$(PATH)

TARGET := $(abspath $(CARGO_TARGET_DIR))
PEERS := $(TOOLS)/peers/bin/python
CLIENTS := $(TOOLS)/clients/bin/python
PACKAGERS := $(TOOLS)/packagers/bin
RUFF := "$(TOOLS)/linters/bin/ruff"
MYPY := "$(TOOLS)/linters/bin/mypy"
OPTIMIZED := RUSTFLAGS="$(RUSTFLAGS) -C target-cpu=$(CPU)"
PYTEST := cd tests && CALVE_BIN="$(TARGET)/debug/calve" "$(PEERS)" -m pytest

.PHONY: demo build release package console stubs test test-rust test-peers test-clients test-trino test-package lint bench
.NOTPARALLEL:

demo: build
	"$(TARGET)/debug/calve" demo $(ARGS)

# Selecting examples makes Cargo resolve features as it does for tests, so that both share one build of DataFusion.
build:
	@scripts/tools.sh protoc
	$(CARGO) build --locked --workspace --bin calve --examples

release:
	@scripts/tools.sh protoc
	$(OPTIMIZED) $(CARGO) build --locked --release --bin calve

package:
	@scripts/tools.sh protoc packagers
	rm -rf dist
	$(OPTIMIZED) "$(PACKAGERS)/maturin" build --locked --release --out dist
	"$(PACKAGERS)/python" -m build --wheel --outdir dist clients/dbt
	scripts/archive.sh "$(TARGET)/release/calve" dist

# The bundle is committed, so that building Calve needs no Node.
console:
	@scripts/tools.sh console
	cd console && npm run --silent build

stubs:
	@scripts/tools.sh packagers
	"$(PACKAGERS)/python" -m grpc_tools.protoc -Iproto --python_out=clients/python --pyi_out=clients/python \
		calve/v1/jobs.proto calve/v1/channels.proto

test: test-rust test-peers test-clients

test-rust:
	@scripts/tools.sh protoc etcd minio
	$(CARGO) test --locked --workspace --no-fail-fast $(ARGS)

test-peers: build
	@scripts/tools.sh etcd minio weed azurite java peers helm docker-compose shellcheck systemd-analyze
	$(PYTEST) --numprocesses $(PROCESSES) $(ARGS)

test-clients: build
	@scripts/tools.sh protoc clients js-example chromium
	cd tests/clients && CALVE_BIN="$(TARGET)/debug/calve" "$(CLIENTS)" -m pytest --numprocesses $(PROCESSES) $(ARGS)

test-package:
	scripts/try_packages.sh dist $(ARGS)

test-trino: build
	@scripts/tools.sh java peers trino
	$(PYTEST) -m trino $(ARGS)

lint:
	@scripts/tools.sh protoc linters peers clients console cargo-deny actionlint shellcheck
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(CARGO) deny --locked check licenses sources
	$(RUFF) format --check
	$(RUFF) check
	cd tests && $(MYPY) --python-executable "$(PEERS)"
	$(MYPY) --python-executable "$(CLIENTS)"
	cd console && npm run --silent check && npm run --silent build "$(TARGET)/console"
	@diff -rq console/dist "$(TARGET)/console" || { echo "console/dist is out of date: run make console"; exit 1; }
	actionlint .github/workflows/*.yml
	shellcheck scripts/*.sh

bench: release
	@scripts/tools.sh etcd minio java peers clients trino
	PYTHONPATH=tests CALVE_BIN="$(TARGET)/release/calve" "$(PEERS)" -m bench $(ARGS)
