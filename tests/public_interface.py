"""What a program can rely on, one fact a line. Run this to print the lines that the record lacks."""

import ast
import ctypes
import re

from commands import succeeded, warpknit
from support.python import header
from targets import ROOT

RECORD = ROOT / "tests/recorded/interface.txt"
HEADER = re.sub(r"/\*.*?\*/", "", (ROOT / "include/warpknit.h").read_text(), flags=re.DOTALL)
STRUCT_BODIES = dict(re.findall(r"typedef struct wk_(\w+) \{(.*?)\}", HEADER, re.DOTALL))
# test_binding.py holds these against the compiler's layouts.
STRUCTS = {name: getattr(header, name.title().replace("_", "")) for name in STRUCT_BODIES}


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
        defaults = struct.defaults() if issubclass(struct, header.Growable) else {}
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


def python_names():
    for file in sorted((ROOT / "python").glob("warpknit/**/*.py")):
        module = ".".join(file.relative_to(ROOT / "python").with_suffix("").parts).removesuffix(".__init__")
        for statement in ast.parse(file.read_text()).body if "._" not in module else []:
            if isinstance(statement, ast.Assign) and ast.unparse(statement.targets) == "__all__":
                yield from (f"python {module}.{name}" for name in ast.literal_eval(statement.value))


def present():
    return [*functions(), *constants(), *layouts(), *flags(), *python_names()]


def recorded():
    return [line for line in RECORD.read_text().splitlines() if not line.startswith("#")]


if __name__ == "__main__":
    known = set(recorded())
    print(*(line for line in present() if line not in known), sep="\n")
