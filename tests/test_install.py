"""`cmake --install`, as the manual's projects find it from outside the checkout after it has been moved."""

import os
import shutil

import pytest

from compiler import output_of
from manual import samples
from test_library import PROGRAM

STATIC = "add_executable(static_app main.c)\ntarget_link_libraries(static_app PRIVATE warpknit::static)\n"


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    if "sanitized" in build.name:
        pytest.skip("a sanitized library needs a sanitized program")
    folder = tmp_path_factory.mktemp("installed")
    output_of("cmake", "--install", build, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture
def project(tmp_path):
    (tmp_path / "main.c").write_text(PROGRAM)
    return tmp_path


def test_find_package(prefix, project):
    (project / "CMakeLists.txt").write_text(samples("c-api.md", "cmake")[0] + STATIC)
    output_of("cmake", "-S", project, "-B", project / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", project / "build")
    for name, is_shared in (("app", True), ("static_app", False)):
        assert output_of(project / "build" / name).startswith("42 ")
        assert (
            "[libwarpknit.so.0]" in output_of("readelf", "--dynamic", project / "build" / name)
        ) == is_shared


def test_pkg_config(prefix, project):
    if not shutil.which("pkg-config"):
        pytest.skip("no pkg-config")
    (listing,) = prefix.rglob("warpknit.pc")
    settings = os.environ | {"PKG_CONFIG_PATH": str(listing.parent)}
    output_of("sh", "-c", samples("c-api.md", "sh")[0], cwd=project, env=settings)
    assert output_of(project / "app").startswith("42 ")


def test_the_program_finds_its_library(prefix):
    assert output_of(prefix / "bin" / "warpknit", "conv", "--device=cpu", "--ref-check").startswith("Passed.")
