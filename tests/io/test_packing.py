"""Model files are compact, lose no bit, and cannot be made to take much memory."""

import gzip
import json
import tracemalloc

import numpy as np
import pytest

import gpusvm
from gpusvm._io.values import Decoder, Encoder

from ..support.archives import edit_archive
from ..support.oracle import blobs

NOISE = np.random.default_rng(0).normal(size=(40, 50))


def with_last(array, value):
    array = array.copy()
    array[-1, -1] = value
    return array


ARRAYS = {  # Each with the most bytes for an entry
    "float64": (NOISE, 8),
    "from float32": (NOISE.astype(np.float32).astype(float), 4),
    "from float16": (NOISE.astype(np.float16).astype(np.float32), 2),
    "pixels": (np.rint(np.abs(NOISE) * 50), 1),
    "indices": (np.arange(2000), 2),
    "huge integers": (np.arange(2000) + 2**53, 8),
    "unsigned": (np.arange(2000, dtype=np.uint64) - np.uint64(5), 8),
    "mostly zeros": (np.where(NOISE > 2, NOISE, 0), 0.5),
    "all zeros": (np.zeros((40, 50)), 1 / 8),
    "by columns": (np.where(NOISE > 0, NOISE, 0).T, 4.5),
    "strided": (NOISE[::2, ::-1], 8),
    "other byte order": (np.rint(NOISE + 9).astype(">f8"), 1),
    "a late fraction": (with_last(np.rint(NOISE), 0.1), 8),
    "a negative zero": (with_last(np.ones((40, 50)), -0.0), 2),
    "not finite": (np.resize([np.nan, -np.nan, np.inf, -np.inf, 0], 2000), 2),
    "beyond float32": (np.resize([1e300, 5e-324], 2000), 8),
}


@pytest.mark.parametrize("case", ARRAYS)
def test_every_bit_comes_back_from_fewer_bytes(case):
    (array, most), encoder = ARRAYS[case], Encoder()
    text = json.dumps(encoder.encode(array))
    assert sum(member.nbytes for member in encoder.arrays.values()) <= most * array.size
    again = Decoder(encoder.arrays, array.nbytes).decode(json.loads(text))
    assert (again.dtype, again.shape) == (array.dtype, array.shape)
    assert again.tobytes() == array.tobytes()
    assert np.isfortran(again) == np.isfortran(array)


@pytest.mark.parametrize("multi_class", ["ovr", "ovo"])
def test_a_model_of_many_classes_is_smaller_in_its_file(tmp_path, multi_class):
    X, y = blobs(600, 48, classes=30)
    model = gpusvm.SVC(C=10, multi_class=multi_class).fit(X.astype(np.float32), y)
    gpusvm.save(model, path := tmp_path / "model")
    again, names = gpusvm.load(path), ["support_vectors_", "dual_coef_"]
    assert path.stat().st_size < 0.7 * sum(getattr(model, name).nbytes for name in names)
    for name in names:
        assert getattr(again, name).tobytes() == getattr(model, name).tobytes()


@pytest.fixture
def path(tmp_path):
    gpusvm.save(gpusvm.SVC().fit(*blobs(20)), tmp_path / "model")
    return tmp_path / "model"


def put_packed(path, dtype, shape, bits, values):
    def edit(header, members):
        members.update(bits=bits, values=values)
        parts = [dtype, {"tuple": shape}, "C", {"array": "bits"}, {"array": "values"}]
        header["state"]["extra_"] = {"packed": parts}

    edit_archive(path, edit)


@pytest.mark.parametrize(
    ("dtype", "shape", "cause"),
    [
        ("<f8", [10**6, 10**6], "unpack to over 250 MB"),
        ("<U99999999", [8], "unpack to over 250 MB"),
        ("<f8", [10**7], "a bit for each entry"),
        ("<f8", [-8], "no proper shape"),
        ("<f8", ["a", 10**10], "no proper shape"),
        ("<f8", [8], "a value for each bit"),
        ("O", [8], "does not hold numbers"),
    ],
)
def test_a_packed_array_is_checked_before_it_is_unpacked(path, dtype, shape, cause):
    put_packed(path, dtype, shape, np.array([255], np.uint8), np.ones(1))
    with pytest.raises(ValueError, match=cause):
        gpusvm.load(path)


def test_compression_does_not_multiply_the_limit(path):
    put_packed(path, "<f8", [40_000_000], np.zeros(5_000_000, np.uint8), np.ones(0))
    (small := path.with_suffix(".gz")).write_bytes(gzip.compress(path.read_bytes()))
    tracemalloc.start()
    with pytest.raises(ValueError, match="unpack to over 250 MB"):
        gpusvm.load(small)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


def test_a_sparse_matrix_cannot_be_a_shape_alone(path):
    empty = {"csr_matrix": [{"tuple": [10**10, 10**10]}]}
    edit_archive(path, lambda header, _: header["state"].update(extra_=empty))
    with pytest.raises(ValueError, match="'csr_matrix' is unknown or malformed"):
        gpusvm.load(path)
