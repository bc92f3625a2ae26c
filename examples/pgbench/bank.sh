# What the demo and the monitor share: a throwaway server with pgbench's tables and stream tables.
# shellcheck shell=bash source-path=SCRIPTDIR

source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib/throwaway.sh"

example=$root/examples/pgbench

open_bank() {
    start_throwaway_server
    say "Loading pgbench's 1,000,000 accounts and creating stream tables over them"
    pgbench --initialize --scale 10 --quiet 2>/dev/null || die "pgbench could not load its tables"
    sql --file "$example/stream_tables.sql" >/dev/null
}

# Usage: start_load SECONDS [PGBENCH_OPTION...]. Hands the stream tables to the scheduler and runs
# pgbench's transfers in the background.
start_load() {
    sql --file "$example/schedule.sql" >/dev/null
    pgbench --no-vacuum --client 2 --time "$@" >/dev/null &
}
