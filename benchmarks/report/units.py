"""Numbers as people read them."""


def three_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def rate(rows_per_s: float) -> str:
    for factor, suffix in ((1e6, "M"), (1e3, "k")):
        if rows_per_s >= factor:
            return three_digits(rows_per_s / factor) + suffix
    return three_digits(rows_per_s)


def duration(seconds: float) -> str:
    return f"{three_digits(seconds)} s" if seconds >= 1 else f"{three_digits(seconds * 1e3)} ms"


def size(n_bytes: int | None) -> str:
    return "not measured" if n_bytes is None else f"{n_bytes / 2**20:,.0f} MiB"
