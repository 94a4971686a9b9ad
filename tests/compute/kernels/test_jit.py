"""Compilation, in a new process so that nothing has been compiled yet."""

import subprocess
import sys

SCRIPT = """
import logging, numba
from recdb.compute.kernels.jit import kernel

logging.basicConfig(format="%(message)s")
logging.getLogger("recdb").setLevel(logging.INFO)

def add_one(x):
    return x + 1

def add_two(x):
    return x + 2

namespace = {}
exec("def identity(x): return x", namespace)  # A host application's function whose __module__ is None.
assert numba.njit(namespace["identity"])(1) == 1
logging.warning("Host compiled.")
assert kernel(add_one)(1) + kernel(add_two)(1) == 5
"""


def test_only_the_first_uncached_kernel_logs_its_compilation(tmp_path):
    (script := tmp_path / "host.py").write_text(SCRIPT)
    cold, cached = (
        subprocess.run([sys.executable, script], capture_output=True, text=True, check=True).stderr for _ in range(2)
    )
    assert [line.split()[0] for line in cold.splitlines()] == ["Host", "Compiling"]
    assert cached == "Host compiled.\n"
