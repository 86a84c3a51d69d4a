"""What test_gpu.py runs under compute-sanitizer: sanitizer_runs.py DTYPE CHOICES_IN_EACH_FAMILY."""

import collections
import sys

from covering import check_edge, cover, knobs_of
from support.python.binding import Library

if __name__ == "__main__":
    runs = collections.Counter()
    with Library().open("cuda") as device:
        for triple in cover(device, sys.argv[1], 0):
            family, _ = knobs_of(triple[-1])
            if runs[family] < int(sys.argv[2]):
                print("running", *triple, flush=True)
                check_edge(device, triple, "under")
                runs[family] += 1
