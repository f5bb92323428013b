"""The kernels work on other processors, under numba's debug modes, and uncached."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numba.core.codegen import get_host_cpu_features

import skdeep

PACKAGE = Path(skdeep.__file__).parent
SCRIPT = Path(__file__).with_name("check_kernels.py")
AVX2 = "+avx,+avx2,+fma"
AVX512 = f"{AVX2},+avx512f,+avx512bw,+avx512dq,+avx512vl"
TARGETS = {
    "AVX2": AVX2,
    "AVX2 with VNNI": f"{AVX2},+avxvnni",
    "AVX-512": AVX512,
    "AVX-512 with VNNI": f"{AVX512},+avx512vnni",
}


def run_check(package, *options, **variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")}
    process = subprocess.run(
        [sys.executable, "-W", "error::RuntimeWarning", SCRIPT, *options],
        env=inherited | {"PYTHONPATH": str(package.parent)} | variables,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stderr
    assert Path(process.stdout.strip()).parent == package


@pytest.mark.parametrize("target", TARGETS)
def test_instruction_sets(target, tmp_path):
    if not {*TARGETS[target].split(",")} <= {*get_host_cpu_features().split(",")}:
        pytest.skip(f"needs {target}")
    run_check(
        PACKAGE,
        NUMBA_CACHE_DIR=str(tmp_path),
        NUMBA_CPU_NAME="haswell",
        NUMBA_CPU_FEATURES=TARGETS[target],
    )


def test_emulated_avx512(tmp_path):
    run_check(PACKAGE, "--emulate-avx512", NUMBA_CACHE_DIR=str(tmp_path))


@pytest.mark.parametrize(
    "variables",
    [
        pytest.param({"NUMBA_BOUNDSCHECK": "1"}, id="bounds checked"),
        pytest.param({"NUMBA_DISABLE_JIT": "1"}, id="interpreted"),
    ],
)
def test_numba_settings(variables, tmp_path):
    run_check(PACKAGE, NUMBA_CACHE_DIR=str(tmp_path), **variables)


def test_generic_processor_without_cache_directory(tmp_path):
    """Both conditions need a full compilation, so one test covers them."""
    package = tmp_path / "skdeep"
    shutil.copytree(PACKAGE, package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file at the directory's path blocks even root, unlike permissions.
    home = tmp_path / "home"
    for path in [home, *(p.parent / "__pycache__" for p in package.rglob("*.py"))]:
        path.touch()
    names = ["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"]
    run_check(package, NUMBA_CPU_NAME="generic", **dict.fromkeys(names, str(home)))
    assert not list(tmp_path.rglob("*.nbi"))
