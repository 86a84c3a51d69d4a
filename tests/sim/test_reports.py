"""Each slip that the simulator is to catch, in a tiny kernel."""

import numpy as np
import pytest
from runner import KERNELS, UNWRITTEN, CudaError, Launch, Map

pytestmark = pytest.mark.sim

INCLUDES = "".join(f'#include "arch/{path.name}"\n' for path in (KERNELS / "arch").iterdir())
TEMPLATE = """
#include "test_args.h"

INLINE void make_barrier(u32 barrier, u32 arrivals)
{
    if (thread_index() == 0)
        barrier_init(barrier, arrivals);
    barrier_init_fence();
    sync_block();
}

INLINE void start_wgmma(float *sums, u64 b, float value)
{
    u32 a[4];
    for (int i = 0; i < 4; i++)
        a[i] = pack_f16(value, value);
    wgmma_fence();
    wgmma_from_registers(sums, a, b, true);
    wgmma_commit();
}

KERNEL(slip, test_args, THREADS, 1)
{
    const int thread = thread_index();
    const u32 shared = shared_base(), barrier = shared + 4096;
    const u64 tile = (shared & 0x3FFFF) / 16 | 16ULL << 32 | 3ULL << 62; /* of 32-byte rows */
    u32 words[4] = {1, 2, 3, 4};
    float sums[4] = {0};
    BODY
}
"""
DATA = np.arange(64, dtype=np.uint32)
POISON = 0xFFFFFFFF
LOADS = {"map": Map(4, (4, 16), (4, 8))}  # a box has 128 bytes
STORES = {"map": Map(4, (4, 16, 1, 1), (4, 8, 1, 1), of_output=True)}
ONE = {"threads": 1}
GROUP = {"threads": 128}
PAIR = {"blocks": 2, "cluster": 2, "threads": 1}
LOAD = "make_barrier(barrier, 1); barrier_arrive_expecting(barrier, 128); "
LOAD += "tma_load_2d(shared, &args.map, barrier, 0, 0, 0);"
MULTIPLY = "wgmma_fence(); wgmma_from_shared(sums, tile, tile, true); wgmma_commit();"


@pytest.fixture
def run(driver, sim_compiler):
    """Runs a kernel's body, once for each seed."""

    def run_body(body, seeds=(0,), threads=32, shared_bytes=4112, **options):
        defines = {
            "WGMMA_TYPE": "TYPE_F16",
            "WGMMA_B_TYPE": "TYPE_F16",
            "WGMMA_N": 8,
            "WGMMA_TRANSPOSES": 0,
            "THREADS": threads,
        }
        module = driver.load(sim_compiler.compile(INCLUDES + TEMPLATE.replace("BODY", body), defines))
        launch = Launch("slip", DATA, threads=threads, shared_bytes=shared_bytes, **options)
        outputs = []
        for seed in seeds:
            driver.c.wk_sim_set_seed(seed)
            outputs.append(driver.run(module, launch))
        return np.squeeze(outputs)

    return run_body


