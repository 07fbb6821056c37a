# shellcheck shell=bash
# The PostgreSQL that the tests run. Source lib.sh first.

# tests/postgres.py finds it under build/.
need_postgres() {
    need_packages libicu72 libpam0g libpq5 libreadline8 libxml2 tzdata
    unpack_packages "$ROOT/build/postgres" postgresql-15 postgresql-client-15
}
