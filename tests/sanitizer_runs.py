"""What test_gpu.py runs under compute-sanitizer.

sanitizer_runs.py DTYPE CHOICES_IN_EACH_FAMILY  for the convolutions that the survey draws out
sanitizer_runs.py TEST_MODULE                   for that module's own `sanitizer_runs(device)`"""

import importlib
import sys

from covering import check_edge, cover, first_of_each_family
from support.python.binding import Library
from test_wgmma import CASES
from trials import check, try_plan

# The survey does not draw out each of these uses of shared memory.
NAMED = ["strips", "squares turned over", "a copied addend", "a copied addend of s4", "rows of odd channels"]
NAMED += ["gathered in sixteens", "gathered one by one"]


def run_convolutions(device, dtype, choices):
    for triple in first_of_each_family(cover(device, dtype, 0), choices):
        print("running", *triple, flush=True)
        check_edge(device, triple, "under")
    for settings, case in map(CASES.get, NAMED):
        if case.dtype == dtype and (plan := try_plan(device, case, pin=f"family=conv_wgmma {settings}")):
            with plan:
                print("running", case, plan.choice, flush=True)
                check(device, case, plan)


if __name__ == "__main__":
    with Library().open("cuda") as opened:
        if sys.argv[1].startswith("test_"):
            print("running", sys.argv[1], flush=True)
            importlib.import_module(sys.argv[1]).sanitizer_runs(opened)
        else:
            run_convolutions(opened, sys.argv[1], int(sys.argv[2]))