SLIPS = {
    "barrier that lacks an arrival": (
        "make_barrier(barrier, 2); if (thread == 0) barrier_arrive(barrier);"
        "if (thread < 32) barrier_wait(barrier, 0); sync_block();",
        {"threads": 64},
        r"deadlock; block 0, threads 0-31 in barrier_wait at shared offset 4096 \(parity 0 lacks 1 of 2 "
        r"arrivals and 0 bytes\); block 0, threads 32-63 in sync_block",
    ),
    "too many bytes expected": (
        LOAD.replace("128", "256") + "barrier_wait(barrier, 0);",
        LOADS | ONE,
        "deadlock.* and 128 bytes",
    ),
    "too few bytes expected": (
        LOAD.replace("128", "64") + "barrier_wait(barrier, 0);",
        LOADS | ONE,
        "deadlock.* and -64 bytes",
    ),
    "arrival in a phase that has not begun": (
        LOAD + "barrier_arrive(barrier);",
        LOADS | ONE,
        "too many arrivals",
    ),
    "uninitialised barrier": ("barrier_arrive(barrier);", {}, "uninitialised or overwritten"),
    "overwritten barrier": (
        "make_barrier(barrier, 1); store_shared(barrier, words, 4); barrier_arrive(barrier);",
        ONE,
        "uninitialised or overwritten",
    ),
    "barrier made twice": ("barrier_init(barrier, 1);", {}, "already holds a barrier"),
    "barrier without its fence": (
        "barrier_init(barrier, 1); tma_load_2d(shared, &args.map, barrier, 0, 0, 0);",
        LOADS | ONE,
        "not shown by barrier_init_fence",
    ),
    "load past the end": (
        "load_global(words, args.in + 64, 4);",
        {},
        "load_global is out of bounds: 4 bytes at offset 256 of an allocation of 256",
    ),
    "store before the start": (
        "store_global(args.out - 1, words, 4);",
        {},
        "out of bounds: 4 bytes at offset -4",
    ),
    "pointer past the end": (
        "args.out[33 + thread] = 1;",
        {},
        "thread 31: an access through a pointer is out of",
    ),
    "null pointer": ("args.out[0] = *(u32 *)(u64)args.values[0];", {}, "is in no allocation"),
    "misaligned load": (
        "load_global(words, args.in + 2, 16);",
        {},
        "misaligned: offset 8 .* no multiple of 16",
    ),
    "misaligned pointer": ("*(u64 *)(args.out + 1) = 1;", {}, "misaligned: offset 4 .* no multiple of 8"),
    "width that is none": ("load_global(words, args.in, 3);", {}, "load_global of 3 bytes"),
    "shared store past the end": (
        "store_shared(shared + 4112, words, 4);",
        {},
        "4 bytes at shared offset 4112, and the block has 4112",
    ),
    "shared address without its base": ("load_shared_x4(words, 16);", {}, "out of bounds"),
    "misaligned matrix row": ("load_matrices_x4(words, shared + 8);", {}, "misaligned: shared offset 8"),
    "too much shared memory": ("", {"shared_bytes": 227 * 1024 + 1}, "too much shared memory: 232449 bytes"),
    "misaligned box": (LOAD.replace("2d(shared", "2d(shared + 64"), LOADS | ONE, "no multiple of 128"),
    "box past shared memory": (
        LOAD.replace("2d(shared", "2d(barrier"),
        LOADS | ONE,
        "128 bytes at shared offset 4096",
    ),
    "misaligned coordinate": (LOAD.replace("0, 0, 0", "1, 0, 0"), LOADS | ONE, "misaligned: coordinate 1"),
    "map larger than its tensor": (
        LOAD.replace("0, 0, 0", "0, 10, 0") + "barrier_wait(barrier, 0);",
        ONE | {"map": Map(4, (4, 17), (4, 8))},
        "tma_load_2d is out of bounds: 16 bytes at offset 256",
    ),
    "map of another rank": (LOAD, ONE | {"map": Map(4, (4, 4, 4), (4, 4, 2))}, "a tiled map of rank 3"),
    "map never encoded": (LOAD, ONE, "never encoded"),
    "copy of a map": (
        "tensor_map copy = args.map; tma_prefetch_map(&copy);",
        LOADS,
        "not in the kernel's parameter",
    ),
    "walk from outside the corners": (
        "tma_load_im2col_4d(shared, &args.map, barrier, 0, 3, 0, 0, 0, 0, 0);",
        {"map": Map(4, (4, 4, 4, 1), (4, 8), corners=((-1, -1), (-1, -1)))},
        "outside the map's corners -1 and 2",
    ),
    "store at a negative place": (
        "tma_store_4d(&args.map, shared, 0, -1, 0, 0);",
        STORES,
        "must not be negative",
    ),
    "store without async_fence": (
        "store_shared(shared + 4 * thread, words, 4); if (thread == 0) async_fence(); sync_warp();"
        "if (thread == 0) tma_store_4d(&args.map, shared, 0, 0, 0, 0);",
        STORES,
        "has not shown by async_fence",
    ),
    "load over what a thread is loading": (
        "load_shared_x4(words, shared + 112);" + LOAD,
        LOADS | ONE,
        "overwrites shared offset 112, which thread 0 may still be loading",
    ),
    "load over what no finished wgmma has used": (
        MULTIPLY + "load_shared_x4(words, shared); wgmma_wait(0); sync_block();"
        "make_barrier(barrier, 1); if (thread == 0) tma_load_2d(shared, &args.map, barrier, 0, 0, 0);",
        LOADS | GROUP,
        "overwrites shared offset 0, which thread .* may still be loading",
    ),
    "exit during a load": (LOAD, LOADS | ONE, "exits with a copy outstanding.* tma_load_2d"),
    "exit during a thread's copy": (
        "async_copy(shared, args.in, 16, true); async_copy_commit(); async_copy_wait(1);",
        ONE,
        "exits with 1 async_copy in flight",
    ),
    "exit during a store": (
        "tma_store_4d(&args.map, shared, 0, 0, 0, 0); tma_store_commit(); tma_store_wait_read(1);",
        STORES | ONE,
        "exits with a copy outstanding.* tma_store_4d",
    ),
    "block that may not have started": (
        "cluster_barrier_arrive(cluster_address(barrier, 1 - cluster_rank()));",
        PAIR,
        "before a cluster sync",
    ),
    "block that has exited": (
        "make_barrier(barrier, 1); sync_cluster(); if (cluster_rank() == 1) return; sync_cluster();"
        "cluster_barrier_arrive(cluster_address(barrier, 1));",
        PAIR,
        "reaches block 1, which has exited",
    ),
    "rank beyond the cluster": ("cluster_address(shared, 2);", PAIR, "rank 2 in a cluster of 2"),
    "another block's address in a plain store": (
        "store_shared(cluster_address(shared, 1 - cluster_rank()), words, 4);",
        PAIR,
        "out of bounds",
    ),
    "cluster that does not divide the grid": (
        "",
        {"blocks": 3, "cluster": 2},
        "clusters of 2 in a grid of 3",
    ),
    "cluster too large": ("", {"blocks": 9, "cluster": 9}, "1 to 8 blocks"),
    "load before the earlier kernels end": (
        "load_global(words, args.in, 4);",
        {"overlap": True},
        "before wait_for_earlier_kernels",
    ),
    "copy before the earlier kernels end": (
        LOAD,
        LOADS | ONE | {"overlap": True},
        "before wait_for_earlier_kernels",
    ),
    "lanes that diverge": ("if (thread < 16) elect_one(); else sync_warp();", {}, "threads diverge"),
    "lane that has left": ("if (thread != 5) warp_broadcast(1, 0);", {}, "needs all 32 threads, but only 31"),
    "wgmma without its fence": ("wgmma_from_shared(sums, tile, tile, true);", GROUP, "without a wgmma_fence"),
    "wgmma without async_fence": (
        "store_shared(shared, words, 4); sync_block();" + MULTIPLY + "wgmma_wait(0);",
        GROUP,
        "wgmma's A reads shared offset 0, .* has not shown by async_fence",
    ),
    "wgmma past shared memory": (
        MULTIPLY.replace("tile, true", "tile + 256, true") + "wgmma_wait(0);",
        GROUP,
        "wgmma's B is out of bounds",
    ),
    "wgmma with a descriptor for each warp": (
        MULTIPLY.replace("tile, true", "tile + thread / 32, true") + "wgmma_wait(0);",
        GROUP,
        "threads diverge",
    ),
    "wgmma never waited for": (MULTIPLY + "wgmma_wait(1);", GROUP, "exits with 1 wgmma in flight"),
    "sums held too early": (MULTIPLY + "wgmma_wait(1); wgmma_hold(sums);", GROUP, "has yet to write"),
    "A registers changed in flight": (
        MULTIPLY.replace("shared(sums, tile", "registers(sums, words") + "words[2]++; wgmma_wait(0);",
        GROUP,
        "A registers were changed",
    ),
    "register count that is none": (
        "warpgroup_shrink_registers(36);",
        GROUP,
        "a multiple of 8 from 24 to 256",
    ),
    "shrinking to more": (
        "warpgroup_shrink_registers(176);",
        {"threads": 384},
        "the warpgroup has 168 registers",
    ),
    "registers beyond the pool": (
        "if (thread < 128) warpgroup_shrink_registers(40); else warpgroup_grow_registers(240);",
        {"threads": 384},
        "deadlock.*registers that no warpgroup gives up",
    ),
}


