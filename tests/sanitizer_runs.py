"""What test_gpu.py runs under compute-sanitizer: sanitizer_runs.py DTYPE CHOICES_IN_EACH_FAMILY."""

import sys

from covering import check_edge, cover, first_of_each_family
from support.python.binding import Library
from test_wgmma import CASES
from trials import check, try_plan

# The survey does not draw out each of these uses of shared memory.
NAMED = ["strips", "squares turned over", "a copied addend", "a copied addend of s4", "rows of odd channels"]

if __name__ == "__main__":
    with Library().open("cuda") as device:
        for triple in first_of_each_family(cover(device, sys.argv[1], 0), int(sys.argv[2])):
            print("running", *triple, flush=True)
            check_edge(device, triple, "under")
        for settings, case in map(CASES.get, NAMED):
            if case.dtype == sys.argv[1] and (
                plan := try_plan(device, case, pin=f"family=conv_wgmma {settings}")
            ):
                with plan:
                    print("running", case, plan.choice, flush=True)
                    check(device, case, plan)
