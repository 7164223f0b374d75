#!/bin/sh
# Installs the programs that the tests drive, where it can. Tests skip without theirs, or fail if CI is set.
#   system              Chromium, PostgreSQL, PgBouncer and nginx, as root on Debian and its like
#   browser PLAYWRIGHT  Playwright's own Chromium, in the user's cache, if there is still none

has_browser() { command -v chromium || command -v chromium-browser || command -v google-chrome; } >/dev/null
has_postgres() { command -v initdb || ls /usr/lib/postgresql/*/bin/initdb; } >/dev/null 2>&1
has_pgbouncer() { command -v pgbouncer || ls /usr/sbin/pgbouncer; } >/dev/null 2>&1
has_nginx() { command -v nginx || ls /usr/sbin/nginx; } >/dev/null 2>&1

if [ "$1" = browser ]; then
    has_browser || "$2" install --only-shell chromium || echo "Install Chromium to run the browser tests."
    exit 0
fi

missing=""
has_browser || missing="chromium"
has_postgres || missing="$missing postgresql"
has_pgbouncer || missing="$missing pgbouncer"
has_nginx || missing="$missing nginx-light"
if [ -n "$missing" ] && [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null && apt-get update -qq; then
    for package in $missing; do
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$package" >/dev/null
    done
fi
has_postgres || echo "Install PostgreSQL to run its tests: sudo apt-get install postgresql, or brew install postgresql."
has_pgbouncer || echo "Install PgBouncer to run its test: sudo apt-get install pgbouncer, or brew install pgbouncer."
has_nginx || echo "Install nginx to run its test: sudo apt-get install nginx-light, or brew install nginx."
