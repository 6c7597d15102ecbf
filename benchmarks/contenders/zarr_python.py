"""Loaders written on zarr-python alone."""

import asyncio
from collections.abc import Iterator

import numpy as np
import obstore.store
import zarr
from zarr.abc.store import Store
from zarr.core.sync import sync

from benchmarks.contenders import Epoch, Task
from benchmarks.contenders.windows import deal, plan_windows

PIPELINES = {
    "batched": "zarr.core.codec_pipeline.BatchedCodecPipeline",
    "fused": "zarr.core.codec_pipeline.FusedCodecPipeline",
    "zarrs": "zarrs.ZarrsCodecPipeline",
}


def configure(pipeline: str, requests: int = 10) -> None:
    zarr.config.set({"codec_pipeline.path": PIPELINES[pipeline], "async.concurrency": requests})


def open_store(task: Task) -> Store:
    if task.remote:
        client = obstore.store.HTTPStore.from_url(task.root, client_options={"allow_http": True})
        return zarr.storage.ObjectStore(client, read_only=True)
    return zarr.storage.LocalStore(task.root, read_only=True)


def open_array(task: Task) -> zarr.Array:
    (stored,) = task.workload.arrays
    return zarr.open_array(open_store(task), path=stored.name, mode="r", zarr_format=3)


def random_rows(task: Task, pipeline: str) -> Epoch:
    """The obvious loader: index the array with each batch of a full permutation."""
    configure(pipeline)

    def epoch(seed: int) -> Iterator[np.ndarray]:
        array, size = open_array(task), task.workload.batch_size
        order = np.random.default_rng(seed).permutation(task.workload.n_rows)
        for start in range(0, len(order), size):
            yield np.asarray(array.oindex[order[start : start + size]])

    return epoch


def _read_serial(array: zarr.Array, ranges: list[slice]) -> np.ndarray:
    return np.concatenate([array[rows] for rows in ranges])


def _read_gathered(array: zarr.Array, ranges: list[slice]) -> np.ndarray:
    async def gather() -> list:
        return await asyncio.gather(*(array.async_array.getitem(rows) for rows in ranges))

    return np.concatenate(sync(gather()))


def _read_indexed(array: zarr.Array, ranges: list[slice]) -> np.ndarray:
    rows = np.r_[tuple(sorted(ranges, key=lambda part: part.start))]
    return np.asarray(array.oindex[rows])


READS = {"serial": _read_serial, "gathered": _read_gathered, "indexed": _read_indexed}


def windows(task: Task, reads: str, pipeline: str = "fused") -> Epoch:
    """Read a window as slices in turn, as concurrent slices or as one selection; then deal it."""
    configure(pipeline)

    def epoch(seed: int) -> Iterator[list[np.ndarray]]:
        array, rng = open_array(task), np.random.default_rng(seed)
        for ranges in plan_windows(task.workload, rng):
            yield from deal([READS[reads](array, ranges)], task.workload, rng)

    return epoch
