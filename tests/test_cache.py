"""The kernel cache: what is kept, when it is used, and that damage to it costs only time."""

import ctypes
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from cases import Case
from support.python.binding import Status
from targets import load_library, simulator
from trials import check, refused

CASE = Case(n=1, c=32, k=32, image=(4, 4), filter=1)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    folder = tmp_path / "new" / "cache"
    monkeypatch.setenv("WARPKNIT_CACHE", str(folder))
    return folder


def convolve(target, case=CASE):
    """Plans with no kernel loaded, and checks the result."""
    with target.open() as device, device.plan_conv(case.descriptor()) as plan:
        check(device, case, plan)


def identities(folder):
    """An entry that is built again is a new file, and one that is used stays as it is."""
    return {entry.name: (entry.stat().st_ino, entry.stat().st_ctime_ns) for entry in folder.iterdir()}


def test_an_entry_is_private_and_is_used_again(cuda, cache):
    convolve(cuda)
    (entry,) = cache.iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (cache.parent, cache, entry)] == [
        0o700,
        0o700,
        0o600,
    ]
    assert entry.read_bytes().splitlines()[-2].startswith(b"conv_wgmma.cu -arch=sm_90a ")
    before = identities(cache)
    convolve(cuda)
    assert identities(cache) == before


def test_constants_and_the_compiler_are_part_of_the_key(sim, cache, tmp_path):
    convolve(sim)
    convolve(sim, CASE.but(dtype="bf16"))
    assert len(identities(cache)) == 2

    patched = tmp_path / "libnvrtc_patched.so"  # the same version, as for a patch release
    with open(simulator()["WARPKNIT_NVRTC"], "rb") as original:
        patched.write_bytes(original.read() + b"\0")
    library = load_library(simulator() | {"WARPKNIT_NVRTC": str(patched)}, tmp_path)
    with library.open("cuda") as device:
        device.plan_conv(CASE.descriptor()).close()
    assert len(identities(cache)) == 3


def flip(data, index):
    return data[:index] + bytes([data[index] ^ 1]) + data[index:][1:]


DAMAGES = {
    "emptied": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "lengthened": lambda data: data + b"\n",
    "a bit of the code": lambda data: flip(data, len(data) // 2),
    "a bit of the key": lambda data: flip(data, -30),
    "a bit of the checksum": lambda data: flip(data, -2),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_entry_is_built_again(sim, cache, damage):
    convolve(sim)
    (entry,) = cache.iterdir()
    damaged = DAMAGES[damage](entry.read_bytes())
    entry.write_bytes(damaged)
    convolve(sim)
    assert entry.read_bytes() != damaged
    repaired = identities(cache)
    convolve(sim)
    assert identities(cache) == repaired


def test_another_kernels_entry_under_this_name_is_not_used(sim, cache):
    convolve(sim)
    (entry,) = cache.iterdir()
    convolve(sim, CASE.but(dtype="bf16"))
    (other,) = set(cache.iterdir()) - {entry}
    other.replace(entry)
    convolve(sim)


@pytest.mark.parametrize("obstacle", [os.mkdir, os.mkfifo])
def test_something_else_in_an_entrys_place(sim, cache, obstacle):
    convolve(sim)
    (entry,) = cache.iterdir()
    entry.unlink()
    obstacle(entry)
    convolve(sim)
    assert list(cache.iterdir()) == [entry]


@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777], ids=oct)
def test_a_folder_that_others_can_write_to_is_left_alone(sim, cache, mode):
    convolve(sim)
    (entry,) = cache.iterdir()
    os.utime(entry, (0, entry.stat().st_mtime))  # so old that any read is noted
    cache.chmod(mode)
    convolve(sim)
    convolve(sim, CASE.but(dtype="bf16"))
    assert list(cache.iterdir()) == [entry]
    assert entry.stat().st_atime == 0
    assert sim.library.system_info().cache_folder is None


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_another_users_folder_is_left_alone(sim, cache):
    cache.mkdir(mode=0o755, parents=True)
    os.chown(cache, 12345, -1)
    convolve(sim)
    assert (list(cache.iterdir()), sim.library.system_info().cache_folder) == ([], None)


