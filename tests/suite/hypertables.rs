//! Stream tables over TimescaleDB's hypertables. `make test-timescaledb` runs these.
