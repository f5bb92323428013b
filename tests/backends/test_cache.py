"""The kernel cache is outside the package, and handles edits and corruption."""

import os
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from numba import config
from numba.core.caching import IndexDataCacheFile
from packaging.requirements import Requirement
from packaging.version import Version

import skdeep
from skdeep._backends.cpu.jit.compiler import jit_kernel

PROGRAM = """
import numpy as np
from skdeep._backends.cpu.kernels import elementwise
from skdeep._backends.cpu.thread_pool import pool
field = np.zeros(1)
elementwise.apply_logistic(pool.SERIAL_QUEUE, field)
print(field[0], elementwise.apply_logistic.stats.cache_hits.total())
"""


def test_cache_is_reused_repaired_and_invalidated(tmp_path):
    package, home = tmp_path / "site" / "skdeep", tmp_path / "home"
    source = Path(skdeep.__file__).parent
    shutil.copytree(source, package, ignore=shutil.ignore_patterns("__pycache__"))
    installed_paths = set(package.rglob("*"))
    environment = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")}
    environment |= dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(home))

    def run_program():
        command = [sys.executable, "-B", "-c", PROGRAM]
        output = subprocess.check_output(command, cwd=package.parent, env=environment)
        return tuple(map(float, output.split()))

    assert [run_program(), run_program()] == [(0.5, 0), (0.5, 1)]
    # pip removes only its own files, and a leftover directory is importable.
    assert set(package.rglob("*")) == installed_paths

    for pattern in ("*.nbi", "*.nbc"):
        for path in home.rglob(pattern):
            path.write_bytes(b"")
        assert run_program() == (0.5, 0)
    assert run_program() == (0.5, 1)

    # Editing a subroutine in another file, so that it runs no task, invalidates it.
    pool = package / "_backends" / "cpu" / "thread_pool" / "pool.py"
    pool.write_text(pool.read_text().replace("range(task_count)", "range(0)"))
    assert run_program() == (0, 0)


def get_first_entry(values):
    return values[0]


def test_failed_write_after_lost_index_causes_recompilation(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path))
    jit_kernel(get_first_entry)(np.ones(1, np.float32))
    (index_path,) = tmp_path.rglob("*.nbi")
    index_path.write_bytes(b"")
    # The new index names the file that still holds the float32 code.
    with patch.object(IndexDataCacheFile, "_save_data", side_effect=OSError):
        jit_kernel(get_first_entry)(np.ones(1))
    for expected_hit_count in (0, 1):
        kernel = jit_kernel(get_first_entry)
        assert kernel(np.full(1, 0.1)) == 0.1
        assert kernel.stats.cache_hits.total() == expected_hit_count


@pytest.mark.parametrize("name", ["numba", "llvmlite"])
def test_dependency_is_limited_to_the_tested_release(name):
    """The kernels use private API, which any minor release may change."""
    pyproject = Path(__file__).parents[2] / "pyproject.toml"
    dependencies = tomllib.loads(pyproject.read_text())["project"]["dependencies"]
    specifiers = {each.name: each.specifier for each in map(Requirement, dependencies)}
    installed = Version(version(name))
    assert installed in specifiers[name]
    assert f"{installed.major}.{installed.minor + 1}" not in specifiers[name]
