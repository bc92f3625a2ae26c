//! The black-box tests, in one binary so that they link once. A new topic is a new module.

mod api;
mod backups;
mod bad_input;
mod capture;
mod cases;
mod chains;
mod clock;
mod concurrency;
mod crashes;
mod ddl;
mod explain;
mod fan_out;
mod immediate;
mod limits;
mod metrics;
mod random_queries;
mod replication;
mod roles;
mod scheduler;
mod soak;
mod support;
mod tpch;
mod upgrades;
mod workers;
