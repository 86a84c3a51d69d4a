"""Measures warpknit beside cuDNN, cuBLAS, PyTorch and a device copy. Needs a Hopper GPU and PyTorch.
The `cpu` sections need only PyTorch, and run only when they are named.

On a GPU both sides replay graphs over random operands that rotate through more memory than L2 holds. They
take turns, times are medians, and the output of every graph is checked. The status is 1 if anything failed
to run or gave a wrong output; a missed bar is only reported."""

import argparse
import dataclasses
import io
import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

from support.python.binding import build_folder

from .case_report import CASE_GROUPS, CASE_SECTIONS
from .cpu_work import CPU_WORK
from .files import write_whole
from .page import html_path, write_report
from .product_work import PRODUCT_GROUPS, PRODUCT_WORK
from .report import Results, summary
from .work import GROUPS, WORK

GROUPS.update(PRODUCT_GROUPS, cpu=CPU_WORK)
WORK.update(PRODUCT_WORK | CPU_WORK)
SECTIONS = ["host", "pipeline", *WORK, *CASE_SECTIONS]
MEMBERS = {name: list(group) for name, group in GROUPS.items()} | CASE_GROUPS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m bench", description=__doc__)
    add = parser.add_argument
    groups = ", ".join(f"{name} (or any of {' '.join(group)})" for name, group in MEMBERS.items())
    add("sections", nargs="*", metavar="SECTION", help=f"host, pipeline, {groups}; all by default")
    add("--json", type=Path, metavar="FILE", help="write every figure there, anew after each section")
    add(
        "--html", type=html_path, metavar="FILE", help="write a report there, and its chart beside it as .svg"
    )
    add("--layers", metavar="A,B", help="only these layers of the tables, such as conv_3,depthwise7")
    add("--cases", metavar="A,B", default="", help="of memory and attention, rows whose names start so")
    add("--no-triton", action="store_true", help="leave out torch.compile, which takes seconds for each row")
    add("--default-only", action="store_true", help="a quick look: default plans, one layout, fewer rounds")
    add("--candidates", type=int, default=24, help="configurations that the tuner times")
    add("--cudnn-seconds", type=float, default=60, help="how long cuDNN may go on compiling int8 engines")
    processors = len(os.sched_getaffinity(0))
    add("--threads", type=int, default=processors, help="for each side of the cpu sections; all by default")
    arguments = parser.parse_args()

    everything = CASE_SECTIONS if arguments.cases else ["host", *WORK] if arguments.layers else SECTIONS
    everything = [name for name in everything if name not in CPU_WORK]
    arguments.sections = [
        one for name in arguments.sections or everything for one in MEMBERS.get(name, [name])
    ]
    chosen = [work for name, work in WORK.items() if name in arguments.sections] or WORK.values()
    names = list(dict.fromkeys(layer.name for work in chosen for layer in work.layers()))
    arguments.layers = arguments.layers.split(",") if arguments.layers else names
    for kind, given, known in (("section", arguments.sections, SECTIONS), ("layer", arguments.layers, names)):
        for name in given:
            if name not in known:
                parser.error(f"there is no {kind} {name}; there are {', '.join(known)}")
    if arguments.candidates < 1:
        parser.error(f"--candidates is {arguments.candidates}; it must be at least 1")
    if not 1 <= arguments.threads <= processors:
        parser.error(f"--threads is {arguments.threads}; it must be from 1 to {processors}")
    if arguments.json and (arguments.json.is_dir() or not os.access(arguments.json.parent, os.W_OK)):
        parser.error(f"--json is {arguments.json}; it must be a file in a folder that can be written")
    return arguments


def measure_host(scratch: Path, results: Results) -> None:
    results.host["library_mb"] = (build_folder() / "libwarpknit.so").stat().st_size / 1e6
    run_program("host", results, scratch / "cold")


def run_program(section: str, results: Results, *arguments: Path) -> None:
    command = [build_folder() / f"warpknit_{section}_bench", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    print(done.stdout, end="")
    results.host.update((name, float(value)) for name, value in map(str.split, done.stdout.splitlines()))
    if done.returncode:
        results.fail(section, done.stderr.strip() or f"{command[0]} ended with status {done.returncode}")


def main(scratch: Path) -> int:
    arguments = parse_arguments()
    results, bench, cpu_bench = Results(), None, None
    starts = tuple(arguments.cases.split(","))
    uncompiled = (
        [] if arguments.no_triton else [one for one in CASE_GROUPS["memory"] if one in arguments.sections]
    )
    for name in dict.fromkeys(arguments.sections):
        layers = [one for one in WORK[name].layers() if one.name in arguments.layers] if name in WORK else []
        if name in WORK and not layers:
            continue
        print(f"\n== {name}")
        os.environ["WARPKNIT_TUNING_FILE"] = str(scratch / f"{name}.txt")
        started = time.monotonic()
        try:
            if name == "host":
                measure_host(scratch, results)
            elif name == "pipeline":
                run_program(name, results)
            elif name in CPU_WORK:
                from . import cpu

                cpu_bench = cpu_bench or cpu.start(arguments.threads, results)
                cpu_bench.run(name, WORK[name], layers)
            else:
                from . import case_bench, convolution, precompile, products  # late: they need PyTorch

                bench = bench or convolution.start(
                    arguments.candidates, arguments.cudnn_seconds, arguments.default_only, results
                )
                if name in uncompiled:
                    precompile.precompile(uncompiled, starts)
                    uncompiled = []
                if name in CASE_SECTIONS:
                    cases = [one for one in case_bench.cases_of(name) if one.name.startswith(starts)]
                    case_bench.CaseBench(bench, not arguments.no_triton).run(name, cases)
                else:
                    (products.beside(bench) if name in PRODUCT_WORK else bench).run(name, WORK[name], layers)
        except Exception as error:
            traceback.print_exc()
            results.fail(name, f"{type(error).__name__}: {error}")
        results.seconds[name] = round(time.monotonic() - started, 1)
        print(f"({results.seconds[name]} s)")
        if arguments.json:
            write_whole(
                arguments.json, json.dumps({"schema": 1, **dataclasses.asdict(results)}, indent=1) + "\n"
            )

    print(f"\n== summary, after {sum(results.seconds.values()):.0f} s\n{summary(results)}")
    if arguments.html:
        write_report(results, arguments.html)
    return 1 if results.failures else 0


if __name__ == "__main__":
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory(prefix="warpknit-bench-") as folder:
        sys.exit(main(Path(folder)))
