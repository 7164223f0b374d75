import importlib
import os
import pickle
import sys
import threading
from functools import partial

import pytest

from purerec.runtime import progress
from purerec.runtime.jit import ahead, cache, compile_ahead

CALLER = """
from purerec.runtime.jit import kernel
from toy.callee import scaled

@kernel
def run(x):
    return scaled(x) + 1
"""
CALLEE = """
from purerec.runtime.jit import {decorator}
from toy.constants import FACTOR

@{decorator}
def scaled(x):
    return x {operator} FACTOR
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Writes a version of a small package and imports it afresh, as a new process would. Returns its kernel."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "toy").mkdir()

    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
            del sys.modules[name]
            cache._sources.pop(name, None)
        cache._module_digest.cache_clear()
        importlib.invalidate_caches()

    def install(operator="*", factor=2, decorator="leaf"):
        callee = CALLEE.format(operator=operator, decorator=decorator)
        for name, text in {"caller": CALLER, "callee": callee, "constants": f"FACTOR = {factor}"}.items():
            (tmp_path / "toy" / f"{name}.py").write_text(text)
        forget()
        return importlib.import_module("toy.caller").run

    yield install
    forget()


def result_and_compilations(run):
    return run(10), sum(run.stats.cache_misses.values())


@pytest.mark.parametrize("decorator", ["leaf", "kernel"])
def test_a_kernel_is_compiled_again_only_when_code_that_it_runs_has_changed(install, decorator):
    assert result_and_compilations(install("*", 2, decorator)) == (21, 1)
    assert result_and_compilations(install("*", 2, decorator)) == (21, 0)
    assert result_and_compilations(install("-", 2, decorator)) == (9, 1)
    assert result_and_compilations(install("*", 3, decorator)) == (31, 1)


def test_an_upgrade_under_a_running_process_does_not_file_old_code_as_new(install, tmp_path):
    running = install("*")
    (tmp_path / "toy/callee.py").write_text(CALLEE.format(operator="-", decorator="leaf"))
    assert running(10) == 21
    assert install("-")(10) == 9


@pytest.mark.parametrize("damage", [lambda code: b"", lambda code: code[:-9], lambda code: code[::-1]])
def test_a_damaged_file_is_replaced(install, damage):
    install()(10)
    (entry,) = cache.cache_folder().glob("*.nbc")
    entry.write_bytes(damage(entry.read_bytes()))
    assert result_and_compilations(install()) == (21, 1)
    assert result_and_compilations(install()) == (21, 0)


@pytest.mark.parametrize("name", ["a file", "n" * 300])
def test_a_folder_that_cannot_be_used_only_costs_a_compilation(install, tmp_path, monkeypatch, name):
    (tmp_path / "a file").touch()  # Permissions would not stop root.
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / name))
    assert result_and_compilations(install()) == (21, 1)


def test_only_files_long_unused_are_deleted(install):
    for factor in (2, 3):
        install(factor=factor)(10)
    for entry in cache.cache_folder().iterdir():
        os.utime(entry, (0, 0))
    install(factor=3)(10)
    install(factor=4)(10)
    assert [result_and_compilations(install(factor=factor))[1] for factor in (4, 3, 2)] == [0, 0, 1]


def test_a_kernel_that_another_is_compiling_is_waited_for(install):
    first = install()
    first(10)
    (signature,), (entry,) = first.signatures, cache.cache_folder().glob("*.nbc")
    code, second, results = entry.read_bytes(), install(), []
    entry.unlink()
    waiting = threading.Thread(target=lambda: results.append(result_and_compilations(second)))
    with cache.KernelCache(second.py_func).lock(signature):
        waiting.start()
        waiting.join(0.3)
        entry.write_bytes(code)
    waiting.join()
    assert results == [(21, 0)]


def test_another_process_compiles_ahead_only_once_something_is_missing(install, tmp_path, monkeypatch):
    monkeypatch.setattr(ahead, "available_threads", lambda: 2)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    run, marker = install(), tmp_path / "started"
    with compile_ahead(partial(run, 0.5)):
        run(10)
    assert (run(0.5), run.stats.cache_hits.total(), run.stats.cache_misses.total()) == (2, 1, 1)
    with compile_ahead(marker.touch):
        install()(10)
    assert not marker.exists()


def test_a_process_that_fails_to_compile_ahead_does_no_harm(install, monkeypatch, capfd):
    monkeypatch.setattr(ahead, "available_threads", lambda: 2)
    with compile_ahead(partial(int, "no number")):
        assert install()(10) == 21
    assert capfd.readouterr() == ("", "")


def test_a_first_compilation_is_announced_where_there_are_no_bars(install, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_printed", set())
    with progress.show_progress():
        install(factor=2)(10)
        install(factor=3)(10)
    assert capsys.readouterr().err.count("Compiling for this machine") == 1


def test_a_kernel_is_pickled_by_name(install):
    run = install()
    assert pickle.loads(pickle.dumps(run)) is run
