"""warpknit info, with and without a driver and NVRTC."""

import json
import re

from commands import succeeded, warpknit


def info(settings):
    """The text and the JSON."""
    text = succeeded(warpknit("info", settings=settings)).stdout
    return text, json.loads(succeeded(warpknit("info", "--json", settings=settings)).stdout)


def test_without_driver_and_nvrtc(tmp_path):
    absent = str(tmp_path / "absent.so")
    cache = str(tmp_path / 'my "cache"')
    text, found = info({"WARPKNIT_DRIVER": absent, "WARPKNIT_NVRTC": absent, "WARPKNIT_CACHE": cache})
    assert re.search(r"CUDA driver: +not found", text)
    assert re.search(r"NVRTC: +not found", text)
    assert (found["driver"], found["nvrtc"], found["cache_folder"]) == (None, None, cache)
    assert "WARPKNIT_DRIVER" in found["gpu_advice"]
    assert "WARPKNIT_NVRTC" in found["nvrtc_advice"]
    for line in (found["gpu_advice"], found["nvrtc_advice"], cache, found["tuning_file"]):
        assert line in text
    (cpu,) = found["results"]
    assert f"\ncpu: {cpu['model']}\n" in text


def test_with_driver_and_nvrtc(cuda):
    text, found = info(cuda.settings)
    assert "not found" not in text
    assert (found["gpu_advice"], found["nvrtc_advice"]) == (None, None)
    assert re.search(rf"CUDA driver: +{found['driver']}\n", text)
    gpu = found["results"][0]
    assert (gpu["name"], found["results"][-1]["name"]) == ("cuda:0", "cpu")
    assert f"cuda:0: {gpu['model']}\n" in text
    assert re.search(rf"compute capability +{gpu['compute_capability'] / 10}\n", text)
    assert re.search(rf"multiprocessors +{gpu['processors']}\n", text)
    assert gpu["memory_bytes"] > gpu["shared_bytes_per_block"] >= 48 * 1024


def test_with_a_driver_but_no_nvrtc(cuda, tmp_path):
    settings = {**cuda.settings, "WARPKNIT_NVRTC": str(tmp_path / "absent.so")}
    _, found = info(settings)
    assert (found["nvrtc"], found["results"][0]["name"]) == (None, "cuda:0")
    outcome = warpknit("conv", settings={**settings, "WARPKNIT_CACHE": str(tmp_path)})
    assert (outcome.status, outcome.stdout) == (3, "")
    assert re.search(r"NVRTC.*--device=cpu", outcome.stderr)


def test_a_cache_that_the_group_can_write_to_gets_advice(tmp_path):
    tmp_path.chmod(0o775)
    text, found = info({"WARPKNIT_CACHE": str(tmp_path)})
    assert found["cache_folder"] is None
    assert "chmod go-w" in text
