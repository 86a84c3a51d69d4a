"""A program written against one release keeps working in every later one."""

import ast
import re

import pytest

import public_interface
import python_interface
from compiler import compile_and_run
from public_interface import broken_promises
from targets import ROOT

# Every struct that starts with its size enters and leaves the library through these two functions. What lies
# past an older caller's struct is not its own: it must be neither taken for a field nor written.
OLDER_CALLER = """
#include "core/status.h"
#include <stdio.h>
#include <string.h>

static void pass(const char *name, size_t size, const void *defaults)
{
    const size_t whole = *(const size_t *)defaults;
    size_t given[256], known[256], before[256];
    memset(given, 0xA5, sizeof given);
    given[0] = size;
    memcpy(known, defaults, whole);
    memcpy(before, given, sizeof given);
    if (wk_read_struct(name, given, known) != WK_OK || wk_write_struct(name, given, defaults) != WK_OK)
        puts(wk_last_error());
    else if (memcmp(known + 1, before + 1, size - sizeof size) != 0 ||
             memcmp((char *)known + size, (const char *)defaults + size, whole - size) != 0)
        printf("%s of size %zu is misread\\n", name, size);
    else if (given[0] != size || memcmp(given + 1, (const size_t *)defaults + 1, size - sizeof size) != 0 ||
             memcmp((char *)given + size, (char *)before + size, sizeof given - size) != 0)
        printf("%s of size %zu is miswritten\\n", name, size);
}
"""


@pytest.fixture(scope="module")
def present():
    return public_interface.present()


def test_all_that_is_recorded_still_holds(present):
    assert broken_promises(public_interface.recorded(), present) == []


def test_all_that_is_public_is_recorded(present):
    recorded = set(public_interface.recorded())
    assert [line for line in present if line not in recorded] == [], (
        "record these: PYTHONPATH=. python tests/public_interface.py"
    )


def test_every_size_that_a_struct_has_had_is_taken(tmp_path):
    calls = "".join(
        f'pass("{name}", {size}, &({name}){name.upper()}_INIT);\n'
        for name, size in public_interface.sizes_in(public_interface.recorded())
        if name.removeprefix("wk_") in public_interface.GROWABLE
    )
    source = f"{OLDER_CALLER}int main(void) {{\n{calls}}}\n"
    assert compile_and_run(source, tmp_path, "-I", ROOT / "src", ROOT / "src/core/status.c") == ""


def test_the_manual_lists_the_variables_that_are_read(present):
    folders = ["src", "cli", "support/inspect", "python"]
    files = [
        file
        for folder in folders
        for file in (ROOT / folder).rglob("*")
        if file.suffix in (".c", ".cpp", ".py")
    ]
    read = {name for file in files for name in re.findall(r'"(WARPKNIT_\w+)"', file.read_text())}
    assert {line.split()[1] for line in present if line.startswith("variable ")} == read


@pytest.mark.parametrize(
    ("later", "broken"),
    [
        (["struct wk_map_args 24", "field wk_map_args 8 bool a", "field wk_map_args 16 bool b"], []),
        (["field wk_map_args 8 bool a", "field wk_map_args 9 bool b"], ["field wk_map_args 9 bool b"]),
        (["struct wk_map_args 16", "field wk_map_args 8 int32_t a"], ["field wk_map_args 8 bool a"]),
    ],
)
def test_a_struct_may_grow_only_past_its_end(later, broken):
    assert broken_promises(["struct wk_map_args 16", "field wk_map_args 8 bool a"], later)[:1] == broken


@pytest.mark.parametrize(("struct", "may"), [("wk_chunk", True), ("wk_trial", True), ("wk_array", False)])
def test_the_header_says_which_structs_may_grow(struct, may):
    assert (broken_promises([f"struct {struct} 16"], [f"struct {struct} 24"]) == []) == may


@pytest.mark.parametrize(
    ("later", "allowed"),
    [
        ("x, axis=-1, *, out=None, log=False", True),
        ("x, axis=-1, log=False, *, out=None, **more", True),
        ("x, log=False, axis=-1, *, out=None", False),
        ("x, axis=-1, *, out=None, log", False),
        ("x, axis=0, *, out=None", False),
        ("x, dim=-1, *, out=None", False),
        ("x, *, axis=-1, out=None", False),
        ("x, /, axis=-1, *, out=None", False),
        ("x, axis=-1", False),
    ],
)
def test_a_python_function_may_only_gain_optional_parameters(later, allowed):
    def facts(parameters):
        function = ast.parse(f"def f({parameters}): ...").body[0]
        return ["python f", *python_interface.parameters("warpknit", "f", function)]

    assert (broken_promises(facts("x, axis=-1, *, out=None"), facts(later)) == []) == allowed
