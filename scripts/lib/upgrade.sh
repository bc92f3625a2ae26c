# Upgrades a server that is in use, the way that docs/operations.md says to.
# shellcheck shell=bash source-path=SCRIPTDIR

source "$(dirname "${BASH_SOURCE[0]}")/throwaway.sh"

# Fails unless each stream table has the rows of its query. It refreshes nothing.
check_rows() {
    sql <<'SQL'
DO $$
DECLARE
    t record;
    differs boolean;
BEGIN
    FOR t IN SELECT pgt_relid::regclass AS name, defining_query FROM pgtrickle.pgt_stream_tables LOOP
        EXECUTE format('SELECT EXISTS ((TABLE %1$s EXCEPT ALL (%2$s)) UNION ALL ((%2$s) EXCEPT ALL TABLE %1$s))',
                       t.name, t.defining_query) INTO differs;
        IF differs THEN RAISE 'stream table % differs from its query', t.name; END IF;
    END LOOP;
END $$;
SQL
}

write_orders() {
    sql -c "INSERT INTO orders (customer, amount) SELECT g % 7, g FROM generate_series(1, 50) g;
            UPDATE orders SET amount = amount + 1 WHERE id % 9 = 0;
            DELETE FROM orders WHERE id IN (SELECT id FROM orders ORDER BY id LIMIT 3)"
}

refresh_all() { sql -c "SELECT pgtrickle.refresh_stream_table(name) FROM pgtrickle.pgt_status()" >/dev/null; }

# Usage: expect QUERY VALUE
expect() {
    local found
    found=$(sql -At -c "$1")
    [[ $found == "$2" ]] || die "expected $2, but got $found from: $1"
}

# Usage: upgrade_server OLD_BUILD NEW_BUILD NEW_VERSION. Starts a throwaway server on the old build,
# installs the new one over it with changes pending, and leaves it running.
upgrade_server() {
    local chosen=${PG_CONFIG:-} tables
    export PGT_BUILD_DIR=$1
    start_throwaway_server
    sql >/dev/null <<'SQL'
SET client_min_messages = warning;
CREATE EXTENSION pg_trickle;
CREATE TABLE customers (id int PRIMARY KEY, name text);
CREATE TABLE orders (id serial PRIMARY KEY, customer int, amount numeric);
INSERT INTO customers SELECT g, 'customer ' || g FROM generate_series(0, 6) g;
INSERT INTO orders (customer, amount) SELECT g % 7, g FROM generate_series(1, 1000) g;
SELECT pgtrickle.create_stream_table(name, query, 'manual', mode) FROM (VALUES
    ('totals', 'SELECT customer, count(*) AS n, sum(amount) AS total FROM orders GROUP BY customer', 'DIFFERENTIAL'),
    ('named', 'SELECT name, total FROM totals JOIN customers ON id = customer', 'AUTO'),
    ('ranked', 'SELECT id, rank() OVER (PARTITION BY customer ORDER BY amount) FROM orders', 'DIFFERENTIAL'),
    ('largest', 'SELECT max(amount) FROM orders', 'FULL'),
    ('live', 'SELECT customer, sum(amount) FROM orders GROUP BY customer', 'IMMEDIATE')
) tables (name, query, mode);
SQL
    expect "SELECT extversion <> '$3' FROM pg_extension WHERE extname = 'pg_trickle'" t
    tables="SELECT string_agg(concat_ws(' ', pgt_name, pgt_relid, refresh_mode), ', ' ORDER BY pgt_id) FROM pgtrickle.pgt_stream_tables"
    local before
    before=$(sql -At -c "$tables")
    write_orders

    # With another build, this copies its files over the old ones and restarts on the same data.
    PG_CONFIG=$chosen PGT_BUILD_DIR=$2 "$root/scripts/server" start >/dev/null
    PGOPTIONS='-c client_min_messages=error' write_orders
    sql -c "ALTER EXTENSION pg_trickle UPDATE"
    expect "SELECT extversion FROM pg_extension WHERE extname = 'pg_trickle'" "$3"
    expect "$tables" "$before"
    expect "SELECT (SELECT sum(sum) FROM live) = (SELECT sum(amount) FROM orders)" t
    expect "SELECT sum(n) FROM totals" 1000
    refresh_all
    expect "SELECT sum(n) FROM totals" 1094
    check_rows

    write_orders
    refresh_all
    check_rows
    expect "SELECT action FROM pgtrickle.get_refresh_history('totals') WHERE action <> 'NO_DATA' LIMIT 1" DIFFERENTIAL
}