@pytest.mark.parametrize("slip", SLIPS)
def test_a_slip_is_reported_and_spoils_nothing(slip, run, driver, capfd):
    body, options, report = SLIPS[slip]
    with pytest.raises(CudaError, match=f"wk_slip.*{report}") as raised:
        run(body, **options)
    assert str(raised.value).removeprefix(f"{raised.value.name}: ") in capfd.readouterr().err
    assert driver.c.wk_sim_live_allocations() == 0

    copied = run(LOAD + "barrier_wait(barrier, 0); dump_shared(args.out, 128, 1);", **LOADS, **ONE)
    assert copied[:32].tolist() == DATA[:32].tolist()


def test_shared_memory_starts_poisoned_in_every_block(run):
    body = "dump_shared(args.out + 32 * block_index(), 128, 1); fill_shared(args.in, 128, 1);"
    assert set(run(body, blocks=2, **ONE)) == {POISON}


def test_a_load_spoils_its_place_at_once_and_lands_at_the_wait(run):
    body = "fill_shared(args.in, 128, 1);" + LOAD + "dump_shared(args.out, 128, 1);"
    out = run(body + "barrier_wait(barrier, 0); dump_shared(args.out + 32, 128, 1);", **LOADS, **ONE)
    assert out.tolist() == [POISON] * 32 + DATA[:32].tolist()


