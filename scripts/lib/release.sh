# The names of the packages, for the PostgreSQL that was chosen.
# shellcheck shell=bash source-path=SCRIPTDIR
# shellcheck disable=SC2034  # The scripts that source this file use its variables.

source "$(dirname "${BASH_SOURCE[0]}")/postgres.sh"

find_postgres
version=$(sed -n '/^version = /{s/.*"\(.*\)"/\1/p;q}' "$root/Cargo.toml")
architecture=$(dpkg --print-architecture)

deb_name=postgresql-$major-pg-trickle
deb=$root/dist/${deb_name}_${version}_$architecture.deb
deb_libraries=/usr/lib/postgresql/$major/lib
deb_extensions=/usr/share/postgresql/$major/extension
deb_monitor=/usr/lib/postgresql/$major/bin/pgtrickle-monitor
deb_dbt=/usr/share/$deb_name/dbt

tarball_name=pg_trickle-$version-pg$major-linux-$architecture
tarball=$root/dist/$tarball_name.tar.gz
