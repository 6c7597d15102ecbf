"""annbatch, whose authors advise zarrs for local files and zarr-python's pipeline for the rest."""

from collections.abc import Iterator

import numpy as np
import zarr
import zarrs  # noqa: F401 (loaded here, so that its import is not timed)
from annbatch import Loader

from benchmarks.contenders import Epoch, Task
from benchmarks.contenders.zarr_python import configure, open_array


def loader(task: Task, pipeline: str, requests: int = 10) -> Epoch:
    configure(pipeline, requests)
    zarr.config.set({"codec_pipeline.strict": True})  # zarrs must not fall back to Python unseen

    def epoch(seed: int) -> Iterator[np.ndarray]:
        batches = Loader(
            batch_size=task.workload.batch_size,
            chunk_size=task.workload.chunk_rows,
            preload_nchunks=task.workload.window,
            shuffle=task.workload.shuffle,
            rng=np.random.default_rng(seed),
            preload_to_gpu=False,
            to=None,
        ).add_dataset(open_array(task))
        return (batch["X"] for batch in batches)

    return epoch
