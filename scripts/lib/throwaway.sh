# A server that lasts only as long as the calling shell.
# shellcheck shell=bash source-path=SCRIPTDIR

source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# Starts a new server and points this shell at it. On exit, ends the shell's jobs and the server.
start_throwaway_server() {
    local exports
    PGT_SERVER_DIR=$(mktemp -d /tmp/pg_trickle.XXXXXX)
    export PGT_SERVER_DIR
    chmod 755 "$PGT_SERVER_DIR"
    # Any of these could lead a client to another server or database.
    unset PGHOST PGHOSTADDR PGSERVICE PGDATABASE
    trap stop_throwaway_server EXIT
    exports=$("$root/scripts/server" start)
    eval "$exports"
    # These hold for one version only, and a test may go on to ask for another.
    unset PG_CONFIG PGT_BUILD_DIR
}

stop_throwaway_server() {
    local status=$? job
    for job in $(jobs -pr); do kill "$job" || true; done
    if ((status > 0 && status < 128)) && [[ -f ${PGHOST:-}/server.log ]]; then
        cp "$PGHOST/server.log" "$PGT_SERVER_DIR.log"
        say "The server's log is in $PGT_SERVER_DIR.log"
    fi
    PG_MAJOR='' PG_CONFIG='' "$root/scripts/server" stop
}

# psql for scripts: quiet, unaffected by the user's settings, and failing at the first error.
sql() { psql --no-psqlrc --quiet --set ON_ERROR_STOP=1 --pset pager=off --pset footer=off "$@"; }
