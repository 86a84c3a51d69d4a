"""Reading and writing .npy files, through a convolution that changes nothing."""

import io
import os
import resource

import numpy as np
import pytest

from commands import conv, conv_files, integers, save, succeeded

X = integers(2, 3, 4, 5, reach=100)
IDENTITY = np.eye(5, dtype=np.float32).reshape(5, 1, 1, 5)


def encode(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


def with_header(header):
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header.encode() + X.tobytes()


def read_back(folder, content, *flags):
    return conv_files(folder, *flags, input=content, filter=IDENTITY)[0]


def read_badly(folder, content):
    return conv(*save(folder, input=content, filter=IDENTITY))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_versions(tmp_path, version):
    np.testing.assert_array_equal(read_back(tmp_path, encode(X, version)), X)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("ending", "<>")
@pytest.mark.parametrize("kind", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1"])
def test_types_and_orders(tmp_path, kind, ending, order):
    x = (X + 100 if kind[0] == "u" else X).astype(ending + kind, order=order)
    np.testing.assert_array_equal(read_back(tmp_path, x, "--dtype=f32"), x)


@pytest.mark.parametrize(
    "header",
    [
        "{'descr': '<f4', 'fortran_order': False, 'shape': (2L, 3L, 4L, 5L), }\n",
        "{u'descr': u'<f4', u'fortran_order': False, u'shape': (2, 3, 4, 5)} ",
        '{"shape":(2,3,4,5,),"fortran_order":False,"descr":"f4"}',
    ],
)
def test_headers_of_other_writers(tmp_path, header):
    np.testing.assert_array_equal(read_back(tmp_path, with_header(header)), X)


@pytest.mark.parametrize("name", ["python3.npy", "win64python2.npy"])
def test_old_files_of_numpy(tmp_path, test_data, name):
    bias = f"--bias={test_data}/npy/{name}"
    y, _ = conv_files(tmp_path, bias, input=X, filter=IDENTITY[:2])
    np.testing.assert_array_equal(y, X[..., :2] + 1)


@pytest.mark.parametrize(
    "name", ["py2-objarr.npy", "py2-np0-objarr.npy", "py3-objarr.npy", "py2-objarr.npz", "py3-objarr.npz"]
)
def test_numpys_pickles_are_refused_by_name(test_data, name):
    conv(f"--bias={test_data}/npy/{name}").assert_refused("such as .npz" if "npz" in name else "object array")


def with_shape(shape):
    return with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}")


BROKEN = {
    "is empty": b"",
    "is not a .npy file": b"1,2,3\n4,5,6\n",
    "zip archive": b"PK\3\4" + bytes(40),
    "version 4.0": b"\x93NUMPY\4\0" + encode(X)[8:],
    "ends inside its header": encode(X)[:50],
    "needs 480 bytes of data, and it has 479": encode(X)[:-1],
    "one array alone": encode(X) * 2,
    "object array": encode(X.astype(object)),
    "complex": encode(X.astype(np.complex64)),
    "strings": encode(X.astype(str)),
    "structured": encode(np.zeros(3, "f4,i4")),
    "more than 8 axes": encode(np.zeros((1,) * 9)),
    "has 0 axes": encode(np.zeros(())),
    "more than 2^63 bytes": with_shape("(4294967296, 4294967296, 4, 5)"),
    "expected a shape of sizes": with_shape("(-2, 3, 4, 5)"),
    "from 0 to 2^63 - 1": with_shape("(99999999999999999999, 3, 4, 5)"),
    "expected a dictionary": with_header("{'descr': '<f4', 'shape': (2, 3, 4, 5)}"),
    "once each": with_shape("(6, 20), 'shape': (2, 3, 4, 5)"),
}


@pytest.mark.parametrize("words", BROKEN)
def test_broken_files(tmp_path, words):
    read_badly(tmp_path, BROKEN[words]).assert_refused("--input=", words)


def test_every_truncation_of_a_header(tmp_path):
    header = "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3, 4, 5)}"
    for length in range(len(header)):
        read_badly(tmp_path, with_header(header[:length])).assert_refused("damaged")


def test_input_from_a_pipe(tmp_path):
    x = integers(40, 20, 20, 5)
    flags = ["--input=/dev/stdin", *save(tmp_path, filter=IDENTITY), f"--output={tmp_path}/y.npy"]
    succeeded(conv(*flags, input=encode(x)))
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), x)


def test_the_output_may_replace_the_input_through_a_link_and_keeps_its_mode(tmp_path):
    files = save(tmp_path, input=X, filter=IDENTITY)
    (tmp_path / "input.npy").chmod(0o640)
    (tmp_path / "link.npy").symlink_to("input.npy")
    succeeded(conv(*files, "--alpha=2", "--output=link.npy", cwd=tmp_path))
    np.testing.assert_array_equal(np.load(tmp_path / "input.npy", mmap_mode="r"), 2 * X)
    assert (tmp_path / "input.npy").stat().st_mode & 0o777 == 0o640
    assert (tmp_path / "link.npy").is_symlink()
    assert sorted(os.listdir(tmp_path)) == ["filter.npy", "input.npy", "link.npy"]


def test_output_into_a_pipe(tmp_path):
    reading, writing = os.pipe()
    with open(reading, "rb") as pipe:
        files = save(tmp_path, input=X, filter=IDENTITY)
        outcome = conv(*files, f"--output=/dev/fd/{writing}", pass_fds=[writing])
        os.close(writing)
        succeeded(outcome)
        np.testing.assert_array_equal(np.load(io.BytesIO(pipe.read())), X)


@pytest.mark.parametrize("flags", [[], ["--save-workspace"]])
def test_a_write_that_fails_leaves_no_file_and_the_old_output(tmp_path, flags):
    def limit_files():
        """The input and the filter fit, and the output does not."""
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    (tmp_path / "y.npy").write_text("old")
    outcome = conv("--out-dtype=s32", "--output=y.npy", *flags, cwd=tmp_path, preexec_fn=limit_files)
    assert (outcome.status, outcome.stdout) == (4, "")
    assert ".npy cannot be written: File too large" in outcome.stderr
    assert os.listdir(tmp_path) == ["y.npy"]
    assert (tmp_path / "y.npy").read_text() == "old"
