"""Writing arrays, and what streams do with a chunk that cannot be read."""

import jax.numpy as jnp
import numpy as np
import pytest
import zarr

from zarrnb import open_array, stream_chunks, write_array


@pytest.fixture
def damaged(tmp_path):
    write_array(tmp_path, np.arange(12), chunks=4)
    (tmp_path / "c" / "1").write_bytes(b"not zstd")
    return tmp_path


def test_a_damaged_chunk_raises_after_the_ones_before_it(damaged):
    chunks = stream_chunks(damaged)
    assert next(chunks).index == (0,)
    with pytest.raises(OSError, match="c/1"):
        next(chunks)


@pytest.mark.parametrize("ordered", [True, False])
def test_a_damaged_chunk_can_be_skipped_or_reported(damaged, ordered):
    with pytest.warns(UserWarning, match="c/1"):
        kept = list(stream_chunks(damaged, ordered=ordered, on_error="skip"))
    assert sorted(chunk.index for chunk in kept) == [(0,), (2,)]
    errors = {}
    assert len(list(stream_chunks(damaged, ordered=ordered, on_error=errors.__setitem__))) == 2
    assert list(errors) == [(1,)]


def test_a_jax_array_is_written_and_read_on_the_direct_path(tmp_path):
    write_array(tmp_path / "a", jnp.arange(6.0).reshape(3, 2), chunks=2, attributes={"unit": "m"})
    source = open_array(tmp_path / "a")
    assert (source.read_path, source.chunks, source.attrs) == ("direct", (2, 2), {"unit": "m"})
    assert source[:].tolist() == [[0, 1], [2, 3], [4, 5]]


@pytest.mark.parametrize("on_disk", [True, False])
@pytest.mark.parametrize("name", [None, "inner"])
def test_an_array_is_replaced_only_when_asked(tmp_path, on_disk, name):
    store = tmp_path / "a" if on_disk else zarr.storage.MemoryStore()
    write_array(store, [1, 2, 3], chunks=1, name=name)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write_array(store, [4], chunks=1, name=name)
    assert write_array(store, [4], chunks=1, name=name, overwrite=True)[:].tolist() == [4]


def test_a_failed_overwrite_keeps_the_old_array(tmp_path):
    write_array(tmp_path / "a", [1, 2, 3], chunks=2)
    with pytest.raises(ValueError, match="divisible"):
        write_array(tmp_path / "a", [4, 5, 6], chunks=2, shards=3, overwrite=True)
    assert open_array(tmp_path / "a")[:].tolist() == [1, 2, 3]
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


@pytest.mark.parametrize("wrap", [str, zarr.storage.LocalStore])
@pytest.mark.parametrize("kind", ["folder", "group", "array"])
def test_overwrite_never_deletes_other_files(tmp_path, kind, wrap):
    if kind == "group":
        zarr.create_group(tmp_path)
    elif kind == "array":
        write_array(tmp_path, [1], chunks=1)
    (tmp_path / "thesis.txt").write_text("years of work")
    with pytest.raises(FileExistsError):
        write_array(wrap(tmp_path), [4], chunks=1, overwrite=True)
    assert (tmp_path / "thesis.txt").read_text() == "years of work"
