"""The nightly fit's script, with the clock and the fit replaced."""

import os
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "deploy" / "nightly-fit.sh"
# Each notes its call. A fit with the log fails, and the third sleep ends the script.
PROGRAMS = {
    "purerec": 'echo "$@" >> calls; case "$*" in *--log*) exit 2; esac',
    "sleep": 'echo "$@" >> calls; [ "$(grep -c "^[0-9]" calls)" -lt 3 ]',
    "date": 'if [ "$1" = +%s ]; then set -- -u -d "$NOW" +%s; fi; PATH=${PATH#*:} date "$@"',
}


@pytest.mark.parametrize(("now", "seconds", "has_model"), [("02:00", 3600, False), ("03:00", 86_400, True)])
def test_it_fits_at_once_if_need_be_and_then_daily_whatever_fails(tmp_path, now, seconds, has_model):
    for name, text in PROGRAMS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    if has_model:
        (tmp_path / "shop.purerec").mkdir()
        (tmp_path / "shop.purerec" / "manifest.json").touch()
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "FIT_AT": "03:00", "NOW": now, "STORE": "url"}
    subprocess.run(["sh", SCRIPT, "orders.csv"], cwd=tmp_path, env=variables, timeout=60, check=False)
    first = [] if has_model else ["fit orders.csv --out shop.purerec"]
    nightly = [str(seconds), "fit orders.csv --log purerec-log --store url --out shop.purerec"]
    assert (tmp_path / "calls").read_text().splitlines() == [*first, *nightly, *nightly, str(seconds)]