def test_a_threads_copy_spoils_its_place_at_once_and_lands_at_the_wait(run):
    body = "fill_shared(args.in, 16, 1); async_copy(shared, args.in + 4, 16, true); async_copy_commit();"
    body += "async_copy_wait(1); dump_shared(args.out, 16, 1);"
    out = run(body + "async_copy_wait(0); dump_shared(args.out + 4, 16, 1);", **ONE)
    assert out[:8].tolist() == [POISON] * 4 + DATA[4:8].tolist()


def test_a_store_reads_at_its_wait(run):
    body = "fill_shared(args.in, 128, 1); async_fence(); tma_store_4d(&args.map, shared, 0, 0, 0, 0);"
    out = run(
        body + "tma_store_commit(); fill_shared(args.in + 32, 128, 1); tma_store_wait_read(0);",
        **STORES,
        **ONE,
    )
    assert out.tolist() == DATA[32:].tolist() + [UNWRITTEN] * 32


def test_wgmma_reads_and_writes_at_its_wait(run):
    def fill(value):
        return f"words[0] = pack_f16({value}, {value}); sync_block();" + (
            "for (int at = 4 * thread; at < 2048; at += 512) store_shared(shared + at, words, 4);"
            "async_fence(); sync_block();"
        )

    body = fill(1) + MULTIPLY + "wgmma_wait(1); args.out[0] = sums[0];" + fill(2)
    assert run(body + "wgmma_wait(0); args.out[1] = sums[0];", **GROUP)[:2].tolist() == [0, 16 * 2 * 2]


def test_each_call_keeps_its_own_a_registers(run):
    """The second call sets its registers while the first one's wgmma is in flight, which is legal."""
    body = "for (int at = 4 * thread; at < 256; at += 512) store_shared(shared + at, args.in + 1, 4);"
    body += "async_fence(); sync_block(); start_wgmma(sums, tile, 1); start_wgmma(sums, tile, 2);"
    assert run(body + "wgmma_wait(0); args.out[0] = sums[0] * 0x1p24F;", **GROUP)[0] == 8 * 1 + 8 * 2


def test_a_wait_for_earlier_kernels_passes_through_a_sync(run):
    body = "if (thread == 0) wait_for_earlier_kernels(); sync_block(); args.out[thread] = args.in[thread];"
    assert run(body, seeds=range(4), threads=64, overlap=True).tolist() == [DATA.tolist()] * 4


@pytest.mark.parametrize("shape", [{"threads": 4}, {"threads": 128}, {"threads": 1, "blocks": 4}])
def test_the_seed_picks_the_order(run, shape):
    winners = run(
        "args.out[0] = thread / (THREADS == 128 ? 32 : 1) + block_index();", [*range(32)] * 2, **shape
    )
    assert set(winners[:, 0]) == {0, 1, 2, 3}
    assert winners[:32, 0].tolist() == winners[32:, 0].tolist()
