"""The Markdown of each generated part of the page."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from benchmarks.report import units
from benchmarks.report.targets import finishers, judge

Results = dict[str, Any]

TITLES = {
    "tensorstore": "TensorStore loop",
    "tensorstore-plain": "TensorStore loop, plain",
    "grain": "Grain",
    "zarr-windows": "zarr-python, windows",
    "zarr-rows": "zarr-python, random rows",
    "limit": "the limit",
    "limit-on-threads": "the limit, on real threads",
    "serial": "serial reader",
    "server": "bare requests, no decoding",
    "pytorch": "PyTorch",
    "pytorch-batch-sampler": "PyTorch, batch sampler",
    "device-put": "`numpy` backend and `device_put`",
    "on-device": "batches already on the device",
    "zarrnb-direct": "direct path",
    "zarrnb-general": "general path (a transposed array)",
    "zarrnb-with-labels": "paired with labels in chunks of 100,000 rows",
    "zarrnb-with-targets": "paired with 32 targets in chunks of 1,500 rows",
    "zarrnb-tenth": "direct path, a tenth of the rows",
    "zarrnb-start": "from the start",
    "zarrnb-resume": "resumed three batches from the end",
}


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(c.replace('|', '&#124;') for c in line)} |" for line in lines)


def _speed(entry: dict[str, Any]) -> str:
    return units.rate(entry["rows_per_s"])


def _failures(races: dict[str, Any]) -> str:
    return "".join(
        f"\n\n{TITLES.get(name, name)} fails on {workload}: `{entry['failure'].replace('`', '')}`"
        for workload, race in races.items()
        for name, entry in race["entries"].items()
        if "failure" in entry
    )


def _grid(races: dict[str, Any], cell: Callable[[dict], str], *, ceilings: bool = False) -> str:
    """One figure for each contender and workload."""
    rows = []
    for name in next(iter(races.values()))["entries"]:
        entries = [race["entries"][name] for race in races.values()]
        if ceilings or not any(entry.get("ceiling") for entry in entries):
            cells = ["fails" if "failure" in entry else cell(entry) for entry in entries]
            rows.append([TITLES.get(name, name), *cells])
    return table(["loader", *races], rows)


def speed(races: dict[str, Any]) -> str:
    return _grid(races, _speed, ceilings=True) + _failures(races)


def peak_memory(races: dict[str, Any]) -> str:
    return _grid(races, lambda entry: units.size(entry["added_bytes"]))


def first_batch(races: dict[str, Any]) -> str:
    return _grid(races, lambda entry: units.duration(entry["first_batch_s"]))


def details(races: dict[str, Any]) -> str:
    """Every figure of every contender, a row each."""
    header = ["workload", "loader", "rows/s", "epoch", "first batch", "peak memory added"]
    rows = []
    for workload, race in races.items():
        for name, entry in finishers(race).items():
            costs = [units.duration(entry["first_batch_s"]), units.size(entry["added_bytes"])]
            epoch = "in part" if entry["max_batches"] else units.duration(entry["seconds"])
            figures = [_speed(entry), epoch, *(["", ""] if entry["ceiling"] else costs)]
            rows.append([workload, TITLES.get(name, name), *figures])
    skip = 1 if len(races) == 1 else 0
    return table(header[skip:], [row[skip:] for row in rows]) + _failures(races)


def generality(races: dict[str, Any]) -> str:
    rows = []
    for workload, race in races.items():
        if len(entries := finishers(race)) == 2:
            ours, theirs = entries["zarrnb"], entries["tensorstore"]
            ratio = ours["rows_per_s"] / theirs["rows_per_s"]
            rows.append([workload, _speed(ours), _speed(theirs), f"{ratio:.2f}×"])
    return table(["variation", "zarrnb", "TensorStore loop", "ratio"], rows) + _failures(races)


def starts(races: dict[str, Any]) -> str:
    rows = [
        [TITLES[name], *(units.duration(entry[k]) for k in ("cold_first_batch_s", "first_batch_s"))]
        for race in races.values()
        for name, entry in finishers(race).items()
    ]
    return table(["first batch", "in a new process", "later loaders"], rows)


def time_budget(races: dict[str, Any], n_cores: int) -> str:
    """Splits the core-seconds of zarrnb's epoch into the limit's work, other work and idling."""
    rows = []
    for workload, race in races.items():
        if {"zarrnb", "limit"} <= (entries := finishers(race)).keys():
            ours = entries["zarrnb"]
            needed = entries["limit"]["seconds"] / ours["seconds"]
            busy = ours["cpu_s"] / (n_cores * ours["seconds"])
            rows.append([workload, *(f"{s:.0%}" for s in (needed, busy - needed, 1 - busy))])
    return table(["workload", "decoding and gathering", "other work", "cores idle"], rows)


def workloads(races: dict[str, Any]) -> str:
    rows = []
    for name, race in races.items():
        workload, stored = race["workload"], race["workload"]["arrays"][0]
        shape, chunks = (" × ".join(f"{n:,}" for n in stored[key]) for key in ("shape", "chunks"))
        shards = f"{stored['shard_rows']:,} rows" if stored["shard_rows"] else "none"
        sizes = [f"{workload[key]:,}" for key in ("batch_size", "window")]
        rows.append([name, shape, chunks, shards, stored["codec"], *sizes])
    return table(["workload", "shape", "chunks", "shards", "codec", "batch", "window"], rows)


def tables(figures: dict[str, Any]) -> str:
    rows = [
        [
            title,
            f"{run['rows']:,}",
            units.duration(run["seconds"]),
            f"{run['peak_mb']:,.0f} MB",
            units.rate(run["rows_per_s"]) if "rows_per_s" in run else "",
        ]
        for title, run in [
            ("zarrnb", figures["zarrnb"]),
            ("PyTorch Frame", figures["pytorch_frame"]),
            ("zarrnb", figures["zarrnb_ten_times"]),
        ]
    ]
    return table(["library", "rows", "conversion", "peak memory", "epoch, rows/s"], rows)


def preshuffles(figures: dict[str, Any]) -> str:
    rows = [
        [
            name,
            *(units.duration(run[kind]["seconds"]) for kind in ("preshuffle", "copy")),
            f"{run['preshuffle']['added_mib']:.0f} MiB",
        ]
        for name, run in figures["workloads"].items()
    ]
    return table(["data", "`preshuffle`", "plain copy", "peak memory added"], rows)


def targets(results: Results) -> str:
    return table(["measure", "result", "target", "verdict"], [v.cells() for v in judge(results)])


def settings(results: Results) -> str:
    rows = [
        [workload, TITLES.get(name, name), ", ".join(f"`{k}={v}`" for k, v in setting.items())]
        for suite in ("local", "http", "in-memory")
        for workload, race in results.get(suite, {}).get("races", {}).items()
        for name, entry in finishers(race).items()
        if (setting := entry["setting"]) and not entry["ceiling"]
    ]
    return table(["workload", "loader", "fastest setting"], rows)


def machines(results: Results) -> str:
    """The hardware and versions, once for each group of suites that shares them."""
    groups: dict[str, list[str]] = {}
    for name, suite in results.items():
        hardware = suite["hardware"]
        text = (
            f"{hardware['processor']}, {hardware['cores']} cores, "
            f"{math.ceil(hardware['memory_bytes'] / 2**30)} GiB, {hardware['system']}, "
            f"on {suite['date']}; "
            + ", ".join(f"{package} {version}" for package, version in suite["versions"].items())
        )
        rounds = f" ({suite['rounds']} rounds)" if "rounds" in suite else ""
        groups.setdefault(text, []).append(f"`{name}`{rounds}")
    return "\n".join(f"- {', '.join(names)}: {text}." for text, names in groups.items())


def headline(races: dict[str, Any]) -> str:
    """zarrnb beside the fastest other loader on each workload."""
    rows = []
    for workload, race in races.items():
        entries = {name: e for name, e in finishers(race).items() if not e["ceiling"]}
        ours = entries.pop("zarrnb", None)
        if ours and entries:
            name, best = max(entries.items(), key=lambda item: item[1]["rows_per_s"])
            ratio = f"{ours['rows_per_s'] / best['rows_per_s']:.2f}×"
            rows.append(
                [workload, _speed(ours), f"{_speed(best)} ({TITLES.get(name, name)})", ratio]
            )
    return table(["workload", "zarrnb, rows/s", "fastest other loader", "ratio"], rows)
