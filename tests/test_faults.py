"""Runs the program in faults/, which says what went wrong. docs/testing.md lists its tests."""

import os
import subprocess

import pytest

from targets import BUILD, simulator
from user_kernels import needs_cxx

IS_SANITIZED = BUILD.name == "sanitized"
sanitized_only = pytest.mark.skipif(not IS_SANITIZED, reason="the sanitizers are its judges")
plain_only = pytest.mark.skipif(IS_SANITIZED, reason="ASan would add only time, and does not survive forks")
ON_SIM = pytest.param("cuda", marks=[pytest.mark.sim, needs_cxx])


@pytest.mark.parametrize("device", ["cpu", ON_SIM])
@pytest.mark.parametrize(
    "test",
    [
        pytest.param("failures", marks=sanitized_only),
        pytest.param("huge-sizes", marks=sanitized_only),
        pytest.param("forks", marks=plain_only),
        pytest.param("many-shapes", marks=plain_only),
    ],
)
def test_the_library_withstands(test, device, tmp_path):
    run(test, device, tmp_path)


def test_every_operation_refuses_overlaps_and_takes_interleaved_views(tmp_path):
    run("overlaps", "cpu", tmp_path)


def run(test, device, folder):
    settings = simulator() | {
        "WARPKNIT_TUNING_FILE": str(folder / "tuning.txt"),
        "WARPKNIT_SIM_PROCESSORS": "132" if test == "huge-sizes" else "1",
    }
    done = subprocess.run(
        [BUILD / "warpknit_faults", test, device],
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=170,
        check=False,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
