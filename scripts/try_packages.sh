#!/bin/sh
# Installs each package as a user would, outside the checkout, and has it load, change and query a table.
#
#   scripts/try_packages.sh FOLDER [--cargo]
#
# FOLDER is what `make package` wrote. With --cargo, the last commit is also built by `cargo install --git`.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
dist=$(cd "$1" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

clean() { env -i HOME="$work" PATH=/usr/bin:/bin DO_NOT_TRACK=1 "$@"; }

# expect WHAT WANTED GOT
expect() {
    [ "$2" = "$3" ] || { printf '%s gave:\n%s\n' "$1" "$3" >&2; exit 1; }
    echo "$1: ok"
}

# main_job WHAT PROGRAM
main_job() {
    rm -rf warehouse
    printf 'city,fare\nOslo,10.5\nLima,4\nOslo,-1\n' >trips.csv
    clean "$2" ingest trips trips.csv --create
    got=$(clean "$2" sql --format json "DELETE FROM trips WHERE fare < 0; SELECT count(*) AS n, sum(fare) AS s FROM trips")
    expect "$1" '[{"n":2,"s":14.5}]' "$got"
}

tar -xzf "$dist"/calve-*.tar.gz
main_job "the archive" "$work"/calve-*/calve

"${PYTHON:-python3}" -m venv venv
venv/bin/pip install --quiet --disable-pip-version-check "$dist"/calve-*.whl
main_job "the wheel's command" venv/bin/calve
query='import calve; print(calve.connect("warehouse").execute("SELECT count(*) FROM trips").fetchall())'
expect "the wheel's module" '[(2,)]' "$(clean venv/bin/python -c "$query")"

venv/bin/pip install --quiet --disable-pip-version-check --constraint "$root/tests/clients/requirements.txt" \
    "$dist"/dbt_calve-*.whl sqlalchemy
query='import sqlalchemy as sa; print(sa.inspect(sa.create_engine("calve:///warehouse")).get_table_names())'
expect "the wheel's dialect" "['trips']" "$(clean venv/bin/python -c "$query")"
cp -R "$root/examples/dbt" project
(cd project && clean ../venv/bin/dbt --quiet build)
echo "the dbt adapter: ok"

if [ "${2:-}" = --cargo ]; then
    # With a shared build folder, Cargo would take the checkout's own build for that of the commit.
    unset CARGO_TARGET_DIR
    "${CARGO:-cargo}" install --locked --git "file://$root" --root installed calve
    main_job "cargo install" installed/bin/calve
fi
