# Each target installs what it is missing. PG_MAJOR=15..18 or PG_CONFIG=/path/to/pg_config picks
# the PostgreSQL; docs/install.md has the details.

.PHONY: help demo monitor flights dbt test test-all test-random test-package test-citus \
	test-timescaledb soak fuzz bench lint install package

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-17s %s\n", $$1, $$2 }' Makefile

demo: ## Time stream tables against materialized views, then follow a live load
	examples/pgbench/demo

monitor: ## Serve the monitor page over a live load
	examples/pgbench/monitor

flights: ## Feed a year of real flights to a stream table, month by month
	examples/flights/run

dbt: ## Build the example dbt project, whose models are stream tables
	examples/dbt/run

test: ## Run the unit tests, then the extension's, the monitor's and dbt's against a real server
	scripts/test unit extension monitor dbt

test-all: ## The same, with the extension's tests on PostgreSQL 15 to 18, and pg_upgrade
	scripts/test unit monitor dbt
	for major in 15 16 17 18; do PG_CONFIG= PG_MAJOR=$$major scripts/test extension || exit; done
	scripts/test pg-upgrade

test-random: ## Check random queries under random changes, at length
	scripts/test random

test-package: package ## Run the examples and an upgrade from the .deb, the tarball and a fresh clone
	scripts/test-package

test-citus: ## Test on a Citus cluster; Citus must be installed
	scripts/test citus

test-timescaledb: ## Test over hypertables; TimescaleDB must be installed
	scripts/test timescaledb

soak: ## Run writers, cancels and crashes for 15 minutes
	scripts/test soak

fuzz: ## Fuzz each target for FUZZ_SECONDS (60)
	scripts/fuzz

bench: ## Run the kernel and end-to-end benchmarks; ARGS goes to the latter
	scripts/bench $(ARGS)

lint: ## Run rustfmt, clippy, shellcheck, ruff and the page's checks
	scripts/lint

install: ## Install the extension into your own server
	scripts/install

package: ## Build a .deb and a tarball in dist/
	scripts/package
