"""Builds small C programs against the public header."""

import os
import shlex
import subprocess
from pathlib import Path

from targets import ROOT

TOOLKIT = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda")
STRICT = ["-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Wpedantic", "-Werror"]


def output_of(*command, **options):
    """What a command prints. It must succeed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, f"{command} ended with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def compile_and_run(source, folder, *flags, compiler=None):
    """What the program prints."""
    compiler = shlex.split(compiler or os.environ.get("CC", "cc"))
    (folder / "main.c").write_text(source)
    output_of(*compiler, *STRICT, "-I", ROOT / "include", folder / "main.c", "-o", folder / "main", *flags)
    return output_of(folder / "main")


def values_of(expressions, header, folder, *flags):
    """What each C expression comes to, as an integer, after the header is included."""
    lines = "".join(f'printf("%lld\\n", (long long)({expression}));\n' for expression in expressions)
    source = f'#include "{header}"\n#include <stddef.h>\n#include <stdio.h>\nint main(void) {{\n{lines}}}\n'
    printed = compile_and_run(source, folder, *flags, "-Wno-pedantic")
    return dict(zip(expressions, map(int, printed.split()), strict=True))
