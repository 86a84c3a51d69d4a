"""What test_gpu.py runs under compute-sanitizer: sanitizer_runs.py DTYPE CHOICES_IN_EACH_FAMILY."""

import sys

from covering import check_edge, cover, first_of_each_family
from support.python.binding import Library

if __name__ == "__main__":
    with Library().open("cuda") as device:
        for triple in first_of_each_family(cover(device, sys.argv[1], 0), int(sys.argv[2])):
            print("running", *triple, flush=True)
            check_edge(device, triple, "under")
