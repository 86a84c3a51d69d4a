"""warpknit inspect, on what NVIDIA's compilers make and on what they might."""

import csv
import re
import resource

import pytest

from cases import Case
from commands import succeeded, warpknit
from compiler import output_of
from targets import ROOT, load_library, private_copy, real_nvrtc, simulator
from toolkit import NVCC, build_example, needs_nvcc, pinned_tools, script, unsanitized
from trials import try_plan

CHIPS = [75, 80, 86, 87, 89, 90, 100, 120]


def inspect(*arguments, settings=None, **options):
    return warpknit("inspect", *arguments, settings=pinned_tools() | (settings or {}), **options)


def rows_of(*arguments, **options):
    results = succeeded(inspect("--json", *arguments, **options)).results
    return {(row["name"], row["arch"]): row for row in results}


def names(row):
    return [instruction["name"] for instruction in row["instructions"]]


# ---- Real code -----------------------------------------------------------------------------------------


@needs_nvcc
@unsanitized
def test_f32_half2_and_wmma_on_every_chip():
    archs = ",".join(f"sm_{chip}" for chip in CHIPS)
    outcome = succeeded(
        inspect(ROOT / "examples/tensor_cores.cu", "--compiler=nvrtc", "--arch", archs, "--json")
    )
    rows = {(row["name"], row["arch"]): row for row in outcome.results}
    assert len(outcome.results) == 3 * len(CHIPS)
    for chip in CHIPS:
        f32, half2, wmma = (rows[f"product_{kind}", f"sm_{chip}"] for kind in ["f32", "half2", "wmma"])
        for plain in f32, half2:
            assert (plain["tensor_cores"], plain["instructions"]) == (False, [])
            assert (plain["hfma2_mma"] > 0) == (chip in (80, 87, 90))
        assert (wmma["tensor_cores"], wmma["types"]) == (True, "f16")
        assert names(wmma) == ["HMMA.1688.F32" if chip == 75 else "HMMA.16816.F32"]
        assert f32["shared_bytes"] == 2 * 16 * 17 * 4
        assert all(8 <= row["registers"] <= 64 and row["spill_bytes"] == 0 for row in (f32, half2, wmma))
    assert re.search("HFMA2.MMA, in 6 .* tensor counter is not zero", outcome.stderr)


@pytest.mark.sim
@pytest.mark.conformance
@pytest.mark.parametrize(
    ("family", "opcode"), [("conv_simt", None), ("conv_mma", "HMMA"), ("conv_wgmma", "HGMMA")]
)
def test_our_own_tiers(tmp_path, family, opcode):
    settings = real_nvrtc() | {
        "WARPKNIT_DRIVER": private_copy(simulator()["WARPKNIT_DRIVER"], tmp_path),
        "WARPKNIT_SIM_ARCH": "90",
        "WARPKNIT_SIM_DUMP": str(tmp_path / "cubins"),
    }
    with load_library(settings, tmp_path).open("cuda") as device:
        case = Case("bf16", n=1, image=(16, 16), c=64, k=64, filter=1)
        try_plan(device, case, pin=f"family={family} split_k=1").close()
    (cubin,) = (tmp_path / "cubins").glob("*.cubin")
    (row,) = rows_of(cubin, "--arch=sm_90", f"--expect={'all' if opcode else 'none'}").values()
    assert (row["name"], row["types"]) == (f"wk_{family}", "bf16" if opcode else "")
    assert {name.split(".")[0] for name in names(row)} == {opcode} - {None}


def ptx_kernel(name, instruction):
    """The operands are loaded and the results stored, so that the assembler must keep the instruction."""
    registers = sorted(set(re.findall(r"\b[rd]\d+\b", instruction)))

    def each(pattern):
        return "".join(pattern.format(r, 64 if r[0] == "d" else 32, 8 * i) for i, r in enumerate(registers))

    return f"""
.visible .entry {name}(.param .u64 data) {{
  .reg .b32 r<16>; .reg .b64 d<4>, at; .reg .pred p;
  ld.param.u64 at, [data]; {each("ld.global.b{1} {0}, [at+{2}];")}
  {instruction};
  {each("st.global.b{1} [at+{2}], {0};")} ret;
}}"""


def mma(kind, a=4, b=2):
    sums, operands = "{r0,r1,r2,r3}", [f"r{i}" for i in range(4, 4 + a + b)]
    return (
        f"mma.sync.aligned.{kind} {sums}, {{{','.join(operands[:a])}}}, {{{','.join(operands[a:])}}}, {sums}"
    )


