"""The manual's C samples and commands run, the flags that it shows exist, and its links lead somewhere."""

import os
import re
import shlex

import numpy as np
import pytest

from commands import integers, save, warpknit
from compiler import STRICT, output_of
from manual import PAGES, samples
from public_interface import flags_by_command
from targets import ROOT

FRAME = """
#include <warpknit.h>
#include <stdio.h>
#include <stdlib.h>

static wk_device *device;
static wk_stream stream;

static void check(wk_status status)
{
    if (status != WK_OK)
        exit(printf("%s", wk_last_error()));
}

static inline void *filled(int count, float value)
{
    static float values[8192];
    void *memory;
    for (int at = 0; at < count; at++)
        values[at] = value;
    check(wk_allocate(device, 4 * count, &memory));
    check(wk_upload(device, memory, values, 4 * count, stream));
    return memory;
}

static inline double first_of(const void *memory)
{
    float value;
    check(wk_download(device, &value, memory, 4, stream));
    return value;
}
"""
OPEN = 'check(wk_device_open("cuda", &device));'
CONVOLUTION = "void *x = filled(1024, 1), *w = filled(4608, 2), *bias = filled(32, 3), *y = filled(1152, 0);"
TWO_PLANS = """
const wk_tensor chunk = wk_tensor_contiguous(WK_F32, 3, (int64_t[]){2, 1, 1});
const wk_tensor filter = wk_tensor_contiguous(WK_F32, 3, (int64_t[]){1, 1, 1});
wk_conv_desc conv = WK_CONV_DESC_INIT;
conv.x = conv.y = &chunk, conv.w = &filter;
wk_device *devices[] = {device, device};
wk_plan *plans[2];
check(wk_conv_plan(device, &conv, NULL, &plans[0]));
plans[1] = plans[0];
float x[] = {1, 2, 3, 4, 5}, y[5], w[] = {3};
enum { samples = 5, chunk_samples = 2, x_sample_bytes = 4, y_sample_bytes = 4, filter_bytes = 4 };
enum { workspace_bytes = 1024 };
"""
# What comes before a page's last sample, what comes after it, and what that prints.
SURROUNDINGS = {
    "c-api.md": (CONVOLUTION, 'printf("%g", first_of(y));', 16 * 9 * 2 + 3),
    "elementwise.md": (
        "const int64_t shape[] = {1, 8, 1, 1}; void *x_data = filled(8, 2), *y_data = filled(1, 0);",
        'unsigned y_word; check(wk_download(device, &y_word, y_data, 4, stream)); printf("%x", y_word);',
        77777777,
    ),
    "launcher.md": (
        "const int n = 300; void *x = filled(n, 3), *y = filled(n, 1);",
        'printf("%g", first_of(y));',
        7,
    ),
    "pipeline.md": (TWO_PLANS, 'printf("%g", y[4]);', 15),
}
# docs/testing.md lists these.
NEEDS_MORE_THAN_A_CPU = re.compile(r"^(launch|inspect|profile) |--devices?=cuda|--expression=|--pin=")


@pytest.mark.parametrize("page", [page.name for page in PAGES if "```c\n" in page.read_text()])
def test_the_c_samples_run(cuda, build, tmp_path, page):
    if "sanitized" in build.name:
        pytest.skip("a sanitized library needs a sanitized program")
    *functions, statements = samples(page, "c")
    before, after, expected = SURROUNDINGS[page]
    source, program = tmp_path / "main.c", tmp_path / "main"
    source.write_text(
        "\n".join([FRAME, *functions, "int main(void) {", OPEN, before, statements, after, "}"])
    )
    flags = [*STRICT, "-I", ROOT / "include", build / "libwarpknit.so", f"-Wl,-rpath,{build}"]
    output_of(os.environ.get("CC", "cc"), source, "-o", program, *flags)
    assert output_of(program, env=cuda.environment, cwd=ROOT / "examples") == str(expected)


def test_the_c_samples_start_structs_from_their_macros():
    assert [page.name for page in PAGES if re.search(r"\{\s*(\.size = )?sizeof", page.read_text())] == []


def commands_on(page):
    text = page.read_text().replace("\\\n", "")
    return re.findall(r"^ +(?:\$ )?(?:(WARPKNIT_\w+)=(\S+) )?(?:build/)?warpknit (\w+.*)", text, re.MULTILINE)


def cpu_commands_on(page):
    """The settings and the words of each, with what is in brackets, and once for each of --flag=a|b."""
    for variable, value, line in commands_on(page):
        if not NEEDS_MORE_THAN_A_CPU.search(line):
            either = re.search(r"(?<==)\w+(\|\w+)+", line)
            for each in [line.replace(either[0], one) for one in either[0].split("|")] if either else [line]:
                yield (
                    {variable: value} if variable else {},
                    shlex.split(re.sub(r"[][]", "", each), comments=True),
                )


def shrunk(words):
    """Of a repeated flag the last counts, and flags override a table's columns."""
    more = ["--device=cpu", "--iterations=1"]
    for word in words:
        flag, _, value = word.partition("=")
        if flag in ("--m", "--n", "--k", "--h", "--w", "--c", "--shape"):
            more.append(f"{flag}={','.join(str(min(int(size), 4)) for size in value.split(','))}")
        elif flag == "--benchmark":
            more += ["--h=4", "--w=4", "--c=4", "--k=4"]
        elif flag == "--shapes" and words[0] == "gemm":
            more += ["--m=4", "--n=4", "--k=4"]
        elif flag in ("tune", "--tune"):
            more.append("--tune-candidates=1")
    return [*words, *more]


def write_inputs(folder, is_quantised):
    """Every axis has length 4, so that the files agree in any role and layout."""
    tensors = {name: integers(4, 4, 4, 4) for name in ["x", "w", "dy", "a", "q", "k", "v"]}
    arrays = tensors | {name: integers(4) for name in ["b", "g", "w_scale", "w_zero_point"]}
    if is_quantised:
        types = {"x": np.uint8, "w": np.uint8, "w_zero_point": np.uint8, "b": np.int32}
        arrays |= {name: abs(arrays[name]).astype(dtype) for name, dtype in types.items()}
    save(folder, **arrays)
    (folder / "layers.csv").write_text("c,h,w,k,r,s\n4,4,4,4,3,3\n")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(cpu_commands_on(page))], ids=lambda page: page.name
)
def test_the_command_line_samples_run(tmp_path, page):
    (tmp_path / "bench").symlink_to(ROOT / "bench")
    for settings, words in cpu_commands_on(page):
        write_inputs(tmp_path, is_quantised="--input-zero-point" in " ".join(words))
        settings["WARPKNIT_TUNING_FILE"] = str(tmp_path / "tuning.txt")
        outcome = warpknit(*shrunk(words), settings=settings, cwd=tmp_path)
        assert outcome.status == 0, (words, outcome.stderr)


def test_commands_have_the_flags_that_the_samples_give_them():
    known = flags_by_command()
    lines = [line.partition(" -- ")[0] for page in PAGES for *_, line in commands_on(page)]
    assert len(lines) > len(known)
    for line in lines:
        assert set(re.findall(r"[ \[](--\w[\w-]*)", line)) <= set(known[line.split()[0]]), line


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"
