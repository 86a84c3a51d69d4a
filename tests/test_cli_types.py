"""A command's --help lists just the types that it takes."""

import re

import pytest

from commands import succeeded, warpknit

# Settings under which a command takes the most types.
COMMANDS = {
    "convert": [[]],
    "reduce": [["--op=max"], ["--op=argmax"]],
    "histogram": [[]],
    "pool": [["--kind=max", "--global"]],
    "softmax": [[]],
    "norm": [[]],
    "attention": [[]],
}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_listed_type_runs(command):
    def runs(*types):
        small = ["--device=cpu", "--iterations=1", "--shape=1,2,2,2"]
        return any(warpknit(command, *small, *own, *types).status == 0 for own in COMMANDS[command])

    text = succeeded(warpknit(command, "--help")).stdout
    inputs, results = (
        re.search(rf"^  --{flag}=(\S+)", text, re.MULTILINE)[1] for flag in ["dtype", "out-dtype"]
    )
    for one in inputs.split("|"):
        assert runs(f"--dtype={one}"), one
    for one in results.split("|"):
        assert runs(f"--out-dtype={one}") or runs(f"--out-dtype={one}", f"--dtype={one}"), one
