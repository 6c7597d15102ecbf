"""Feed JAX from Zarr. Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .internals.opening import open_array as open_array

__version__ = "0.1.0"

# A module loads when one of its names is first used, so that `import zarrnb` costs nothing.
_NAMES_BY_MODULE = {
    "internals.opening": ["open_array"],
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'zarrnb' has no attribute {name!r}")
    return getattr(import_module(f".{_MODULE_OF[name]}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
