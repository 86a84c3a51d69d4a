"""The package as pip installs it, in clean environments outside the checkout.

Each install builds the whole library. So one test goes from a git URL through a wheel, without optimisation,
and ALL_INSTALLS=1 adds those that do exactly what a user does."""

import importlib.metadata
import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from compiler import output_of
from targets import ROOT, wheel_file
from test_driver import driver_of_version

PROGRAM = """
import numpy, warpknit
y = warpknit.conv(numpy.full((1, 2, 3), 3, "f"), numpy.full((1, 2, 3), 7, "f"))
print(y.item(), warpknit.__version__, warpknit.system_info()["nvrtc_path"])
"""
NUMPY = f"numpy=={importlib.metadata.version('numpy')}"
PRIVATE = ("PYTHON", "VIRTUAL_ENV", "WARPKNIT", "LD_LIBRARY_PATH")
CLEAN = {name: value for name, value in os.environ.items() if not name.startswith(PRIVATE)}

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]


@pytest.fixture
def checkout(tmp_path):
    """A repository of the files as they are now."""
    made = [one.name for one in ROOT.iterdir() if one.name.startswith((".", "build"))]
    folder = shutil.copytree(ROOT, tmp_path / "checkout", ignore=lambda at, _: made * (Path(at) == ROOT))
    shutil.copy(ROOT / ".gitignore", folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=test"]):
        output_of(*git, *command)
    return folder


def pip(*arguments):
    output_of(sys.executable, "-m", "pip", "--disable-pip-version-check", *arguments, env=CLEAN)


def install(folder, requirement):
    """Gives the new environment's site-packages."""
    output_of(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    pip("--python", folder / "venv/bin/python", "install", "--no-compile", requirement, NUMPY)
    return next(folder.glob("venv/lib/python3*/site-packages"))


def check_installed(folder, packages, cuda=13):
    """Gives the version. The driver's decides which NVRTC is wanted."""
    settings = CLEAN | {"WARPKNIT_DRIVER": driver_of_version(folder, 1000 * cuda)}
    shutil.rmtree(folder / "checkout")
    y, version, nvrtc = output_of(folder / "venv/bin/python", "-c", PROGRAM, cwd=folder, env=settings).split()
    assert y == "126.0"
    assert any(os.path.samefile(nvrtc, one) for one in packages.glob("nvidia/*/lib/libnvrtc.so.1?"))
    command = folder / "venv/bin/warpknit"
    assert output_of(command, "--version", env=CLEAN).split() == ["warpknit", version]
    assert output_of(command, "conv", "--device=cpu", "--ref-check", env=CLEAN).startswith("Passed.")
    assert nvrtc.rpartition("/nvidia/")[2] in output_of(command, "info", env=settings)
    return version


def test_a_wheel_from_a_git_url(checkout, tmp_path):
    quickly = "--no-build-isolation", "--config-settings=cmake.build-type=None"
    pip("wheel", *quickly, "--no-deps", "--wheel-dir", tmp_path, f"git+{checkout.as_uri()}")
    (wheel,) = tmp_path.glob("*.whl")
    packages = install(tmp_path, wheel)
    (packages / "nvidia").mkdir()  # as the extra cu13 has it, without the download
    (packages / "nvidia/cu13").symlink_to(Path(wheel_file("nvidia-cuda-nvrtc", "libnvrtc.so.13")).parents[1])
    assert wheel.name.startswith(f"warpknit-{check_installed(tmp_path, packages)}-")

    with zipfile.ZipFile(wheel) as archive:
        names = {name.removeprefix("warpknit/") for name in archive.namelist()}
    assert {"py.typed", "_core.pyi", "include/warpknit.h", "torch/functional.py"} <= names
    assert sum("libwarpknit" in name for name in names) == 1
    assert "torch" not in output_of("readelf", "--dynamic", next(packages.glob("warpknit/_core*.so")))


@pytest.mark.skipif(not os.environ.get("ALL_INSTALLS"), reason="set ALL_INSTALLS=1; each takes minutes")
@pytest.mark.parametrize(
    ("requirement", "cuda"), [("warpknit[cu13] @ git+file://localhost{}", 13), ("{}[cu12]", 12)]
)
def test_as_a_user_installs_it(checkout, tmp_path, requirement, cuda):
    check_installed(tmp_path, install(tmp_path, requirement.format(checkout)), cuda)
