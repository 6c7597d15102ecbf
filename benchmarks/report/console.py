"""What a run prints."""

import json
from typing import Any

from benchmarks.report import units
from benchmarks.report.targets import finishers, judge
from benchmarks.suites import Suite


def _aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def race_table(race: dict[str, Any]) -> str:
    entries = finishers(race)
    ours = entries.get("zarrnb", {}).get("rows_per_s")
    rows = [["", "rows/s", "zarrnb ÷", "epoch", "spread", "cores", "first batch", "memory", ""]]
    for name, entry in entries.items():
        spread = (max(entry["round_seconds"]) - min(entry["round_seconds"])) / entry["seconds"]
        rows.append(
            [
                name,
                units.rate(entry["rows_per_s"]),
                f"{ours / entry['rows_per_s']:.2f}" if ours else "",
                units.duration(entry["seconds"]),
                f"{spread:.0%}",
                f"{entry['cpu_s'] / entry['seconds']:.2f}",
                units.duration(entry["first_batch_s"]),
                units.size(entry["added_bytes"]),
                json.dumps(entry["setting"]) if entry["setting"] else "",
            ]
        )
    failures = [f"{n} fails: {e['failure']}" for n, e in race["entries"].items() if "failure" in e]
    return "\n".join([_aligned(rows), *failures])


def verdicts(results: dict[str, Any]) -> str:
    scripts = {name: suite["figures"] for name, suite in results.items() if "figures" in suite}
    table = _aligned([verdict.cells() for verdict in judge(results)])
    return f"{json.dumps(scripts, indent=1)}\n{table}" if scripts else table


def listing(suites: dict[str, Suite]) -> str:
    rows = [[name, "", "runs whole"] for name, suite in suites.items() if suite.script]
    races = [
        [name, workload, " ".join(race.entries)]
        for name, suite in suites.items()
        for workload, race in suite.races.items()
    ]
    return _aligned([["suite", "workload", "contenders"], *races, *rows])
