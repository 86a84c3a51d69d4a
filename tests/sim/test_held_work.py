"""A non-blocking stream's work happens as late as it may."""

import ctypes
from ctypes import c_size_t

import pytest

pytestmark = pytest.mark.sim

WORD, PORTABLE, NON_BLOCKING = c_size_t(4), 1, 1


@pytest.mark.parametrize(("waits", "expected"), [(True, 7), (False, 0xFFFFFFFF)])
def test_a_download_that_does_not_wait_for_the_upload_gets_poison(driver, waits, expected):
    up, down = (driver.make("cuStreamCreate", NON_BLOCKING) for _ in range(2))
    event, memory = driver.make("cuEventCreate", 0), driver.make("cuMemAlloc_v2", WORD)
    source, result = (driver.make("cuMemHostAlloc", WORD, PORTABLE) for _ in range(2))
    sent, received = (ctypes.c_uint32.from_address(one.value) for one in (source, result))

    sent.value = received.value = 0
    driver.cuMemcpyHtoDAsync_v2(memory, source, WORD, up)
    driver.cuEventRecord(event, up)
    driver.cuMemcpyDtoDAsync_v2(memory, memory, WORD, up)
    sent.value = 7
    if waits:
        driver.cuStreamWaitEvent(down, event, 0)
    driver.cuMemcpyDtoHAsync_v2(result, memory, WORD, down)
    assert received.value == 0
    driver.cuStreamSynchronize(down)
    assert received.value == expected
    assert driver.c.wk_sim_held_work() == (1 if waits else 2)

    for pinned in (source, result):
        driver.cuMemFreeHost(pinned)
    assert driver.c.wk_sim_held_work() == 0
    driver.cuMemFree_v2(memory)
    driver.cuEventDestroy_v2(event)
    for stream in (up, down):
        driver.cuStreamDestroy_v2(stream)
