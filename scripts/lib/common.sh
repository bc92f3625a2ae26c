# What every script needs: strict mode, the project's paths, messages and system packages.
# shellcheck shell=bash

set -euo pipefail
shopt -s inherit_errexit nullglob
umask 022

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")
export CARGO_TARGET_DIR

say() { printf '%s\n' "$*" >&2; }

die() {
    say "error: $*"
    exit 1
}

have() { command -v "$1" >/dev/null; }

# Prints the directory for downloads that outlive the checkout.
cache_dir() {
    if ((EUID == 0)); then
        echo /opt/pg_trickle
    else
        echo "${XDG_CACHE_HOME:-$HOME/.cache}/pg_trickle"
    fi
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    else
        have sudo || die "this step needs root, and sudo is not installed: ${*@Q}"
        sudo "$@"
    fi
}

# Installs those of the named Debian packages that are missing.
need_packages() {
    local package missing=()
    if ! have apt-get; then
        say "note: no apt-get here; assuming that the equivalents of these are installed: $*"
        return
    fi
    for package; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    say "Installing ${missing[*]}"
    ((EUID == 0)) || have sudo || die "have root run this first: apt-get install ${missing[*]}"
    as_root apt-get update -qq >&2
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
        -o DPkg::Lock::Timeout=300 "${missing[@]}" >&2
}

# Usage: need_command COMMAND [PACKAGE]. Installs the package unless the command exists.
need_command() { have "$1" || need_packages "${2:-$1}"; }

need_rust() {
    have cargo || die "cargo is not on PATH; install Rust from https://rustup.rs"
    have cc || need_packages gcc libc6-dev
}

# Usage: crate_cargo DIRECTORY SUBCOMMAND [ARGUMENT...]. Runs cargo on one of the project's crates.
crate_cargo() {
    need_rust
    case $1 in
    monitor) need_packages libssl-dev pkg-config ;;
    fuzz) need_command c++ g++ ;;
    esac
    cargo "$2" --manifest-path "$root/$1/Cargo.toml" --locked "${@:3}"
}
