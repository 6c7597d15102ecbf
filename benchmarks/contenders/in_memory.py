"""The peers for arrays that are already in memory."""

import jax
import jax_dataloader
import torch
import zarr
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset

from benchmarks.contenders import Epoch, Task


def _load(task: Task) -> list:
    return [zarr.open_array(location, mode="r")[:] for location in task.locations]


def jax_loader(task: Task) -> Epoch:
    """jax-dataloader's own backend, which yields NumPy batches."""
    jax.random.permutation(jax.random.key(0), 2)  # starting JAX is not the loader's work
    arrays = _load(task)
    return lambda seed: jax_dataloader.DataLoader(
        jax_dataloader.ArrayDataset(*arrays),
        backend="jax",
        batch_size=task.workload.batch_size,
        shuffle=True,
        generator=jax_dataloader.Generator().manual_seed(seed),
    )


def pytorch(task: Task, workers: int, threads: int) -> Epoch:
    """PyTorch's `DataLoader` as its tutorials use it, which collates row by row."""
    torch.set_num_threads(threads)
    tensors = [torch.from_numpy(array) for array in _load(task)]
    return lambda seed: DataLoader(
        TensorDataset(*tensors),
        batch_size=task.workload.batch_size,
        shuffle=True,
        num_workers=workers,
        generator=torch.Generator().manual_seed(seed),
    )


def pytorch_batch_sampler(task: Task, threads: int) -> Epoch:
    """PyTorch's `DataLoader` with automatic batching off, which indexes once a batch."""
    torch.set_num_threads(threads)
    dataset = TensorDataset(*(torch.from_numpy(array) for array in _load(task)))

    def epoch(seed: int) -> DataLoader:
        rows = RandomSampler(dataset, generator=torch.Generator().manual_seed(seed))
        batches = BatchSampler(rows, task.workload.batch_size, drop_last=False)
        return DataLoader(dataset, sampler=batches, batch_size=None)

    return epoch
