"""Bundles: what one process exports, another runs without NVRTC."""

import contextlib
import os
import random
import re

import pytest

import attention_cases
import row_cases
from attention_cases import Attention
from cases import CHANNELS_FIRST, Case
from commands import integers, save, succeeded, warpknit
from map_cases import Map
from product_cases import GemmCase, GradientCase
from reduction_cases import Histogram, Pool, Reduce
from row_cases import Rows
from support.python.binding import Effort, Status
from targets import load_library
from trials import conform, planned, refused

NO_NVRTC = {"WARPKNIT_NVRTC": "/absent/libnvrtc.so"}
LAYER = Case(n=1, c=32, k=32, image=(4, 4), filter=1)
CHECKSUM_DIGITS = 16
TUNED = {}  # each target's choice and bundle, since tuning is slow on the simulator


@pytest.fixture(autouse=True)
def records(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPKNIT_TUNING_FILE", str(tmp_path / "tuning.txt"))
    return tmp_path / "tuning.txt"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.bundle"


@pytest.fixture
def deploy(records, tmp_path):
    """Opens a device as another machine would: with no tuning file, no NVRTC, and only these bundles."""
    with contextlib.ExitStack() as devices:

        def open_device(target, *bundles, has_nvrtc=False):
            records.unlink(missing_ok=True)
            library = load_library(target.settings | ({} if has_nvrtc else NO_NVRTC), tmp_path)
            device = devices.enter_context(library.open(target.device_name))
            for bundle in bundles:
                device.load_bundle(bundle)
            return device

        yield open_device


def export(target, path, case=LAYER, **options):
    """A bundle of one plan. Gives its choice."""
    with target.open() as device, device.plan(case.descriptor(), **options) as plan:
        device.export_bundle(path)
        return plan.choice


def export_tuned(target, path):
    if target.name not in TUNED:
        TUNED[target.name] = export(target, path, effort=Effort.TUNE, tune_candidates=2), path.read_bytes()
    choice, bundle = TUNED[target.name]
    path.write_bytes(bundle)
    return choice


def kernel_names(bundle):
    return re.findall(rb"\0([a-z_]+)\0\d+\0\0[A-Z]", bundle)


def sealed(body):
    """With the checksum that every release must compute for format 1."""

    def mix(state, word):
        state = (state ^ word) * 0x9E3779B97F4A7C15 % 2**64
        return state ^ state >> 32

    state = mix(0, len(body))
    for start in range(0, len(body) + 1, 8):
        state = mix(state, int.from_bytes(body[start : start + 8], "little"))
    return body + b"%016x" % mix(state, 0)


def with_field(bundle, index, value):
    """The fields after the title are the release, the compute capability and the processors."""
    title, rest = bundle[:-CHECKSUM_DIGITS].split(b"\n", 1)
    fields = rest.split(b"\0")
    fields[index] = value
    return sealed(title + b"\n" + b"\0".join(fields))


# ---- The library ----


def run_every_operation(device, n):
    conform(device, LAYER.but(n=n, packed=True, activation="relu", expression="fmaxf(v, 0.0f)"))
    conform(device, LAYER.but(n=n, transposed=True, filter=2, stride=2))
    for gradient in ("data", "weight", "bias"):
        conform(device, GradientCase.of_layer(LAYER.but(n=n), gradient))
    conform(device, GemmCase(m=20 * n))
    Map((n, 64), "f16", "f16", "f16", op="add").check(device)
    for case in (Reduce((n, 64), (1,)), Pool((n, 8, 6, 6), 2, 2), Histogram((n, 64), 9)):
        case.check(device)
    for kind in ("softmax", "softmax_gradient", "layer", "layer_gradient"):
        row_cases.check(device, Rows(kind, (n, 64)))
    for backward in (False, True):
        attention_cases.check(device, Attention(batch=n, heads=1, queries=9, keys=9, backward=backward))


@pytest.mark.conformance
def test_every_operation_runs_from_a_bundle_and_at_another_batch_size(cuda, deploy, path):
    with cuda.open() as device:
        run_every_operation(device, 2)
        device.export_bundle(path)
    run_every_operation(deploy(cuda, path), 3)


def test_a_bundle_has_the_tuners_winner_and_its_record_but_not_the_losers(cuda, deploy, path):
    choice = export_tuned(cuda, path)
    assert len(kernel_names(path.read_bytes())) == 1
    for bundle in (path, path.read_bytes()):
        device = deploy(cuda, bundle)
        for effort in Effort:
            plan = planned(device, LAYER, effort=effort)
            assert (plan.choice, plan.origin) == (choice, "record")
        assert planned(device, LAYER.but(image=(5, 9)), effort=Effort.TUNE).origin == "bundle"


@pytest.mark.conformance
def test_what_no_bundle_has_needs_nvrtc(cuda, deploy, path):
    export(cuda, path)
    device = deploy(cuda, path)
    for case in (LAYER.but(dtype="bf16"), GradientCase.of_layer(LAYER.but(dtype="bf16", stride=2), "data")):
        with refused(Status.ERR_MISSING, "no bundled kernel serves .*bf16.* needs NVRTC.*pip install"):
            device.plan(case.descriptor())
    with refused(Status.ERR_MISSING, "needs NVRTC"):
        device.plan(LAYER.descriptor(), pin="family=conv_simt")
    conform(device, LAYER)
    conform(deploy(cuda, path, has_nvrtc=True), LAYER.but(dtype="bf16"))


@pytest.mark.conformance
def test_bundles_add_up_and_can_be_merged_without_nvrtc(cuda, deploy, path, tmp_path):
    export_tuned(cuda, path)
    export(cuda, tmp_path / "other", LAYER.but(dtype="bf16"))
    deploy(cuda, path, tmp_path / "other", path).export_bundle(path)
    assert len(kernel_names(path.read_bytes())) == 2
    device = deploy(cuda, path)
    assert [planned(device, LAYER.but(dtype=dtype)).origin for dtype in ("f16", "bf16")] == [
        "record",
        "bundle",
    ]


def test_a_bundle_of_another_release_gives_its_records(cuda, deploy, path):
    """It is written out here, since no release may change this much of the format."""
    choice, info = export_tuned(cuda, path), cuda.device.info()
    problem = "conv x=f16:1x32x1x4x4 w=f16:32x32x1x1x1 y=f16:1x32x1x4x4"
    fields = [
        "0.0.1",
        info.compute_capability,
        info.processors,
        problem,
        choice,
        "",
        "kernels, laid out anyhow",
    ]
    old = sealed(b"warpknit bundle, format 1\n" + "\0".join(map(str, fields)).encode())
    plan = planned(deploy(cuda, old, has_nvrtc=True), LAYER)
    assert (plan.choice, plan.origin) == (choice, "record")
    assert "its kernels are of warpknit 0.0.1" in plan.explanation
    with refused(Status.ERR_MISSING, r"of warpknit 0\.0\.1.*needs NVRTC"):
        deploy(cuda, old).plan(LAYER.descriptor())


def test_a_bundle_of_another_gpu(cuda, deploy, path):
    export_tuned(cuda, path)
    other_size, other_chip = (with_field(path.read_bytes(), index, b"70") for index in (2, 1))
    assert planned(deploy(cuda, other_size), LAYER).origin == "bundle"
    assert planned(deploy(cuda, other_chip, has_nvrtc=True), LAYER).origin == "model"
    with refused(Status.ERR_MISSING, "its kernels are for sm_70.*needs NVRTC"):
        deploy(cuda, other_chip).plan(LAYER.descriptor())


def test_the_cpu_takes_its_own_records_and_passes_over_a_gpus_bundle(cpu, sim, deploy, path, tmp_path):
    choice = export_tuned(cpu, path)
    export(sim, tmp_path / "gpu")
    plan = planned(deploy(cpu, path, tmp_path / "gpu"), LAYER)
    assert (plan.choice, plan.origin) == (choice, "record")
    with refused(Status.ERR_MISSING, "it is for the CPU.*needs NVRTC"):
        deploy(sim, path).plan(LAYER.descriptor())


def test_a_truncated_or_altered_bundle_is_refused_and_changes_nothing(cuda, deploy, path):
    export(cuda, path)
    whole, device = path.read_bytes(), deploy(cuda)
    places = [*range(100), *range(100, len(whole), len(whole) // 50), *range(len(whole) - 20, len(whole))]
    for place in places:
        altered = whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :]
        for damaged in (whole[:place], altered):
            with refused(Status.ERR_INVALID, "no bundle|truncated or altered|of format"):
                device.load_bundle(damaged)
    for place in places[30:-20]:
        with refused(Status.ERR_INVALID, "malformed"):
            device.load_bundle(sealed(whole[:place]))
    with refused(Status.ERR_INVALID, "truncated or altered"):
        device.load_bundle(whole + b"\n")
    with refused(Status.ERR_INVALID, "of format 2, and this release reads format 1"):
        device.load_bundle(whole.replace(b"format 1", b"format 2"))
    with refused(Status.ERR_MISSING, "MISSING: WARPKNIT_NVRTC="):
        device.plan(LAYER.descriptor())
    device.load_bundle(whole)
    conform(device, LAYER)


def test_paths_that_cannot_hold_a_bundle(cpu, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for call in (cpu.device.load_bundle, cpu.device.export_bundle):
        for obstacle in (tmp_path, tmp_path / "pipe"):
            with refused(Status.ERR_INVALID, "not a regular file"):
                call(obstacle)
    with refused(Status.ERR_INVALID, "absent cannot be read: No such file"):
        cpu.device.load_bundle(tmp_path / "absent")
    with refused(Status.ERR_DEVICE, "cannot be written: No such file"):
        cpu.device.export_bundle(tmp_path / "absent" / "bundle")


# ---- The program ----


def run(target, *arguments, **settings):
    options = [f"--device={target.device_name}", "--iterations=1"]
    return warpknit(*arguments, *options, settings=target.settings | settings)


@pytest.mark.conformance
def test_tune_exports_a_table_that_runs_at_other_sizes(cuda, path, records, tmp_path):
    table = tmp_path / "layers.csv"
    table.write_text("c,h,w,k,r,s\n32,4,4,32,1,1\n")
    flags = [f"--shapes={table}", "--dtype=f16", "--json"]
    (tuned,) = succeeded(run(cuda, "tune", *flags, "--tune-candidates=1", f"--export={path}")).results
    assert tuned["origin"] == "tuner"
    records.unlink()

    def deployed(*sizes):
        outcome = run(cuda, "conv", *flags, "--ref-check", *sizes, **NO_NVRTC, WARPKNIT_BUNDLE=str(path))
        (result,) = succeeded(outcome).results
        assert result["check"] == "passed"
        return result

    assert [deployed()[field] for field in ("origin", "choice")] == ["record", tuned["choice"]]
    assert deployed("--n=3", "--h=13", "--w=7")["origin"] == "bundle"


def test_tune_knows_a_table_of_products(cpu, tmp_path):
    (tmp_path / "products.csv").write_text("M,N,K\n4,8,16\n")
    for flags in ([f"--shapes={tmp_path}/products.csv"], ["--m", "5", "--n=8", "--k=16"]):
        (result,) = succeeded(run(cpu, "tune", *flags, "--tune-candidates=1", "--json")).results
        assert (result["problem"].split()[0], result["origin"]) == ("gemm", "tuner")
    (tmp_path / "products.csv").write_text("M,N,K\n4,eight,16\n")
    run(cpu, "tune", f"--shapes={tmp_path}/products.csv").assert_refused("line 2", "eight")


SMALL = Case(c=32, k=32, pad=1)
CONV = "conv --dtype=f16 --n=2 --h=6 --w=6"
EXPORTS = {
    f"{CONV} --layout=nchw --stride=2 --bias-dtype=f16 --beta=1 --activation=relu": SMALL.but(
        stride=2, bias="f16", beta=1.0, activation="relu", **CHANNELS_FIRST
    ),
    f"{CONV} --groups=32": SMALL.but(groups=32),
    f"{CONV} --dtype=s4 --pack-filter": SMALL.but(dtype="s4", packed=True),
    f"{CONV} --pass=data-gradient --stride=2": GradientCase.of_layer(SMALL.but(stride=2), "data"),
    f"{CONV} --pass=weight-gradient": GradientCase.of_layer(SMALL, "weight"),
    "gemm --m=40 --n=64 --k=64 --trans-a": GemmCase(x_layout="first", w_layout="first"),
}


@pytest.mark.conformance
@pytest.mark.parametrize("command", EXPORTS)
def test_an_exported_layer_serves_any_size(cuda, deploy, path, command):
    succeeded(run(cuda, *command.split(), f"--export={path}"))
    device, case, chance = deploy(cuda, path), EXPORTS[command], random.Random(command)

    def resized(n, height, width):
        return (
            case.but(m=n * height * width)
            if isinstance(case, GemmCase)
            else case.but(n=n, image=(height, width))
        )

    for _ in range(50):
        lengths = (chance.randint(1, chance.choice([3, 40, 700])) for _ in range(2))
        device.plan(resized(chance.choice([1, 2, 17, 64]), *lengths).descriptor()).close()
    for size in [(1, 1, 1), (3, 5, 11)]:
        conform(device, resized(*size))


@pytest.mark.conformance
def test_any_command_adds_to_the_bundle_that_it_loaded(cuda, path):
    export(cuda, path)
    softmax = ["softmax", "--shape=2,64", "--ref-check"]
    lacking = run(cuda, *softmax, **NO_NVRTC, WARPKNIT_BUNDLE=str(path))
    assert (lacking.status, "needs NVRTC" in lacking.stderr) == (3, True)
    succeeded(run(cuda, *softmax, f"--export={path}", WARPKNIT_BUNDLE=str(path)))
    succeeded(run(cuda, *softmax, **NO_NVRTC, WARPKNIT_BUNDLE=str(path)))
    assert len(kernel_names(path.read_bytes())) == 2


def test_the_program_refuses_what_it_cannot_export_or_load(cpu, path, tmp_path):
    path.write_text("an older one")
    export_it, files = f"--export={path}", save(tmp_path, input=integers(1, 4, 8), filter=integers(8, 1, 8))
    run(cpu, "tune", export_it, *files).assert_refused("--export", "not from files")
    warpknit("tune", export_it, "--devices=cpu,cpu").assert_refused("--export", "--devices")
    run(cpu, "tune", f"--export={tmp_path}/absent/bundle").assert_refused("--export", "absent")
    run(cpu, "conv", WARPKNIT_BUNDLE=str(path)).assert_refused("WARPKNIT_BUNDLE", str(path), "no bundle")
    failed = run(cpu, "tune", export_it, "--groups=5")
    assert (failed.status, path.read_text()) == (2, "an older one")
    assert f"{path} was not written" in failed.stderr
