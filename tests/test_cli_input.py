"""Help, and bad input on the command line."""

import os
import re
import subprocess

import pytest

from commands import conv, succeeded, warpknit
from targets import ROOT


def test_help_lists_the_commands_and_the_manual_has_every_flag():
    commands = re.findall(r"^  (\w+) ", succeeded(warpknit("--help")).stdout, re.MULTILINE)
    assert {"conv", "info"} <= set(commands)
    documented = set(re.findall(r"--[\w-]+", (ROOT / "docs/cli.md").read_text()))
    for command in commands:
        flags = re.findall(r"^  (--[\w-]+)", succeeded(warpknit(command, "--help")).stdout, re.MULTILINE)
        assert flags
        assert set(flags) <= documented


def test_help_is_a_command_too():
    assert succeeded(warpknit("help", "pool")).stdout == warpknit("pool", "--help").stdout


def test_version():
    assert re.fullmatch(r"warpknit \d+\.\d+\.\d+\n", succeeded(warpknit("--version")).stdout)


def test_a_command_is_needed():
    warpknit().assert_refused("command", "--help")
    warpknit("convolve").assert_refused("'convolve'", "--help")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--frobnicate=1", "unknown flag --frobnicate"),
        ("-n 4", "'-n' is not a flag"),
        ("--ref-check 4", "'4' is not a flag"),
        ("--n", "--n needs a value"),
        ("--n --h=4", "--n needs a value"),
        ("--output=", "--output needs a value"),
        ("--n=-1", "--n is '-1'; it must be a whole number from 1"),
        ("--c 0", "--c is '0'"),
        ("--k=8x", "--k is '8x'"),
        ("--h=1.5", "--h is '1.5'"),
        ("--w=9223372036854775808", "--w is '9223372036854775808'"),
        ("--n=9223372036854775807", "too large"),
        ("--h=4294967296 --w=4294967296", "too large"),
        ("--pad=2147483647", "output"),
        ("--n=100000000", "too little memory"),
        ("--iterations=0", "--iterations is '0'"),
        ("--alpha=nan", "--alpha is 'nan'"),
        ("--alpha=1e39", "--alpha is '1e39'"),
        ("--alpha=1e-60", "--alpha is '1e-60'"),
        ("--beta=0,5", "--beta is '0,5'"),
        ("--dtype=f64", "one of f32|tf32|f16|bf16|f8e4m3|f8e5m2|s8|u8|s4"),
        ("--dtype=f16 --filter-dtype=s8", "s8"),
        ("--dtype=f16 --fast-accumulate", "needs --dtype=f8e4m3 or f8e5m2"),
        ("--activation=tanh", "--activation is 'tanh'; it must be none or one of relu|clamp:LO,HI|"),
        ("--activation=clamp:0", "--activation is 'clamp:0'"),
        ("--activation=clamp:6,0", "the clamp is from 6 to 0"),
        ("--activation=leaky-relu", "--activation is 'leaky-relu'"),
        ("--activation=relu:1", "--activation is 'relu:1'"),
        ("--activation=relu --epilogue=v", "give only one"),
        ("--epilogue=v --ref-check", "--ref-check cannot go with --epilogue"),
        ("--scale=nan", "--scale is 'nan'"),
        ("--scale=1e39", "--scale is '1e39'"),
        ("--output-scale=1e-60", "--output-scale is '1e-60'"),
        ("--scale=0,5", "--scale=0,5 cannot be read"),
        ("--input-zero-point=1", "needs --dtype=s8 or u8, and the type is s4"),
        ("--dtype=u8 --input-zero-point=-1", "whole number from 0 to 255"),
        ("--dtype=s8 --filter-zero-point=128", "whole number from -128 to 127"),
        ("--output-zero-point=0.5", "gives 0.5"),
        ("--tensor-cores=no", "one of auto|require|forbid"),
        ("--compare-tensor-cores", "cannot go with --output"),
        ("--arch=turing", "--arch is 'turing'"),
        ("--arch=sm_7", "--arch is 'sm_7'"),
        ("--json=maybe", "true or false"),
        ("--workspace-limit=-1", "number of bytes"),
        ("--workspace-limit=9999999999999GiB", "number of bytes"),
        ("--stride=0", "--stride is '0'"),
        ("--stride=1,", "--stride is '1,'"),
        ("--stride=1,1,1", "a 2D convolution takes one value, or one for each axis"),
        ("--pad=1,1,1", "--pad is 1,1,1"),
        ("--pad=-1", "--pad is '-1'"),
        ("--pad=1,1,1,1,1,1,1,1,1", "up to 8"),
        ("--groups=5", "c is 32; it must be a multiple of groups, which is 5"),
        ("--groups=2 --k=3", "groups is 2"),
        ("--r=33 --pad=0", "larger than the padded input"),
        ("--dilation=17", "larger than the padded input"),
        ("--tile=64", "MxNxK"),
        ("--device=tpu", "tpu"),
        ("--input=x.npy", "--input needs --filter"),
        ("--filter=w.npy", "--filter needs --input"),
        ("--input=x.npy --filter=w.npy", "--input=x.npy cannot be read: No such file"),
        ("--input=x.npy --filter=w.npy --beta=1", "needs --addend"),
        ("--benchmark", "cannot go with"),
        ("--output=absent/y.npy", "--output=absent/y.npy cannot be written: No such file"),
        ("--output=.", "Is a directory"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_the_output_alone(tmp_path, arguments, words):
    (tmp_path / "y.npy").write_text("old")
    conv("--output=y.npy", *arguments.split(), cwd=tmp_path).assert_refused(words)
    assert os.listdir(tmp_path) == ["y.npy"]
    assert (tmp_path / "y.npy").read_text() == "old"


def test_an_error_stays_one_line_whatever_it_quotes():
    conv("--n=1\n2\x1b[2J").assert_refused("'1 2 [2J'")


def test_a_missing_gpu_is_not_replaced_by_the_cpu(tmp_path):
    settings = {"WARPKNIT_DRIVER": str(tmp_path / "absent.so")}
    conv("--device=cuda:0", settings=settings).assert_refused("WARPKNIT_DRIVER", status=3)
    assert "no GPU can be used" in succeeded(conv("--device=auto", settings=settings)).stderr


def test_lost_standard_output_is_a_failure(program):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [program, "conv", "--device=cpu"], stdout=full, stderr=subprocess.PIPE, check=False
        )
    assert done.returncode == 4
    assert b"standard output cannot be written" in done.stderr
