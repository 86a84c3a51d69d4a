"""The samples of docs/python.md, one after another. on_a_gpu.py runs those for CuPy."""

from manual import samples


def test_the_samples_run():
    names = {}
    for sample in samples("python.md", "python"):
        if "cupy" not in sample:
            exec(sample, names)
    assert names["y"].shape == (2, 8, 16, 16)
