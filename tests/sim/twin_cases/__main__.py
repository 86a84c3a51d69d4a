"""Runs one file's cases and saves their outputs. In tests/sim:

python -m twin_cases DRIVER NVRTC NAME OUTPUT.npz [TARGET]
"""

import sys

import numpy as np
from runner import Compiler, Driver

from twin_cases import load_modules, run_cases

driver_path, nvrtc_path, file, output, *target = sys.argv[1:]
with Driver(driver_path) as opened:
    np.savez(output, **run_cases(opened, load_modules(opened, Compiler(nvrtc_path), file, *target), file))
