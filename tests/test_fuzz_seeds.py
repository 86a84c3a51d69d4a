"""The fuzzers' seeds, among which are the inputs that once found a fault, without libFuzzer."""

import subprocess

import pytest

from targets import BUILD, ROOT

SEEDS = ROOT / "tests/fuzz/seeds"


@pytest.mark.parametrize("name", sorted(folder.name for folder in SEEDS.iterdir()))
def test_every_seed_passes(name):
    command = [BUILD / f"replay_{name}", *sorted((SEEDS / name).iterdir())]
    done = subprocess.run(command, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr[-4000:].decode(errors="replace")
