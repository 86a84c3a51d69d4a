"""What a program can rely on, one fact a line. Run this to record them: see docs/testing.md."""

import argparse
import ctypes
import json
import re
import sys

import python_interface
from commands import succeeded, warpknit
from support.python import header
from targets import ROOT

RECORD = ROOT / "tests/recorded/interface.txt"
COMMENTED_HEADER = (ROOT / "include/warpknit.h").read_text()
HEADER = re.sub(r"/\*.*?\*/", "", COMMENTED_HEADER, flags=re.DOTALL)
STRUCT_BODIES = dict(re.findall(r"typedef struct wk_(\w+) \{(.*?)\}", HEADER, re.DOTALL))
# test_binding.py holds these against the compiler's layouts.
STRUCTS = {name: getattr(header, name.title().replace("_", "")) for name in STRUCT_BODIES}
GROWABLE = [name for name, struct in STRUCTS.items() if issubclass(struct, header.Growable)]
# Only the library makes these, so they can grow without a size.
EXTENDED = re.findall(r"may add to its end\. \*/\ntypedef struct wk_(\w+)", COMMENTED_HEADER)


def one_line(text):
    return " ".join(text.replace("\\\n", "").split())


def functions():
    for kind, result, name, parameters in re.findall(
        r"^(WK_API|typedef) ([^;({]*?)\b(wk_\w+)\((.*?)\);", HEADER, re.DOTALL | re.MULTILINE
    ):
        types = [re.sub(r"(?<=[ *])\w+$", "", one_line(one)).strip() for one in parameters.split(",")]
        word = "function" if kind == "WK_API" else "callback"
        yield f"{word} {name}({', '.join(types)}) {one_line(result)}"


def constants():
    numbers = re.findall(r"(WK_\w+) =\s+(\d+)", HEADER) + re.findall(r"#define (WK_MAX_\w+) (\d+)", HEADER)
    return (f"constant {name} {value}" for name, value in numbers)


def layouts():
    for name, struct in STRUCTS.items():
        yield f"struct wk_{name} {ctypes.sizeof(struct)}"
        defaults = struct.defaults() if name in GROWABLE else {}
        for (field, _), declaration in zip(struct._fields_, STRUCT_BODIES[name].split(";"), strict=False):
            value = defaults.get(field)
            default = "" if value is None else f" = {getattr(value, 'value', value)}"
            yield f"field wk_{name} {getattr(struct, field).offset} {one_line(declaration)}{default}"


def flags_by_command():
    def listed(pattern, *command):
        return re.findall(pattern, succeeded(warpknit(*command, "--help")).stdout, re.MULTILINE)

    return {command: listed(r"^  (--[\w-]+)", command) for command in listed(r"^  (\w+) ")}


def flags():
    return (f"flag {command} {flag}" for command, each in flags_by_command().items() for flag in each)


def outputs():
    """The columns of the CSV and the keys of the JSON, for a command of each kind."""
    for command, *sizes in [
        ("conv", "--h=4", "--w=4"),
        ("gemm", "--m=1", "--k=1"),
        ("softmax", "--shape=2,2"),
    ]:
        run = (command, *sizes, "--device=cpu", "--iterations=1")
        heading = succeeded(warpknit(*run)).stdout.splitlines()[0]
        yield from (f"column {command} {index} {name}" for index, name in enumerate(heading.split(",")))
        yield from (f"key {command} results.{key}" for key in succeeded(warpknit(*run, "--json")).results[0])
    info = json.loads(succeeded(warpknit("info", "--json")).stdout)
    yield from (f"key info {key}" for key in [*info, *(f"results.{key}" for key in info["results"][0])])


def variables():
    text = "".join((ROOT / "docs" / page).read_text() for page in ["tuning.md", "tensor-cores.md"])
    return (f"variable {name}" for name in sorted(set(re.findall(r"WARPKNIT_\w+", text))))


def present():
    of_library = [*functions(), *constants(), *layouts()]
    return [*of_library, *flags(), *outputs(), *variables(), *python_interface.facts()]


def recorded():
    return [line for line in RECORD.read_text().splitlines() if not line.startswith("#")]


def sizes_in(lines):
    """A struct has a line for each size that it has had."""
    return [(line.split()[1], int(line.split()[2])) for line in lines if line.startswith("struct ")]


def may_grow(line):
    kind, name, *_ = line.split()
    return kind == "struct" and name.removeprefix("wk_") in GROWABLE + EXTENDED


def breaks_callers(new_line, recorded):
    match new_line.split():
        case ["field", struct, offset, *_]:
            # An older program's padding holds garbage, so a new field must lie past every older struct's end.
            return any(name == struct and int(offset) < size for name, size in sizes_in(recorded))
        case ["parameter", owner, place, _]:  # without a default
            return not place.endswith("*") and f"python {owner}" in recorded
    return False


def broken_promises(recorded, present):
    gone = [line for line in recorded if line not in present and not may_grow(line)]
    return gone + [line for line in present if line not in recorded and breaks_callers(line, recorded)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Adds to the record what it lacks.")
    parser.add_argument("--afresh", action="store_true", help="forget the record; never once it is released")
    kept, now = [] if parser.parse_args().afresh else recorded(), present()
    if broken := broken_promises(kept, now):
        sys.exit("\n".join(["These break programs that were written against the record:", *broken]))
    heading = [line for line in RECORD.read_text().splitlines() if line.startswith("#")]
    RECORD.write_text("".join(f"{line}\n" for line in dict.fromkeys([*heading, *kept, *now])))
