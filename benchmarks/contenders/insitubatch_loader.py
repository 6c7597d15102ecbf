"""insitubatch, over the obstore stores that it recommends."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from insitubatch import InSituDataset, obstore_store, open_geometries, split_by_chunk
from insitubatch.scheduler import reset_decode_pool

from benchmarks.contenders import N_CORES, Epoch, Task
from benchmarks.contenders.zarr_python import open_store


def loader(task: Task, max_inflight: int, prefetch_depth: int, thread_per_core: bool) -> Epoch:
    """Its unit is the stored file, so on shards its window is as many rows in whole shards."""
    workload, (stored,) = task.workload, task.workload.arrays
    assert workload.window is not None
    block_chunks = workload.window * workload.chunk_rows // (stored.shard_rows or stored.chunks[0])
    reset_decode_pool()  # the pool keeps the size of the first setting that a process tries

    def epoch(seed: int) -> Iterator[np.ndarray]:
        store = open_store(task) if task.remote else obstore_store(f"file://{task.root}")
        geometries = open_geometries(store, variables=[stored.name])
        dataset = InSituDataset(
            store,
            split_by_chunk(geometries[stored.name], fractions=(1.0, 0.0, 0.0)),
            geometries,
            batch_size=workload.batch_size,
            block_chunks=block_chunks,
            max_inflight=max_inflight,
            prefetch_depth=prefetch_depth,
            shuffle=workload.shuffle,
            seed=seed,
        )
        if thread_per_core:
            dataset.scheduler_config = replace(dataset.scheduler_config, decode_threads=N_CORES)
        return (batch.arrays[stored.name] for batch in dataset.train)

    return epoch
