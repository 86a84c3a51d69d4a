"""support/python/header.py says what include/warpknit.h says."""

import ctypes
import re

from compiler import compile_and_run
from public_interface import HEADER, STRUCT_BODIES, STRUCTS
from support.python import header


def c_values(expressions, folder, declarations=""):
    prints = "".join(f'printf("%.17g\\n", (double)({expression}));\n' for expression in expressions)
    source = f"#include <stdio.h>\n#include <warpknit.h>\nint main(void) {{\n{declarations}{prints}}}\n"
    return dict(zip(expressions, map(float, compile_and_run(source, folder).split()), strict=True))


def test_structs_have_the_compilers_layout(tmp_path):
    ours = {}
    for name, struct in STRUCTS.items():
        assert [field for field, _ in struct._fields_] == re.findall(
            r"(\w+)(?:\[\w+\])?;", STRUCT_BODIES[name]
        )
        ours[f"sizeof(wk_{name})"] = ctypes.sizeof(struct)
        for field, _ in struct._fields_:
            ours[f"offsetof(wk_{name}, {field})"] = getattr(struct, field).offset
            ours[f"sizeof ((wk_{name} *)0)->{field}"] = getattr(struct, field).size
    assert c_values(ours, tmp_path) == ours


def parts_of(value):
    if isinstance(value, ctypes.Structure):
        return {f".{field}": getattr(value, field) for field, _ in value._fields_}
    if isinstance(value, ctypes.Array):
        return {f"[{index}]": item for index, item in enumerate(value)}
    return {"": value}


def test_structs_have_the_macros_defaults(tmp_path):
    growable = {name: struct() for name, struct in STRUCTS.items() if issubclass(struct, header.Growable)}
    ours = {}
    for name, instance in growable.items():
        for field, _ in instance._fields_:
            whole = getattr(instance, field)
            for part, value in parts_of(whole).items():
                place = f"{name}.{field}{part}"
                ours |= (
                    {place: float(value)} if isinstance(value, int | float) else {f"!!{place}": bool(value)}
                )
    declarations = "".join(f"wk_{name} {name} = WK_{name.upper()}_INIT;\n" for name in growable)
    assert c_values(ours, tmp_path, declarations) == ours


def test_constants_have_the_headers_values():
    prefixes = {
        header.Status: "",
        header.Dtype: "",
        header.Effort: "EFFORT_",
        header.Mode: "",
        header.Gradient: "",
        header.TensorCores: "TENSOR_CORES_",
        header.Activation: "",
        header.Math: "MATH_",
        header.MapOp: "MAP_",
        header.ReduceOp: "REDUCE_",
        header.PoolKind: "POOL_",
        header.NormKind: "NORM_",
        header.ArrayRole: "ARRAY_",
    }
    ours = {prefix + member.name: member.value for enum, prefix in prefixes.items() for member in enum}
    assert ours == {name: int(value) for name, value in re.findall(r"WK_(\w+) =\s+(\d+)", HEADER)}


def test_functions_have_the_headers_arguments():
    declared = re.findall(r"WK_API [^;(]*\bwk_(\w+)\((.*?)\);", HEADER, re.DOTALL)
    counts = {name: 0 if arguments == "void" else arguments.count(",") + 1 for name, arguments in declared}
    assert {name: len(arguments) for name, (_, arguments) in header.FUNCTIONS.items()} == counts
