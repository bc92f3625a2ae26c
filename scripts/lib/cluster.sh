# One throwaway cluster, kept in `$instance`:
#   install/  a private copy of PostgreSQL with the extension added; bin is a link into it
#   run/      the socket, the log and data/; the only part that the server's user may write
# shellcheck shell=bash
# shellcheck disable=SC2154  # scripts/server sets `instance`, and find_postgres `pg_config`.

# PostgreSQL refuses to run as root, and its user may not be able to read the current directory.
as_server_user() (
    cd /
    if ((EUID == 0)); then
        # Citus's nodes are clients of one another, and look for certificates there.
        HOME=/ exec setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups "$@"
    fi
    exec "$@"
)

pg_ctl() { as_server_user "$instance/bin/pg_ctl" --pgdata "$instance/run/data" --silent "$@"; }

has_data() { [[ -f $instance/run/port ]]; }

# PostgreSQL finds its files relative to its programs, so the copy keeps the original's layout.
copy_installation() {
    local directory link bin
    bin=install$("$pg_config" --bindir)
    for directory in bindir pkglibdir sharedir; do
        directory=$("$pg_config" "--$directory")
        mkdir -p "$instance/install$directory"
        cp -R --reflink=auto "$directory/." "$instance/install$directory"
    done
    # Debian links some files in by relative paths that lead out of the copy.
    find "$instance/install" -xtype l -printf '%P\n' | while read -r link; do
        ln -sfn "/$link" "$instance/install/$link"
    done
    rm -f "$instance/install$("$pg_config" --sharedir)"/extension/pg_trickle*
    chmod -R a+rX "$instance/install"
    is_relocated "$instance/$bin" || relocate_conda "$instance/$bin"
    is_relocated "$instance/$bin" || die "the PostgreSQL of $pg_config does not work from a copy"
    ln -s "$bin" "$instance/bin"
}

is_relocated() { [[ $("$1/pg_config" --pkglibdir) == "$instance"/* ]]; }

# conda-forge's programs use only the paths that conda wrote into them. It leaves room after each
# for a longer one, so move them as conda itself would.
relocate_conda() {
    # shellcheck disable=SC2016  # These are Perl's variables.
    FROM=$(dirname "$("$pg_config" --bindir)") TO=$instance/install \
        find "$1" -type f -exec perl -0777 -pi -e \
        'my $room = length $ENV{TO}; s{(\Q$ENV{FROM}\E/(bin|lib|share))\0{$room}}{$ENV{TO}$1}g' {} +
}

# Prints a port below the ephemeral range that no socket is using.
free_port() {
    local port
    while port=$((20000 + RANDOM % 10000)); grep -qs ":$(printf %04X "$port") " /proc/net/tcp{,6}; do
        :
    done
    echo "$port"
}

# Prints 2GB, or a quarter of the machine's or the container's memory if that is less.
shared_buffers() {
    local megabytes limit
    megabytes=$(awk '/^MemTotal/ { print int($2 / 1024) }' /proc/meminfo)
    limit=$(cat /sys/fs/cgroup/memory.max 2>/dev/null) || true
    if [[ $limit =~ ^[0-9]+$ ]] && ((limit >> 20 < megabytes)); then megabytes=$((limit >> 20)); fi
    echo "$((megabytes / 4 < 2048 ? megabytes / 4 : 2048))MB"
}

create_cluster() {
    local port
    port=$(free_port)
    rm -rf "$instance/run"
    mkdir "$instance/run"
    if ((EUID == 0)); then chown nobody "$instance/run"; fi
    as_server_user test -w "$instance/run" ||
        die "the server's user cannot reach $instance; set PGT_SERVER_DIR to a directory in /tmp"
    as_server_user "$instance/bin/initdb" --pgdata "$instance/run/data" --username postgres \
        --auth trust --encoding UTF8 --locale C --no-sync >/dev/null
    cat >>"$instance/run/data/postgresql.conf" <<EOF
listen_addresses = '127.0.0.1'
port = $port
unix_socket_directories = '"$instance/run"'
shared_preload_libraries = '${PGT_ENGINE:+$PGT_ENGINE,}pg_trickle'
shared_buffers = ${PGT_SHARED_BUFFERS:-$(shared_buffers)}
max_prepared_transactions = 16
max_worker_processes = 32
EOF
    if [[ ${PGT_ENGINE:-} == citus ]]; then
        printf '%s\n' 'wal_level = logical' 'max_prepared_transactions = 200' "citus.local_hostname = '127.0.0.1'" \
            >>"$instance/run/data/postgresql.conf"
    fi
    echo "$port" >"$instance/run/port"
}

# Prints the ids of this cluster's processes, which all work in its data directory. The pid file
# would not do: after a kill -9 it is stale, and busy backends outlive the postmaster.
cluster_processes() {
    local process
    for process in $(as_server_user find /proc -mindepth 2 -maxdepth 2 -name cwd \
        -lname "$instance/run/data" -printf '%h\n' 2>/dev/null); do
        if grep -qsxE 'postgres|postmaster' "$process/comm"; then echo "${process#/proc/}"; fi
    done
}

is_running() {
    cluster_processes | grep -xF "$(head -n 1 "$instance/run/data/postmaster.pid" 2>&1)" >/dev/null
}

# Usage: halt MODE. Stops the server in that pg_ctl mode, then ends whatever a crash left.
halt() {
    local survivors
    if is_running; then pg_ctl stop --mode "$1" || true; fi
    while mapfile -t survivors < <(cluster_processes) && ((${#survivors[@]})); do
        kill -KILL "${survivors[@]}" 2>/dev/null || true
        sleep 0.1
    done
    rm -f "$instance/run/data/postmaster.pid" "$instance"/run/.s.PGSQL.*
}

launch() {
    halt fast
    pg_ctl start --log "$instance/run/server.log" --timeout 600 </dev/null || {
        tail -n 20 "$instance/run/server.log" >&2
        die "could not start the server"
    }
}
