"""Writes the arrays that the workloads describe, each with a digest of every row."""

import functools
import json
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import zarr
from zarr.codecs import BloscCodec, GzipCodec, TransposeCodec, ZstdCodec

from benchmarks.checking import digest_rows, digests_path
from benchmarks.workloads import Stored

BLOCK_VALUES = 2**24  # generated at once, so that no array has to fit in memory

Shape = tuple[int, ...]


def table(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """Eight normal columns rounded to two decimals, then small integers."""
    n_rows, n_columns = shape
    columns = [rng.normal(size=(n_rows, 8)).round(2), rng.integers(0, 10, (n_rows, n_columns - 8))]
    return np.concatenate(columns, axis=1, dtype=np.float32)


@functools.cache
def photos() -> np.ndarray:
    from sklearn.datasets import load_sample_images

    return np.stack(load_sample_images().images)


def images(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """Random crops of scikit-learn's two sample photos."""
    crops = np.lib.stride_tricks.sliding_window_view(photos(), shape[1:], axis=(1, 2, 3))
    return crops[tuple(rng.integers(0, n, shape[0]) for n in crops.shape[:4])]


def noise(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


CONTENTS: dict[str, Callable[[np.random.Generator, Shape], np.ndarray]] = {
    "table": table,
    "images": images,
    "noise": noise,
    "fields": lambda rng, shape: noise(rng, shape).cumsum(-1).cumsum(-2),
    "counts": lambda rng, shape: rng.integers(0, 16, shape, np.uint8).astype(np.float32),
    "labels": lambda rng, shape: rng.integers(0, 1000, shape, np.int32),
}


def compressor(stored: Stored) -> Any:
    """The codec at its library's usual level, in the spelling of the array's format."""
    if stored.zarr_format == 2:
        return {"zstd": numcodecs.Zstd(), "blosc-lz4": numcodecs.Blosc("lz4")}[stored.codec]
    return {
        "zstd": ZstdCodec(),
        "blosc-lz4": BloscCodec(cname="lz4", shuffle="shuffle"),
        "gzip": GzipCodec(),
        "none": None,
    }[stored.codec]


def create(stored: Stored, path: Path, dtype: np.dtype) -> zarr.Array:
    reverse_axes = TransposeCodec(order=tuple(reversed(range(len(stored.shape)))))
    return zarr.create_array(
        path,
        shape=stored.shape,
        dtype=dtype,
        chunks=stored.chunks,
        shards=(stored.shard_rows, *stored.shape[1:]) if stored.shard_rows else None,
        filters=[reverse_axes] if stored.transposed else None,
        compressors=compressor(stored),
        zarr_format=2 if stored.zarr_format == 2 else 3,
        overwrite=True,
    )


def link_shards(stored: Stored, path: Path) -> None:
    """Make every shard of a two-dimensional array a link to the first."""
    assert stored.shard_rows is not None
    for shard in range(1, math.ceil(stored.shape[0] / stored.shard_rows)):
        (path / f"c/{shard}").mkdir()
        os.link(path / "c/0/0", path / f"c/{shard}/0")


def write(stored: Stored, folder: Path) -> None:
    """Write one array. Its digests come last, so they also mark it as complete."""
    generate, rng = CONTENTS[stored.content], np.random.default_rng(0)
    n_rows, row_shape = stored.shape[0], stored.shape[1:]
    array = create(stored, folder / stored.name, generate(rng, (1, *row_shape)).dtype)
    file_rows = stored.shard_rows or stored.chunks[0]
    block_rows = file_rows * max(1, BLOCK_VALUES // (file_rows * math.prod(row_shape)))
    if stored.repeated:
        n_rows = min(n_rows, file_rows)
    digests = []
    for start in range(0, n_rows, block_rows):
        block = generate(rng, (min(block_rows, n_rows - start), *row_shape))
        array[start : start + len(block)] = block
        digests.append(digest_rows(block))
    if stored.repeated:
        link_shards(stored, folder / stored.name)
    partial = folder / f"{stored.name}.partial.npy"
    np.save(partial, np.concatenate(digests))
    partial.replace(digests_path(folder, stored))


def main(folder: Path, arrays: list[Stored]) -> None:
    zarr.open_group(folder, mode="a")  # insitubatch reads arrays only as members of a group
    for stored in arrays:
        if not digests_path(folder, stored).exists():
            print(f"Writing {stored.name}, of shape {stored.shape}", file=sys.stderr)
            write(stored, folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Stored.from_json(fields) for fields in json.loads(sys.argv[2])])
