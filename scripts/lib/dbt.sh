# Runs dbt against the throwaway server that the calling shell has started.
# shellcheck shell=bash source-path=SCRIPTDIR

source "$(dirname "${BASH_SOURCE[0]}")/throwaway.sh"
source "$root/scripts/lib/python.sh"

# Puts dbt, and the Python that has it, on PATH.
need_dbt() {
    local bin
    bin=$(python_tool dbt)
    # A variable such as DBT_PROFILES_DIR could lead it to another server.
    unset "${!DBT_@}"
    # The virtualenv compiles each module when it is first used, and should do so only once.
    unset PYTHONDONTWRITEBYTECODE
    export PATH=$bin:$PATH DBT_SEND_ANONYMOUS_USAGE_STATS=false
}

# Usage: run_dbt_example PACKAGE_DIRECTORY. Takes the steps of docs/dbt.md on a copy of examples/dbt,
# and checks the rows.
run_dbt_example() (
    need_dbt
    copy=$(mktemp -d)
    trap 'rm -rf "$copy"' EXIT
    mkdir -p "$copy/examples/dbt"
    cp -R "$1" "$copy/dbt"
    cp -R "$root"/examples/dbt/{dbt_project.yml,packages.yml,profiles.yml,models,*.sql} "$copy/examples/dbt"
    cd "$copy/examples/dbt" || exit

    createdb shop
    export PGDATABASE=shop
    sql --file setup.sql
    dbt deps --quiet
    dbt build
    sql --file new_orders.sql
    dbt run
    sql -c 'TABLE analytics.top_customers'

    totals=$(sql -At -c "SELECT string_agg(name || ' ' || spent, ', ' ORDER BY spent DESC) FROM analytics.top_customers")
    [[ $totals == 'Grace 95.00, Ada 70.00' ]] || die "top_customers has $totals"
    days=$(sql -At -c "SELECT string_agg(revenue::text, ', ' ORDER BY day) FROM analytics.daily_revenue")
    [[ $days == '40.00, 55.00, 70.00' ]] || die "daily_revenue has $days"
    fills=$(sql -At -c "SELECT count(*) FROM pgtrickle.pgt_status(), pgtrickle.get_refresh_history(name) WHERE action = 'FULL'")
    ((fills == 2)) || die "its two stream tables were computed $fills times"
)