def test_an_entry_that_others_can_write_to_is_replaced(sim, cache):
    convolve(sim)
    (entry,) = cache.iterdir()
    entry.chmod(0o666)
    convolve(sim)
    assert stat.S_IMODE(entry.stat().st_mode) == 0o600


def test_a_folder_that_cannot_be_made_costs_only_time(sim, cache):
    cache.parent.write_text("a file")
    convolve(sim)
    assert cache.parent.read_text() == "a file"


def test_the_cache_keeps_to_its_limit_by_dropping_what_was_used_longest_ago(sim, cache, monkeypatch):
    def add(name, written, read):
        (cache / name).write_bytes(bytes(100 << 10))
        os.utime(cache / name, (read, written))
        return name

    monkeypatch.setenv("WARPKNIT_CACHE_LIMIT", "640KiB")
    cache.mkdir(mode=0o700, parents=True)
    others = {add(name, 1, 1) for name in ("notes.txt", "mine.cubin", "mine-0123.cubin")}
    add(f"killed-{0:016x}.cubin.warpknit-7-0.tmp", 2, 2)
    in_use = add(f"old-{0:016x}.cubin", 3, 1000)
    entries = [add(f"kernel-{age:016x}.cubin", 100 - age, 0) for age in range(10)]
    convolve(sim)
    (new,) = cache.glob("conv_*")
    assert set(identities(cache)) == {*others, new.name, in_use, *entries[:4]}


def test_a_limit_of_nothing_stops_all_writing(sim, cache, monkeypatch):
    monkeypatch.setenv("WARPKNIT_CACHE_LIMIT", "0")
    convolve(sim)
    assert not cache.exists()


@pytest.mark.parametrize("limit", ["big", "-1", "1.5GiB", "5 MB", "MiB", "9999999999999GiB"])
def test_a_limit_that_is_no_size_is_refused(sim, monkeypatch, limit):
    monkeypatch.setenv("WARPKNIT_CACHE_LIMIT", limit)
    with refused(Status.ERR_INVALID, f'WARPKNIT_CACHE_LIMIT is "{limit}"'):
        sim.open()


@pytest.mark.parametrize(
    ("settings", "cache_folder", "tuning_file"),
    [
        ({"WARPKNIT_CACHE": "/no/c", "WARPKNIT_TUNING_FILE": "t", "XDG_CACHE_HOME": "/no/x"}, b"/no/c", b"t"),
        (
            {"XDG_CACHE_HOME": "/no/c", "XDG_DATA_HOME": "/no/d"},
            b"/no/c/warpknit",
            b"/no/d/warpknit/tuning.txt",
        ),
        (
            {"WARPKNIT_CACHE": "", "XDG_CACHE_HOME": "relative", "XDG_DATA_HOME": "", "HOME": "/no"},
            b"/no/.cache/warpknit",
            b"/no/.local/share/warpknit/tuning.txt",
        ),
        ({}, None, None),
    ],
)
def test_where_things_are_kept(cpu, settings, cache_folder, tuning_file):
    with mock.patch.dict(os.environ, settings, clear=True):
        info = cpu.library.system_info()
    assert (info.cache_folder, info.tuning_file) == (cache_folder, tuning_file)


def test_threads_that_want_one_kernel_share_one_module(sim, cache):
    live_handles = ctypes.CDLL(sim.settings["WARPKNIT_DRIVER"]).wk_sim_live_handles
    with sim.open() as device, ThreadPoolExecutor(8) as threads:
        before = live_handles()
        for plan in threads.map(device.plan_conv, [CASE.descriptor()] * 8):
            with plan:
                check(device, CASE, plan)
        assert live_handles() == before + 1
    assert len(identities(cache)) == 1
