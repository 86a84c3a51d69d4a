"""The programs of examples/, run as a reader would run them."""

from compiler import output_of


def test_conv_int4(target, build):
    """Each tap inside the image adds 32 * 1 * 2, and alpha is 1/96."""
    corner, edge, middle = (round(taps * 64 / 96) for taps in (4, 6, 9))
    printed = output_of(build / "conv_int4", env=target.environment)
    assert printed == f"corner {corner}, edge {edge}, middle {middle}\n"
