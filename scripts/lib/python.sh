# Python programs from PyPI, each in a virtualenv of its own that outlives the checkout.
# shellcheck shell=bash source-path=SCRIPTDIR

source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# Usage: python_tool NAME. Installs scripts/requirements/NAME.txt, which pins every package, unless
# that has been done, and prints the directory of its programs.
python_tool() (
    requirements=$root/scripts/requirements/$1.txt
    need_command python3
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' || die "$1 needs Python 3.11 or later"
    venv=$(cache_dir)/$1-$({ cat "$requirements" && python3 -VV; } | cksum | cut -d ' ' -f 1)
    mkdir -p "$(cache_dir)"
    exec 9>"$venv.lock"
    flock 9
    if [[ ! -f $venv/complete ]]; then
        python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv
        say "Installing $1 in $venv"
        python3 -m venv --clear "$venv" >&2
        "$venv/bin/pip" install --quiet --disable-pip-version-check --no-deps --no-compile \
            --only-binary :all: --requirement "$requirements" >&2
        touch "$venv/complete"
    fi
    echo "$venv/bin"
)
