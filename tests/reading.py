"""Read an array in every way that a user can, and compare."""

import os
from pathlib import Path

import numpy as np
import pytest

from zarrnb import DataLoader, stream_chunks


def sample_stores():
    """The folder of stores that other software wrote."""
    if not os.environ.get("ZARRNB_SAMPLES"):
        pytest.skip("ZARRNB_SAMPLES does not name the folder of public sample files")
    return Path(os.environ["ZARRNB_SAMPLES"]) / "stores"


def epoch(data, **options):
    """All batches of one epoch, joined."""
    return np.concatenate(list(DataLoader(data, "numpy", **{"batch_size": 7, **options})))


def assert_same(found, expected):
    expected = np.asarray(expected)
    assert found.shape == expected.shape
    if expected.dtype.hasobject:
        assert found.tolist() == expected.tolist()
    else:
        assert found.dtype == expected.dtype.newbyteorder("=")
        assert found.tobytes() == expected.astype(found.dtype).tobytes()


def assert_reads(source, expected):
    """Shuffled batches, streamed chunks and scattered rows all give `expected`."""
    n_rows = len(expected)
    loader = DataLoader((source, np.arange(n_rows)), "numpy", n_rows // 3 + 1, True, window=2)
    values, rows = map(np.concatenate, zip(*loader, strict=True))
    assert sorted(rows) == list(range(n_rows))
    assert_same(values, expected[rows])
    seen = np.zeros(expected.shape, int)
    for chunk in stream_chunks(source):
        assert_same(chunk.data, expected[chunk.slices])
        seen[chunk.slices] += 1
    assert (seen == 1).all()
    assert_same(source[rows[:9]], expected[rows[:9]])
