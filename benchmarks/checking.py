"""Checks a loader's rows against digests that were taken before the data was stored."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workloads import Stored, Workload


class WrongRows(Exception):
    """A loader ran, but did not deliver the epoch that was asked for."""


def digests_path(folder: Path, stored: Stored) -> Path:
    return folder / f"{stored.name}.digests.npy"


def parts(batch: Any) -> list[Any]:
    """The arrays of a batch, whether it is one array or several."""
    return list(batch) if isinstance(batch, tuple | list) else [batch]


@functools.cache
def _weights(n_words: int) -> np.ndarray:
    return np.random.PCG64(n_words).random_raw(n_words) | np.uint64(1)


def digest_rows(rows: Any) -> np.ndarray:
    """One 64-bit number for each row, which depends on all of its bytes and their order."""
    words = np.ascontiguousarray(rows).reshape(len(rows), -1).view(np.uint32)
    return np.einsum("ij,j->i", words, _weights(words.shape[1]))


def check_rows(batches: Iterable[Any], workload: Workload, folder: Path, *, whole: bool) -> None:
    """Raise `WrongRows` unless the batches are the workload's epoch, or part of it if not `whole`.

    The digests of paired arrays are added up, so a row with another row's label is wrong too.
    """
    expected = np.sum([np.load(digests_path(folder, array)) for array in workload.arrays], axis=0)
    by_batch = [np.sum([digest_rows(part) for part in parts(batch)], axis=0) for batch in batches]
    if not by_batch:
        raise WrongRows("there were no batches")
    seen = np.concatenate(by_batch)
    if whole and len(seen) != len(expected):
        raise WrongRows(f"{len(seen):,} rows arrived instead of {len(expected):,}")
    if not (whole and np.array_equal(np.sort(seen), np.sort(expected))):
        if n_unknown := np.count_nonzero(~np.isin(seen, expected)):
            raise WrongRows(f"{n_unknown:,} of {len(seen):,} rows are not in the data")
        if whole:
            raise WrongRows("some rows arrived twice and others never")
    if (usual_size := int(np.median([len(rows) for rows in by_batch]))) != workload.batch_size:
        raise WrongRows(f"batches hold {usual_size} rows instead of {workload.batch_size}")
    if not workload.shuffle and not np.array_equal(seen, expected[: len(seen)]):
        raise WrongRows("the rows are not in stored order")
    if workload.shuffle and _share_after_their_neighbour(seen, expected) > 0.5:
        raise WrongRows("the rows are not shuffled")


def _share_after_their_neighbour(seen: np.ndarray, expected: np.ndarray) -> float:
    """The share of the first rows that follow the row which they follow in the store."""
    order = np.argsort(expected)
    rows = order[np.searchsorted(expected, seen[:10_000], sorter=order)]
    return float(np.mean(np.diff(rows) == 1))
