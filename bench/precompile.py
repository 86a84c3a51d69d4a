"""Fills torch.compile's cache on disk from many processes, before anything is timed. It takes seconds for
each row, and uses one core."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import torch

from . import operands
from .case_bench import cases_of, compiled

MOST_PROCESSES = 16  # each takes about 2 GB of the GPU's memory


def compile_row(section: str, name: str, device: str, small: bool) -> None:
    operands.DEVICE = device
    (case,) = (one for one in cases_of(section, small=small) if one.name == name)
    inputs = case.inputs()
    compiled(case, [inputs])(inputs)
    torch.cuda.empty_cache()


def compile_in_this_process_alone() -> None:
    from torch._inductor import config

    config.compile_threads = 1


def precompile(sections: list[str], starts: tuple[str, ...], *, small: bool = False) -> None:
    """A row that fails here is compiled again when it is timed, which reports the failure."""
    rows = [
        (section, case.name)
        for section in sections
        for case in cases_of(section, small=small)
        if case.compiles and case.name.startswith(starts)
    ]
    processes = min(len(os.sched_getaffinity(0)), len(rows), MOST_PROCESSES)
    if processes < 2:
        return
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    with ProcessPoolExecutor(processes, context, compile_in_this_process_alone) as pool:
        for section, name in rows:
            pool.submit(compile_row, section, name, operands.DEVICE, small)
