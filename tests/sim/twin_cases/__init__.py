"""Launches of the test kernels, and what numpy says they give.

Each tests/sim/kernels/NAME.cu has a module NAME here, whose `cases(rng)` yields them.
"""

import functools
import importlib

import numpy as np
from runner import HERE

FILES = sorted(path.stem for path in (HERE / "kernels").glob("*.cu"))


@functools.cache
def cases_of(name):
    with np.errstate(all="ignore"):
        return list(importlib.import_module(f"{__name__}.{name}").cases(np.random.default_rng(2024)))


def source_of(name):
    return (HERE / "kernels" / f"{name}.cu").read_text()


def load_modules(driver, compiler, name, target="sm_90a"):
    """By their defines."""
    variants = {case.defines: case.target or target for case in cases_of(name)}
    return {
        defines: driver.load(compiler.compile(source_of(name), defines, chip))
        for defines, chip in variants.items()
    }


def run_cases(driver, modules, name):
    """The outputs, by case."""
    outputs = {}
    for case in cases_of(name):
        print(case.name, flush=True)  # the last line names a case that faults or hangs
        outputs[case.name] = driver.run(modules[case.defines], case.launch)
    return outputs
