import ctypes
import os
import re
import subprocess
import sys

import pytest

from purerec import PurerecError
from purerec.runtime.extras import needs_openmp


def test_a_missing_openmp_names_the_install_command():
    with pytest.raises(PurerecError, match=r"implicit needs .*apt-get install libgomp1"), needs_openmp("implicit"):
        ctypes.CDLL("libgomp.so.999")


def test_other_import_errors_are_left_as_they_are():
    with pytest.raises(ModuleNotFoundError), needs_openmp("implicit"):
        __import__("compressed_module_that_is_not_there")


@pytest.mark.skipif(sys.platform != "linux", reason="It reads GNU OpenMP's report.")
def test_no_library_loaded_after_the_import_has_threads_that_spin():
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    command = [sys.executable, "-c", "import purerec, sklearn, implicit.cpu.als"]
    done = subprocess.run(
        command, env=environment | {"OMP_DISPLAY_ENV": "verbose"}, capture_output=True, text=True, check=True
    )
    assert set(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", done.stderr)) == {"0"}
