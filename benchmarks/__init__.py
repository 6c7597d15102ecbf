"""Races zarrnb against other loaders. `python -m benchmarks --help` says how to run them.

The driver (`__main__` and what it imports) uses the standard library alone. Contenders, `data`,
`server` and `report.page` run in processes that it starts, in environments that it builds.
"""
