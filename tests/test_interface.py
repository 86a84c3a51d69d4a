"""A program written against one release keeps working in every later one."""

import pytest

import public_interface
from support.python.header import Growable


def may_grow(line):
    kind, name, *_ = line.split()
    return kind == "struct" and issubclass(public_interface.STRUCTS.get(name[len("wk_") :], object), Growable)


def broken_promises(recorded, present):
    gone = [line for line in recorded if line not in present and not may_grow(line)]
    # An older program's padding holds garbage, so a new field must lie past the end of every older struct.
    sizes = [line.split()[1:] for line in recorded if line.startswith("struct ")]
    new_fields = [line for line in present if line.startswith("field ") and line not in recorded]
    return gone + [
        line
        for line in new_fields
        if any(name == line.split()[1] and int(line.split()[2]) < int(size) for name, size in sizes)
    ]


@pytest.fixture(scope="module")
def present():
    return public_interface.present()


def test_all_that_is_recorded_still_holds(present):
    assert broken_promises(public_interface.recorded(), present) == []


def test_all_that_is_public_is_recorded(present):
    recorded = set(public_interface.recorded())
    assert [line for line in present if line not in recorded] == [], (
        "add these to tests/recorded/interface.txt"
    )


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
