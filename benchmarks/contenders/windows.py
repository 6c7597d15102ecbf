"""The window shuffle that the hand-written contenders share."""

from collections.abc import Iterator

import numpy as np

from benchmarks.workloads import Workload


def chunk_slice(workload: Workload, chunk: int, n_chunks: int = 1) -> slice:
    """The rows of a run of chunks."""
    start = chunk * workload.chunk_rows
    return slice(start, min(start + n_chunks * workload.chunk_rows, workload.n_rows))


def count_chunks(workload: Workload) -> int:
    return -(-workload.n_rows // workload.chunk_rows)


def plan_windows(workload: Workload, rng: np.random.Generator) -> list[list[slice]]:
    """The row ranges of each window: a range a chunk, or one range if the order is kept."""
    assert workload.window is not None
    starts = range(0, count_chunks(workload), workload.window)
    if not workload.shuffle:
        return [[chunk_slice(workload, start, workload.window)] for start in starts]
    chunks = [chunk_slice(workload, i) for i in rng.permutation(count_chunks(workload)).tolist()]
    return [chunks[start : start + workload.window] for start in starts]


def deal(
    window: list[np.ndarray], workload: Workload, rng: np.random.Generator
) -> Iterator[list[np.ndarray]]:
    """The batches of one window of aligned arrays. Unshuffled batches are views, at no cost."""
    size, n_rows = workload.batch_size, len(window[0])
    if not workload.shuffle:
        for start in range(0, n_rows, size):
            yield [array[start : start + size] for array in window]
        return
    order = rng.permutation(n_rows)
    for start in range(0, n_rows, size):
        rows = order[start : start + size]
        yield [array.take(rows, axis=0) for array in window]