def tcgen05(kind):
    return f"setp.ne.b32 p, r2, 0; tcgen05.mma.cta_group::1.kind::{kind} [r0], d0, d1, r1, p"


# For each kernel: its instruction, its types in PTX, and its opcode and types in machine code.
FAMILIES = {
    "80": {
        "tf32": (mma("m16n8k8.row.col.f32.tf32.tf32.f32"), "tf32", "HMMA", "tf32"),
        "bytes": (mma("m16n8k32.row.col.s32.u8.s8.s32"), "s8 u8", "IMMA", "s8 u8"),
        "nibbles": (mma("m16n8k64.row.col.s32.s4.s4.s32"), "s4", "IMMA", "s4"),
        "bits": (mma("m16n8k256.row.col.s32.b1.b1.s32.and.popc"), "b1", "BMMA", "b1"),
        "doubles": (
            "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {d0,d1}, {d2}, {d3}, {d0,d1}",
            *("f64", "DMMA", "f64"),
        ),
        "emulated": (mma("m8n8k4.row.col.f16.f16.f16.f16", a=2), "f16", None, ""),
        "wide": ("mad.wide.s32 d0, r0, r1, d0", "", None, ""),
    },
    "100a": {
        "halves": (tcgen05("f16"), "f16/bf16", "UTCHMMA", "f16/bf16/tf32"),
        "bytes": (tcgen05("i8"), "s8/u8", "UTCIMMA", "s8/u8"),
        "emulated": (mma("m16n8k32.row.col.f32.e4m3.e4m3.f32"), "e4m3", "HMMA", "f16"),
    },
    "120": {"fp8": (mma("m16n8k32.row.col.f32.e4m3.e5m2.f32"), "e4m3 e5m2", "QMMA", "e4m3 e5m2")},
}


def ptx_file(folder, text, target="80"):
    (folder / "code.ptx").write_text(f".version 8.8\n.target sm_{target}\n.address_size 64\n{text}\n")
    return folder / "code.ptx"


@needs_nvcc
@pytest.mark.parametrize("target", FAMILIES)
def test_ptx_is_judged_as_it_is_and_by_what_it_becomes(tmp_path, target):
    kernels = FAMILIES[target]
    rows = rows_of(ptx_file(tmp_path, "".join(ptx_kernel(k, v[0]) for k, v in kernels.items()), target))
    for name, (_, written, opcode, types) in kernels.items():
        ptx, machine = rows[name, f"compute_{target}"], rows[name, f"sm_{target}"]
        assert (ptx["tensor_cores"], ptx["types"], ptx["registers"]) == (bool(written), written, None)
        assert (machine["tensor_cores"], machine["types"]) == (bool(opcode), types)
        assert {name.split(".")[0] for name in names(machine)} == {opcode} - {None}


SEPARATE_SOURCE = """
__device__ __noinline__ void multiply(int *c)
{
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%2}, {%2}, {%0,%1};"
                 : "+r"(c[0]), "+r"(c[1]) : "r"(c[2]));
}
__global__ void caller(int *c) { multiply(c); }
namespace space {
template <int N> __global__ void indexed(int *c)
{
    int own[N];
    for (int i = 0; i < N; i++)
        own[c[i]] = i;
    *c = own[*c];
}
template __global__ void indexed<COUNT>(int *);
}
"""


@needs_nvcc
def test_a_library_of_separately_compiled_code(tmp_path):
    source, library = tmp_path / "separate.cu", tmp_path / "-lib rary.a"
    source.write_text(SEPARATE_SOURCE)
    output_of(NVCC, "-arch=sm_86", "-dc", "-DCOUNT=40", source, "-o", tmp_path / "separate.o")
    output_of("ar", "rc", library, tmp_path / "separate.o")

    rows = rows_of(library.name, cwd=tmp_path)
    assert rows["caller", "compute_86"]["tensor_cores"] is True
    assert rows["caller", "sm_86"]["tensor_cores"] is None
    assert (rows["multiply", "sm_86"]["kind"], rows["multiply", "sm_86"]["types"]) == ("function", "s8")
    indexed = rows["space::indexed<40>", "sm_86"]
    assert (indexed["tensor_cores"], indexed["spill_bytes"]) == (False, None)
    output_of(NVCC, "-arch=sm_86", "-dlink", "-cubin", tmp_path / "separate.o", "-o", tmp_path / "linked")
    assert rows_of(tmp_path / "linked")["space::indexed<40>", "sm_86"]["spill_bytes"] == 160

    assert list(rows_of(library, "--arch=compute_86", "--kernel=<40>")) == [
        ("space::indexed<40>", "compute_86")
    ]
    inspect(library, "--arch=sm_90").assert_refused("no kernel for sm_90", "sm_86, compute_86")


