"""The manual's C samples run, the flags that it shows exist, and its links lead somewhere."""

import os
import re

import pytest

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


def test_commands_have_the_flags_that_the_samples_give_them():
    known = flags_by_command()
    text = "".join(page.read_text() for page in PAGES).replace("\\\n", "")
    lines = re.findall(r"^ +(?:build/)?warpknit (\w+)(.*?)(?: -- .*)?$", text, re.MULTILINE)
    assert len(lines) > len(known)
    for command, rest in lines:
        assert set(re.findall(r"[ \[](--\w[\w-]*)", rest)) <= set(known[command]), rest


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
