"""A signal that ends the program while it writes leaves no temporary file."""

import os
import signal
import subprocess
import time

import pytest

from commands import integers, save, warpknit
from targets import ROOT, simulator

# Each writes old.npy, and then waits for a reader of the pipe.
REDUCE = ["reduce", "--device=cpu", "--op=mean", "--input=x.npy", "--output=old.npy", "--variance=pipe"]
LAUNCH = ["launch", ROOT / "examples/saxpy.cu", "saxpy", "--grid=1", "--block=4"]
LAUNCH += ["f32:2", "inout:x.npy:old.npy", "inout:x.npy:pipe", "i32:4"]


@pytest.fixture(autouse=True)
def interrupts_are_heeded():
    """A shell's background job ignores them, and so would its children."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize(
    ("arguments", "number"),
    [
        (REDUCE, signal.SIGINT),
        (REDUCE, signal.SIGTERM),
        pytest.param(LAUNCH, signal.SIGINT, marks=[pytest.mark.sim, pytest.mark.conformance]),
    ],
)
def test_results(program, tmp_path, arguments, number):
    save(tmp_path, x=integers(4), old=b"the old one")
    os.mkfifo(tmp_path / "pipe")
    before = set(tmp_path.iterdir())

    def draft_is_written():
        try:
            return any(draft.stat().st_size for draft in tmp_path.glob(".warpknit-*"))
        except FileNotFoundError:  # the empty one that only tries the folder
            return False

    with subprocess.Popen([program, *arguments], cwd=tmp_path, env=os.environ | simulator()) as process:
        deadline = time.monotonic() + 60
        while not draft_is_written() and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.005)
        process.send_signal(number)
        reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)  # in case its wait had not begun
    os.close(reader)
    assert process.returncode == -number
    assert set(tmp_path.iterdir()) == before
    assert (tmp_path / "old.npy").read_bytes() == b"the old one"


@pytest.mark.sim
@pytest.mark.conformance
def test_a_bundle(mishaps, tmp_path):
    bundle = tmp_path / "model.bundle"
    mishap = {"MISHAP_FILES": str(bundle), "MISHAP_KILL_AT": "1", "MISHAP_SIGNAL": str(int(signal.SIGTERM))}
    outcome = warpknit(
        "softmax", "--device=cpu", "--shape=4", f"--export={bundle}", settings=mishaps | mishap
    )
    assert outcome.status == -signal.SIGTERM
    assert list(tmp_path.iterdir()) == [bundle]