@needs_nvcc
@unsanitized
def test_an_executable(tmp_path):
    rows = rows_of(build_example("tensor_cores", 87, tmp_path))
    assert len(rows) == 6
    assert {key for key, row in rows.items() if row["tensor_cores"]} == {
        ("product_wmma", "sm_87"),
        ("product_wmma", "compute_87"),
    }


@needs_nvcc
@unsanitized
def test_a_whole_program_is_compiled_by_nvcc():
    outcome = inspect(ROOT / "examples/bottlenecks.cu", "--expect=some")
    rows = {row["Kernel"]: row for row in csv.DictReader(outcome.stdout.splitlines())}
    assert (outcome.status, len(rows)) == (1, 6)
    assert NVCC in outcome.stderr
    assert {(row["Arch"], row["TensorCores"]) for row in rows.values()} == {("sm_80", "no")}
    assert rows["smooth_oversized"]["SharedBytes"] == "49152"


def test_nvrtc_takes_options_and_shows_its_errors(tmp_path):
    (tmp_path / "name.h").write_text("#define KERNEL __global__ void NAME")
    (tmp_path / "kernel.cu").write_text('#include "name.h"\nKERNEL(int *x) { *x = VALUE; }')
    command = [tmp_path / "kernel.cu", "--compiler=nvrtc", "--arch=compute_75", "--", "-DNAME=given"]
    assert list(rows_of(*command, "-DVALUE=1")) == [("given", "compute_75")]
    outcome = inspect(*command)
    assert (outcome.status, outcome.stdout) == (2, "")
    assert '"VALUE" is undefined' in outcome.stderr


# ---- Reading PTX ---------------------------------------------------------------------------------------

CALLS = """
.extern .func (.param .b32 r) vprintf (.param .b64 a, .param .b64 b);
.extern .func elsewhere();
.func inner();
.global .u32 table[2] = {1, 2};
.file 1 "a/*b{.cu"
.func (.param .b32 r) outer() { call.uni inner, (); call.uni (r), outer, (); }
.func inner() { L: mma.sp.sync.aligned.m16n8k32.row.col.f32.bf16.bf16.f32 {a}, {b}; }
.entry deep() .pragma "nounroll"; { call (r),
    outer, (); }
.entry quiet() { // mma.sync.aligned.m8n8k4 }
  /* wgmma.mma_async.sync
     } */ wmma.load.a.sync.aligned.row.m16n16k16.f16 {a}, [b]; wgmma.fence.sync.aligned;
  add.s32 MYMMA, 1, 2; call (r), vprintf, (a, b); }
.entry external() { call elsewhere, (); }
.entry pointer() { call %rd1, (), prototype; }
"""


def test_calls_are_followed_in_ptx(tmp_path):
    rows = rows_of(ptx_file(tmp_path, CALLS), "--arch=compute_80")
    answers = {name: row["tensor_cores"] for (name, _), row in rows.items()}
    assert answers == {"deep": True, "quiet": False, "external": None, "pointer": None}


@pytest.mark.parametrize(
    ("kernel", "met"), [("deep", "some all"), ("quiet", "none"), ("pointer", ""), ("e", "some")]
)
def test_expect_sets_the_status(tmp_path, kernel, met):
    for expect in ["none", "some", "all"]:
        outcome = inspect(
            ptx_file(tmp_path, CALLS), "--arch=compute_80", "--kernel", kernel, "--expect", expect
        )
        assert outcome.status == (0 if expect in met else 1)
        assert outcome.stdout.startswith("Kernel,Arch,TensorCores,")


def test_ptx_is_still_read_without_ptxas(tmp_path):
    path, settings = ptx_file(tmp_path, CALLS), {"WARPKNIT_PTXAS": "/absent"}
    assert "only the PTX is judged" in succeeded(inspect(path, settings=settings)).stderr
    inspect(path, "--arch=sm_80", settings=settings).assert_refused("pip install nvidia-cuda-nvcc", status=3)


# ---- Reading cuobjdump's listing -----------------------------------------------------------------------


def module(name, *instructions):
    code = "".join(
        f"        /*{16 * i:04x}*/    {text} ;  /* 0x0 */\n" for i, text in enumerate(instructions)
    )
    return (
        f"Fatbin elf code:\n Function {name}:\n  REG:30 STACK:8 SHARED:0 LOCAL:4\n\tcode for sm_90a\n"
        f"\t\tFunction : {name}\n{code}symbols:\nSTT_FUNC         STB_GLOBAL STO_ENTRY      {name}\n"
    )


