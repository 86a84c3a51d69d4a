"""Builds small C programs against the public header."""

import os
import shlex
import subprocess

from targets import ROOT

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
