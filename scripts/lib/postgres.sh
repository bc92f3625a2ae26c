# Chooses the PostgreSQL installation, fetching it if need be, and builds and installs against it.
# shellcheck shell=bash source-path=SCRIPTDIR

source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

supported_majors=(18 17 16 15)

major_of() { "$1" --version | sed -E 's/^PostgreSQL ([0-9]+).*/\1/'; }

check_major() {
    [[ $1 =~ ^[0-9]+$ && " ${supported_majors[*]} " == *" $1 "* ]] ||
        die "PostgreSQL \"$1\" is not supported; choose one of: ${supported_majors[*]}"
}

# Prints the newest supported version that the system has, or else the one that it offers.
system_major() {
    local candidate
    for candidate in "${supported_majors[@]}"; do
        if [[ -x /usr/lib/postgresql/$candidate/bin/postgres ]]; then
            echo "$candidate"
            return
        fi
    done
    have apt-get || die "found no PostgreSQL; set PG_CONFIG, or install micromamba"
    need_packages postgresql
    dpkg-query -Wf '${Version}' postgresql | grep -oE '^[0-9]+'
}

# Prints the major version that PG_CONFIG and PG_MAJOR ask for, or the default.
chosen_major() {
    local chosen=${PG_MAJOR:-}
    if [[ ${PG_CONFIG:-} ]]; then
        have "$PG_CONFIG" || die "PG_CONFIG=$PG_CONFIG is not a program"
        chosen=$(major_of "$PG_CONFIG")
        [[ $chosen == "${PG_MAJOR:-$chosen}" ]] ||
            die "PG_CONFIG is PostgreSQL $chosen, but PG_MAJOR is $PG_MAJOR"
    elif [[ ! $chosen ]]; then
        if have micromamba; then chosen=${supported_majors[0]}; else chosen=$(system_major); fi
    fi
    check_major "$chosen"
    echo "$chosen"
}

# Sets `major` and `pg_config`. Prefers the system's server to one from conda-forge.
find_postgres() {
    major=$(chosen_major)
    local system=/usr/lib/postgresql/$major/bin conda
    conda=$(cache_dir)/pg$major
    if [[ ${PG_CONFIG:-} ]]; then
        pg_config=$(realpath "$(command -v "$PG_CONFIG")")
    elif [[ -x $system/postgres ]]; then
        pg_config=$system/pg_config
    elif [[ -x $conda/bin/postgres ]]; then
        pg_config=$conda/bin/pg_config
    elif have micromamba; then
        say "Installing PostgreSQL $major from conda-forge in $conda"
        micromamba create --yes --quiet --prefix "$conda" --override-channels \
            --channel conda-forge "postgresql=$major" >&2
        pg_config=$conda/bin/pg_config
    else
        need_packages "postgresql-$major" || true
        [[ -x $system/postgres ]] ||
            die "could not install PostgreSQL $major; set PG_CONFIG, or install micromamba"
        pg_config=$system/pg_config
    fi
}

# Usage: need_engine EXTENSION. Fails unless the server that find_postgres chose has it.
need_engine() {
    [[ -f $("$pg_config" --sharedir)/extension/$1.control ]] ||
        die "the PostgreSQL of $pg_config has no $1; install it there, or set PG_CONFIG to one that has it"
}

# Usage: extension_cargo SUBCOMMAND [ARGUMENT...]. Runs cargo on the extension, for the server
# that find_postgres chose. Each version builds in its own target directory, so that none replaces
# another's library, and starts from a copy of another's, since most dependencies are the same.
# Clippy makes no library, and so shares one directory.
extension_cargo() {
    local target=$CARGO_TARGET_DIR/pg$major others=("$CARGO_TARGET_DIR"/pg*/release)
    if [[ $1 == clippy ]]; then
        target=$CARGO_TARGET_DIR
    elif [[ ! -d $target/release && ${others[0]:-} ]]; then
        mkdir -p "$target"
        cp -a --reflink=auto "${others[0]}" "$target"
    fi
    need_rust
    [[ ${LIBCLANG_PATH:-} ]] || need_packages libclang-dev
    [[ -f $("$pg_config" --includedir-server)/postgres.h ]] ||
        need_packages "postgresql-server-dev-$major"
    PGRX_PG_CONFIG_PATH=$pg_config \
        C_INCLUDE_PATH=$root/scripts/include:$("$pg_config" --includedir) \
        CARGO_TARGET_DIR=$target \
        cargo "$1" --manifest-path "${extension_manifest:-$root/Cargo.toml}" --locked \
        --features "pg$major" "${@:2}"
}

# Usage: build_extension PROFILE. Sets `library`, `control` and `sql_files`, from PGT_BUILD_DIR
# if that is set and otherwise from a build.
build_extension() {
    if [[ ${PGT_BUILD_DIR:-} ]]; then
        library=$PGT_BUILD_DIR/pg_trickle.so
        control=$PGT_BUILD_DIR/pg_trickle.control
        sql_files=("$PGT_BUILD_DIR"/pg_trickle--*.sql)
        [[ -f $library && -f $control && ${#sql_files[@]} -gt 0 ]] ||
            die "$PGT_BUILD_DIR must hold pg_trickle.so, pg_trickle.control and pg_trickle--*.sql"
    else
        extension_cargo build --lib --profile "$1" >&2
        library=$CARGO_TARGET_DIR/pg$major/$1/libpg_trickle.so
        control=$root/pg_trickle.control
        sql_files=("$root"/sql/pg_trickle--*.sql)
    fi
}

# Usage: install_extension DESTDIR [COMMAND...]. Copies what build_extension found to the server's
# directories under DESTDIR, through COMMAND (such as as_root) if one is given.
install_extension() {
    "${@:2}" install -D -m 755 "$library" "$1$("$pg_config" --pkglibdir)/pg_trickle.so"
    "${@:2}" install -D -m 644 -t "$1$("$pg_config" --sharedir)/extension" \
        "$control" "${sql_files[@]}"
}
