import jax
import jax.numpy as jnp
import numpy as np

from rlsjax._backend.branches import when


def test_when_does_no_work_unless_some_lane_needs_it():
    calls = []

    def double(x):
        calls.append(1)
        return 2 * x

    def maybe_double(x):
        work = lambda _: jax.pure_callback(double, x, x, vmap_method="expand_dims")  # noqa: E731
        return when(x > 0, work, x)

    program = jax.jit(jax.vmap(maybe_double))
    np.testing.assert_array_equal(program(jnp.array([-1.0, -2.0])), [-1, -2])
    assert not calls
    np.testing.assert_array_equal(program(jnp.array([-1.0, 2.0])), [-1, 4])
