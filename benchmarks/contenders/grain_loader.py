"""Grain, which has no Zarr source: its elements are chunks that TensorStore reads.

Grain's usual pipeline has a row as its element, and pays Python for each. This one keeps whole
chunks and windows as elements, and cuts them into batches last.
"""

from collections.abc import Iterable

import grain
import numpy as np

from benchmarks.contenders import Epoch, Task
from benchmarks.contenders.tensorstore_loop import open_arrays
from benchmarks.contenders.windows import chunk_slice, count_chunks


def _mix(window: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return window.take(rng.permutation(len(window)), axis=0)


def loader(task: Task, threads: int) -> Epoch:
    workload = task.workload
    options = grain.ReadOptions(threads, max(threads, workload.window or 0) if threads else 0)

    def epoch(seed: int) -> Iterable[np.ndarray]:
        (array,) = open_arrays(task, requests=max(threads, 1))
        windows = (
            grain.MapDataset.range(count_chunks(workload))
            .seed(seed)
            .shuffle()
            .map(lambda chunk: array[chunk_slice(workload, chunk)].read().result())
            .to_iter_dataset(options)
            .batch(workload.window, batch_fn=np.concatenate)
            .random_map(_mix)
        )
        windows = grain.experimental.ThreadPrefetchIterDataset(windows, prefetch_buffer_size=1)
        return grain.experimental.RebatchIterDataset(windows, batch_size=workload.batch_size)

    return epoch
