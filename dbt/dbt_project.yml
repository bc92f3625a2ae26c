name: pg_trickle
version: 0.2.0
config-version: 2
require-dbt-version: [">=1.11.0", "<2.0.0"]

macro-paths: [macros]

on-run-end: "{{ pg_trickle.drop_kept_relations() }}"
