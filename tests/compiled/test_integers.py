"""The integer instructions give the same sums on any processor."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def run(*arguments, **variables):
    command = [sys.executable, Path(__file__).with_name("integer_sums.py"), *arguments]
    return subprocess.run(command, env=os.environ | variables, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.parametrize("variables", [{}, {"NUMBA_CPU_NAME": "generic"}], ids=["this processor", "no extensions"])
def test_sums_are_numpys(variables):
    assert run(**variables) == ""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it compiles for x86")
def test_avx_512_is_used_where_there_is_some():
    assembly = run("assembly", NUMBA_CPU_NAME="skylake-avx512", NUMBA_CPU_FEATURES="+avx2,+avx512f,+avx512bw")
    assert {"vpsadbw", "vpmaddwd", "vpmaddubsw"} <= set(re.findall(r"(\w+)\t.*zmm", assembly))


@pytest.mark.skipif(platform.machine() not in ("aarch64", "arm64"), reason="it compiles for ARM")
@pytest.mark.parametrize(("processor", "has_dot"), [("apple-m1", True), ("neoverse-n1", True), ("cortex-a72", False)])
def test_arms_dot_products_are_used_where_there_are_some(processor, has_dot):
    assembly = run("assembly", NUMBA_CPU_NAME=processor, NUMBA_CPU_FEATURES="")
    assert set(re.findall(r"\b[su]dot\b", assembly)) == ({"sdot", "udot"} if has_dot else set())
    assert {"uabd", "smlal"} <= set(re.findall(r"\t(\w+)", assembly))
