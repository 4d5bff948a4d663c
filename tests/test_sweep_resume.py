"""A sweep's directory: resuming, refusing another run, and the version 1 format."""

import hashlib
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rlsjax.core.info import closed_form
from rlsjax.sweeps import read_sweep, store, sweep

GRID = {"a": [1, 2, 3], "b": [0.5, 1.5]}
X = np.array([1.0, 2.0])
EXPECTED = np.array([[a * X + b for b in GRID["b"]] for a in GRID["a"]])


def line(x, a, b):
    return {"line": a * x + b}


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def sha(data):
    return hashlib.sha256(data).hexdigest()


def test_a_version_1_directory_is_read_and_resumed(tmp_path):
    """Never edit what this test writes: users hold such directories."""
    manifest = {
        "format": "rlsjax-sweep",
        "version": 1,
        "axes": [
            {"name": "a", "length": 3, "values": sha(b"int32 [3]\n\1\0\0\0\2\0\0\0\3\0\0\0")},
            {"name": "b", "length": 2, "values": sha(b"float32 [2]\n\0\0\0\x3f\0\0\xc0\x3f")},
        ],
        "outputs": [{"path": "line", "shape": [2], "dtype": "float32"}],
        "data": sha(b"float32 [2]\n\0\0\x80\x3f\0\0\0\x40"),
        "closure": sha(b""),
    }
    (tmp_path / "sweep.json").write_text(json.dumps(manifest))
    np.savez(
        tmp_path / "chunk-000000000000.npz",
        points=np.array([0, 3], "<i8"),
        output_0=np.array([[-7, -7], [3.5, 5.5]], "<f4"),  # −7 shows that a point is not redone
    )
    stored = read_sweep(tmp_path)
    assert stored.axes == ("a", "b")
    np.testing.assert_array_equal(stored.done, [[1, 0], [0, 1], [0, 0]])
    np.testing.assert_array_equal(stored.outputs["line"][1], [[np.nan] * 2, [3.5, 5.5]])

    expected = EXPECTED.copy()
    expected[0, 0] = -7
    np.testing.assert_array_equal(sweep(line, GRID, X, directory=tmp_path)["line"], expected)
    np.testing.assert_array_equal(read_sweep(tmp_path).outputs["line"], expected)


@pytest.mark.parametrize("chunk_size", [1, 2, 6])
def test_resumes_at_any_chunk_size(tmp_path, chunk_size):
    sweep(line, GRID, X, chunk_size=2, directory=tmp_path)
    max(tmp_path.glob("chunk-*")).unlink()
    before = contents(tmp_path)
    assert read_sweep(tmp_path).done.sum() == 4
    result = sweep(line, GRID, X, chunk_size=chunk_size, directory=str(tmp_path))
    np.testing.assert_array_equal(result["line"], EXPECTED)
    assert before.items() < contents(tmp_path).items()
    assert sum(len(np.load(path)["points"]) for path in tmp_path.glob("chunk-*")) == 6


def shifted(offset):
    return lambda x, a, b: {"line": a * x + b + offset}


@pytest.mark.parametrize(
    ("fn", "grid", "x", "reason"),
    [
        (line, GRID, X + 1e-6, "data"),
        (line, {**GRID, "a": [0, 2, 3]}, X, "grid"),
        (line, dict(reversed(GRID.items())), X, "grid"),
        (lambda x, a, b: {"other": a * x + b}, GRID, X, "outputs"),
        (shifted(np.zeros(2)), GRID, X, "closed over"),
        (shifted(0.1), GRID, X, "comes out differently"),
    ],
)
def test_another_run_is_refused_and_the_directory_stays(tmp_path, fn, grid, x, reason):
    sweep(line, GRID, X, chunk_size=2, directory=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=f"another sweep.*{reason}"):
        sweep(fn, grid, x, chunk_size=2, directory=tmp_path)
    assert contents(tmp_path) == before
    np.testing.assert_array_equal(read_sweep(tmp_path).outputs["line"], EXPECTED)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["plain", "jitted"])
def test_a_closed_over_array_counts_even_if_the_checked_point_ignores_it(tmp_path, wrap):
    def run(table):
        return sweep(wrap(lambda a: jnp.asarray(table)[a]), {"a": [0, 1]}, directory=tmp_path)

    run(np.array([1.0, 5.0]))
    np.testing.assert_array_equal(run(np.array([1.0, 5.0])), [1, 5])
    with pytest.raises(ValueError, match="closed over"):
        run(np.array([2.0, 5.0]))


def test_the_checked_point_is_not_a_failed_one(tmp_path):
    sweep(lambda a: jnp.sqrt(a), {"a": [4.0, -1.0]}, directory=tmp_path)
    with pytest.raises(ValueError, match="differently"):
        sweep(lambda a: jnp.log(a), {"a": [4.0, -1.0]}, directory=tmp_path)


def test_rounding_is_not_another_run(tmp_path):
    def run(noise):
        fn = lambda a: (a * (1 + noise), closed_form(a * noise))  # noqa: E731
        return sweep(fn, {"a": [1.0]}, directory=tmp_path)

    assert run(1e-6)[0] == run(5e-6)[0]


def test_every_kind_of_leaf_comes_back(tmp_path):
    def fn(key, a):
        return key, a.astype(jnp.bfloat16), a > 1, a * 1j, jnp.zeros((0, 2))

    grid = {"key": jax.random.split(jax.random.key(0), 2), "a": [1.0, 2.0]}
    first, again = (sweep(fn, grid, chunk_size=4, directory=tmp_path) for _ in range(2))
    for a, b in zip(first, again, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        assert (a == b).all()


def test_a_failed_write_leaves_no_chunk(tmp_path, monkeypatch):
    def full_disk(file, **_):
        file.write(b"PK")
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(store.np, "savez", full_disk)
        with pytest.raises(OSError, match="No space"):
            sweep(line, GRID, X, directory=tmp_path)
    assert list(contents(tmp_path)) == ["sweep.json"]
    np.testing.assert_array_equal(sweep(line, GRID, X, directory=tmp_path)["line"], EXPECTED)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("chunk-000000000000.npz", lambda old: old[:40], "Delete it"),
        ("sweep.json", lambda old: old.replace(b'"version": 1', b'"version": 2'), "version 2"),
        ("sweep.json", lambda old: b"[]", "not written by"),
        ("sweep.json", lambda old: old[:40], "no readable"),
    ],
)
def test_a_damaged_or_newer_directory_is_explained(tmp_path, name, damage, message):
    sweep(line, GRID, X, directory=tmp_path)
    (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    with pytest.raises(ValueError, match=message):
        sweep(line, GRID, X, directory=tmp_path)
