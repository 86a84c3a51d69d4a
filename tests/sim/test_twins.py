"""Every function of kernels/arch/ has a twin, which agrees with numpy and with the real instruction."""

import re
import subprocess
import sys

import numpy as np
import pytest
from runner import HERE, KERNELS, Compiler
from twin_cases import FILES, cases_of, load_modules, run_cases, source_of

each_file = pytest.mark.parametrize("name", FILES)
# These run none of the library, so the sanitized run would only repeat them.
pytestmark = pytest.mark.conformance


def code_of(path):
    return re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.S)


def functions_in(path):
    """Those named software_ stand in for an instruction on older targets, and are tested through it."""
    names = re.findall(r"^(?:INLINE |ENGINE |#define )[\w *]*?\b([a-z]\w*)\(", code_of(path), re.M)
    return {name for name in names if not name.startswith("software_")}


def differences(name, outputs, wanted):
    """A line for each case whose output has other bits than `wanted`. Any NaN stands for any other."""
    lines = []
    for case in cases_of(name):
        got, want = (side[case.name].view(case.expected.dtype) for side in (outputs, wanted))
        bits = f"u{got.itemsize}"
        apart = np.maximum(got.view(bits), want.view(bits)) - np.minimum(got.view(bits), want.view(bits))
        wrong = np.flatnonzero((apart > case.ulps) & ~(np.isnan(got) & np.isnan(want)))
        if len(wrong):
            at = wrong[0]
            lines.append(
                f"{case.name}: {len(wrong)} of {len(got)} differ; [{at}] is {got[at]}, not {want[at]}"
            )
    return "\n".join(lines)


@pytest.mark.parametrize("header", sorted((KERNELS / "arch").iterdir()), ids=lambda path: path.name)
def test_every_function_has_a_twin_and_a_test(header):
    functions = functions_in(header)
    assert functions
    assert functions - functions_in(HERE / "arch" / header.name) == set(), "these have no twin"
    tested = "".join(code_of(HERE / "kernels" / f"{name}.cu") for name in FILES)
    assert functions - set(re.findall(r"(\w+)\(", tested)) == set(), "no test kernel calls these"


@each_file
def test_every_test_kernel_is_launched(name):
    kernels = set(re.findall(r"^[A-Z]+\((\w+),", source_of(name), re.M))
    assert kernels == {case.launch.kernel for case in cases_of(name)}


@pytest.mark.sim
@each_file
def test_twins_agree_with_numpy(name, driver, sim_compiler):
    modules = load_modules(driver, sim_compiler, name)
    expected = {case.name: case.expected for case in cases_of(name)}
    assert len(expected) == len(cases_of(name)), "two cases have one name"
    for seed in range(3):
        driver.c.wk_sim_set_seed(seed)
        assert differences(name, run_cases(driver, modules, name), expected) == ""


@pytest.mark.sim
@each_file
def test_kernels_build_for_the_gpu(name, driver, real_nvrtc_path):
    modules = load_modules(driver, Compiler(real_nvrtc_path), name)
    for case in (case for case in cases_of(name) if not case.target):
        registers = driver.registers(modules[case.defines], case.launch.kernel)
        # With fewer, the warpgroups that grow would wait for ever.
        assert registers == 168 if case.launch.kernel == "trade_registers" else registers > 0


@pytest.mark.sim
@pytest.mark.parametrize("target", ["sm_75", "sm_80", "sm_89", "sm_100", "sm_110", "sm_120"])
def test_numbers_build_for_every_target(target, driver, real_nvrtc_path):
    (module,) = load_modules(driver, Compiler(real_nvrtc_path), "numbers", target).values()
    assert all(driver.registers(module, case.launch.kernel) > 0 for case in cases_of("numbers"))


@pytest.mark.sim
def test_each_mma_assembles_for_its_first_target_and_for_hopper(real_nvrtc_path):
    """PTX alone would show a wrong form only on a GPU."""
    compiler = Compiler(real_nvrtc_path)
    for defines, ptx_target in {case.defines: case.target for case in cases_of("mma")}.items():
        for target in (ptx_target.replace("compute", "sm"), "sm_90a"):
            assert b"wk_multiply" in compiler.compile(source_of("mma"), defines, target)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "target"), [*((name, "sm_90a") for name in FILES), ("numbers", "compute_75")]
)
def test_twins_agree_with_the_gpu(name, target, driver, sim_compiler, real_nvrtc_path, tmp_path):
    # In a process of its own, so that a hang can be ended and a fault spoils no other test's context.
    saved = tmp_path / "outputs.npz"
    command = [sys.executable, "-m", "twin_cases", "libcuda.so.1", real_nvrtc_path, name, saved, target]
    subprocess.run(command, cwd=HERE, timeout=60, check=True)
    twins = run_cases(driver, load_modules(driver, sim_compiler, name), name)
    assert differences(name, np.load(saved), twins) == ""
