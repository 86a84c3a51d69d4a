"""The launcher's examples, built and run as a reader would."""

import pytest

from compiler import TOOLKIT, output_of
from targets import BUILD, ROOT
from toolkit import unsanitized
from user_kernels import needs_cxx

EXAMPLES = ROOT / "examples"
NVCC = TOOLKIT / "bin" / "nvcc"


@needs_cxx
def test_launch(cuda):
    printed = output_of(BUILD / "launch", EXAMPLES / "saxpy.cu", env=cuda.environment)
    assert printed.startswith("EACH=")
    assert printed.endswith(f"y[999] = {3 * 999}\n")


@pytest.fixture(scope="module")
def mixed_apis(tmp_path_factory):
    if not (NVCC.exists() and (TOOLKIT / "include" / "cublas_v2.h").exists()):
        pytest.skip(f"no toolkit with cuBLAS in {TOOLKIT}")
    program, libraries = tmp_path_factory.mktemp("mixed") / "mixed_apis", TOOLKIT / "lib64"
    flags = [f"-I{ROOT / 'include'}", f"-L{BUILD}", f"-L{libraries}", f"-L{libraries / 'stubs'}"]
    flags += ["-lwarpknit", "-lcublas", "-lcuda", f"-Xlinker=-rpath={BUILD}:{libraries}"]
    output_of(NVCC, "-Werror=all-warnings", EXAMPLES / "mixed_apis.cu", *flags, "-o", program)
    return program


@unsanitized
def test_the_example_that_mixes_the_apis_builds(mixed_apis):
    used = output_of("nm", "--dynamic", "--undefined-only", mixed_apis)
    assert all(name in used for name in ["wk_launch", "wk_gemm_run", "cublasSgemm", "cuCtxCreate"])


@pytest.mark.parametrize("way", ["primary", "own-context", "per-thread"])
def test_the_runtime_cublas_a_cubin_and_a_plan_share_a_stream(gpu, mixed_apis, tmp_path, way):
    chip, cubin = gpu.device.info().compute_capability, tmp_path / "saxpy.cubin"
    output_of(NVCC, f"-arch=sm_{chip}", "-cubin", EXAMPLES / "saxpy.cu", "-o", cubin)
    assert output_of(mixed_apis, cubin, way, env=gpu.environment) == "4096 of 4096 elements are right\n"
