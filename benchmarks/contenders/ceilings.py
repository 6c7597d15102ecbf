"""Not loaders but bounds on them: the work that no loader can avoid, and the server's capacity."""

import asyncio
import math
import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import numcodecs
import numpy as np
import zarr

from benchmarks.contenders import N_CORES, Epoch, Task
from benchmarks.contenders.windows import count_chunks

CODECS = {"zstd": numcodecs.Zstd(), "blosc-lz4": numcodecs.Blosc()}


def _encoded_chunks(task: Task) -> list[bytes]:
    """The stored bytes of every chunk, cut out of their shards if there are any."""
    (stored,) = task.workload.arrays
    paths = Path(task.locations[0], "c").rglob("*")
    files = [path.read_bytes() for path in paths if path.is_file()]
    if stored.shard_rows is None:
        return files
    index_bytes = 16 * stored.shard_rows // stored.chunks[0]  # a four-byte checksum follows it
    return [
        shard[offset : offset + size]
        for shard in files
        for offset, size in np.frombuffer(shard[-index_bytes - 4 : -4], "<i8")
        .reshape(-1, 2)
        .tolist()
        if offset >= 0
    ]


def limit(task: Task) -> Epoch:
    """One decode of each chunk and one gather of each row, from memory, on one thread.

    The race divides its time by the number of cores. Chunks that split a row are not put back
    together, so the batches have the right size but not the right values.
    """
    workload, (stored,) = task.workload, task.workload.arrays
    assert workload.window is not None
    numcodecs.blosc.use_threads = False
    decode, chunks = CODECS[stored.codec].decode, _encoded_chunks(task)
    window_rows = workload.window * workload.chunk_rows
    window = np.ones((window_rows, *stored.shape[1:]), zarr.open_array(task.locations[0]).dtype)
    slots = window.reshape(-1, math.prod(stored.chunks))
    run = len(slots) if stored.codec == "zstd" else 1  # joined zstd frames decode in one call
    decodes = [
        [
            (b"".join(group[i : i + run]), slots[: len(group)][i : i + run])
            for i in range(0, len(group), run)
        ]
        for group in (chunks[i : i + len(slots)] for i in range(0, len(chunks), len(slots)))
    ]
    order = np.random.default_rng(0).permutation(window_rows)
    batches = np.split(order, window_rows // workload.batch_size)

    def epoch(seed: int) -> Iterator[np.ndarray]:
        for index, calls in enumerate(decodes):
            for encoded, destination in calls:
                decode(encoded, destination)
            rows_left = workload.n_rows - index * window_rows
            for rows in batches[: math.ceil(rows_left / workload.batch_size)]:
                yield window.take(rows, axis=0)

    return epoch


def limit_on_threads(task: Task) -> Epoch:
    """The limit's work once on every core at the same time, to show how well the cores scale."""
    own, *others = (limit(task) for _ in range(N_CORES))

    def epoch(seed: int) -> Iterator[np.ndarray]:
        with ThreadPoolExecutor(N_CORES) as threads:
            runs = [threads.submit(deque, other(seed), 0) for other in others]
            yield from own(seed)
            for run in runs:
                run.result()

    return epoch


def bare_requests(task: Task, connections: int) -> Epoch:
    """Fetch every chunk and decode nothing, to show how much the HTTP server can give."""
    url = urlsplit(task.locations[0])

    async def fetch(chunks: Iterator[int]) -> None:
        reader, writer = await asyncio.open_connection(url.hostname, url.port, limit=2**20)
        for chunk in chunks:
            writer.write(f"GET {url.path}/c/{chunk}/0 HTTP/1.1\r\n\r\n".encode())
            head = await reader.readuntil(b"\r\n\r\n")
            if not head.startswith(b"HTTP/1.1 200"):
                raise OSError(f"chunk {chunk}: {head.splitlines()[0].decode()}")
            await reader.readexactly(int(re.findall(rb"Content-Length: (\d+)", head)[0]))
        writer.close()

    async def fetch_all() -> None:
        chunks = iter(range(count_chunks(task.workload)))
        await asyncio.gather(*(fetch(chunks) for _ in range(connections)))

    def epoch(seed: int) -> Iterator[range]:
        asyncio.run(fetch_all())
        yield range(task.workload.n_rows)

    return epoch
