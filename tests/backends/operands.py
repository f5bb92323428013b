"""Edge-case operands, and comparison of a backend with the reference."""

from weakref import WeakValueDictionary

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

from skdeep._backends import Backend

REFERENCE = Backend(np.float64)
GUARD_SIZE = 256  # entries; wider than any vector block
_guarded_buffers = WeakValueDictionary()  # buffers that have guard bands, by id

deterministic = settings(
    max_examples=20, derandomize=True, deadline=None, database=None
)
seeds = st.integers(0, 2**32 - 1)
layouts = st.sampled_from(["C", "F", "read-only C", "read-only F", "strided"])


def sizes_near(*boundaries):
    """Return a strategy for the size 1, and the sizes within 1 of each boundary."""
    return st.sampled_from(
        [1, *(boundary + i for boundary in boundaries for i in (-1, 0, 1))]
    )


def make_array(backend, values, layout="C"):
    """Copy ``values`` to the device; on the CPU backend, between NaN guard bands."""
    if backend.device is not None:
        values = np.array(values)
        if layout.endswith("F") and values.ndim == 2:
            return backend.asarray(values.T).T
        if layout == "strided":
            return backend.asarray(np.repeat(values, 2, axis=-1))[..., ::2]
        return backend.asarray(values)
    step = 2 if layout == "strided" else 1
    # The odd margin also misaligns the values for every vector width.
    buffer = np.full(step * values.size + 2 * GUARD_SIZE + 2, np.nan, backend.dtype)
    _guarded_buffers[id(buffer)] = buffer
    interior = buffer[GUARD_SIZE + 1 : -GUARD_SIZE - 1 : step]
    array = interior.reshape(values.shape, order="F" if layout.endswith("F") else "C")
    array[...] = values
    array.flags.writeable = not layout.startswith("read-only")
    return array


def assert_close(backend, actual, expected, scale=1.0):
    """Allow rounding error in terms of magnitude ``scale``; check any guard bands."""
    tolerance = 20 * np.finfo(backend.numpy_dtype).eps
    values = backend.to_numpy(actual)
    assert values.shape == expected.shape
    np.testing.assert_allclose(values, expected, rtol=tolerance, atol=tolerance * scale)
    if (buffer := _guarded_buffers.get(id(values.base))) is not None:
        assert np.isnan(buffer[: GUARD_SIZE + 1]).all()
        assert np.isnan(buffer[-GUARD_SIZE - 1 :]).all()


def make_normal(rng, *shape, density=1.0):
    """Return float64 values that float32 represents exactly."""
    values = rng.standard_normal(shape, np.float32).astype(np.float64)
    return values * (rng.random(shape) < density)