def replayed(folder, listing, *arguments, command='cat "$0.txt"', **options):
    (folder / "cuobjdump.txt").write_bytes(listing.encode(errors="surrogateescape"))
    tool = script(folder / "cuobjdump", command)
    return inspect(tool, *arguments, settings={"WARPKNIT_CUOBJDUMP": tool}, **options)


def test_only_instructions_that_multiply_count(tmp_path):
    idle = ["HGMMA.64x8x16.F16 RZ, gdesc[URZ], RZ, !UPT, gsb0", "@!PT HMMA.1688.F32 R0, R0, R0, R0"]
    others = ["HFMA2.MMA R0, -RZ, RZ, 0, 0", "@P0 HFMA2.MMA.BF16_V2 R0", "IMAD.WIDE R2, R3", "UTCBAR [UR4]"]
    busy = ["@!UP0 QGMMA.64x8x32.F32.E4M3.E4M3 R0"] * 2 + ["OMMA.SF.16864.F32.E2M1.E2M1.E8 R0"]
    listing = module("HMMA.16816", *idle, *others) + module("busy", *idle, *busy)
    plain, matrix = succeeded(replayed(tmp_path, listing, "--json")).results
    assert (plain["tensor_cores"], plain["hfma2_mma"], plain["spill_bytes"]) == (False, 2, 12)
    assert ([each["count"] for each in matrix["instructions"]], matrix["types"]) == ([2, 1], "e4m3 e2m1")


def test_names_stay_text(tmp_path):
    name = '=cmd|"a",\\b \x1b[2J\udcff'
    (row,) = succeeded(replayed(tmp_path, module(name, "EXIT"), "--json")).results
    assert row["name"] == row["symbol"] == name.replace("\udcff", "\ufffd")
    _, row = csv.reader(succeeded(replayed(tmp_path, module(name[:-1], "EXIT"))).stdout.splitlines())
    assert row[0] == row[-1] == '\'=cmd|"a",\\b ?[2J'


@unsanitized
def test_a_listing_larger_than_memory(tmp_path):
    listing = "".join(module(f"{i:01000}", "HMMA.1688.F32 R0") for i in range(500))
    outcome = replayed(
        tmp_path,
        listing + module("last", "EXIT"),
        "--kernel=last",
        command='for i in $(seq 40); do cat "$0.txt"; done',
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (8 << 20, 8 << 20)),
    )
    assert len(succeeded(outcome).stdout.splitlines()) == 1 + 40


def test_a_tool_that_dies_is_no_success(tmp_path):
    listing = module("whole", "EXIT") + module("cut", "NOP")
    outcome = replayed(tmp_path, listing, "--json", "--expect=none", command='cat "$0.txt"; kill -9 $$')
    assert (outcome.status, [row["name"] for row in outcome.results]) == (4, ["whole"])


# ---- Refusals ------------------------------------------------------------------------------------------


def test_bad_input(tmp_path, program):
    inspect().assert_refused("a file is needed")
    inspect(tmp_path / "absent").assert_refused("absent", "No such file")
    inspect(tmp_path).assert_refused("not a regular file")
    inspect(program, "--expect=none").assert_refused("no GPU code", "warpknit profile")
    inspect(program, "second").assert_refused("second")
    inspect(program, "--", "-DA").assert_refused("no compiler")
    for arch in ["hopper", "sm_90,", "sm_90 -o"]:
        inspect(program, "--arch", arch).assert_refused("--arch", arch)
    inspect(ptx_file(tmp_path, CALLS[:-3])).assert_refused("cut short")
    inspect(ptx_file(tmp_path, CALLS), "--arch=compute_80", "--kernel=typo").assert_refused("typo")


@pytest.mark.parametrize("tool", ["cuobjdump", "nvdisasm"])
def test_a_missing_tool_is_named_with_its_cure(program, tool):
    outcome = inspect(program, settings={f"WARPKNIT_{tool.upper()}": "/absent"})
    outcome.assert_refused(f"pip install nvidia-cuda-{tool}", status=3)


def test_nvcc_gets_no_name_that_its_shell_would_read(tmp_path):
    source = tmp_path / "$HOME.cu"
    source.touch()
    outcome = inspect(source, settings={"WARPKNIT_NVCC": script(tmp_path / "nvcc", 'touch "$0.ran"')})
    assert (outcome.status, (tmp_path / "nvcc.ran").exists()) == (2, False)
    assert "--compiler=nvrtc" in outcome.stderr
