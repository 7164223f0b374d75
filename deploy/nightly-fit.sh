#!/bin/sh
# Fit shop.purerec each day at $FIT_AT (UTC), and at once if there is none. The arguments go to `purerec fit`.
set -eu

at=$(date -u -d "$FIT_AT" +%T)
# Before the first model no service has run, so there is no log or store to learn from.
[ -f shop.purerec/manifest.json ] || purerec fit "$@" --out shop.purerec

while true; do
    seconds=$((($(date -u -d "$at" +%s) - $(date +%s) + 86399) % 86400 + 1))
    echo "The next fit is at $at UTC." >&2
    sleep "$seconds"
    purerec fit "$@" --log purerec-log --store "$STORE" --out shop.purerec ||
        echo "The fit failed, so the last model stays in service." >&2
done
