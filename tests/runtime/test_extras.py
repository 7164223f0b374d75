import ctypes
import sys

import pytest

from purerec import PurerecError
from purerec.runtime.extras import needs_openmp


@pytest.mark.parametrize(
    ("platform", "command"), [("linux", "apt-get install libgomp1"), ("darwin", "brew install libomp")]
)
def test_a_missing_openmp_names_the_install_command(monkeypatch, platform, command):
    monkeypatch.setattr(sys, "platform", platform)
    with pytest.raises(PurerecError, match=f"LightGBM needs .*{command}"), needs_openmp("LightGBM"):
        ctypes.CDLL("libgomp.so.999")


def test_other_import_errors_are_left_as_they_are():
    with pytest.raises(ModuleNotFoundError), needs_openmp("LightGBM"):
        __import__("compressed_module_that_is_not_there")
