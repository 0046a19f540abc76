"""Products of whole numbers are exact, so they are compared with numpy's to the bit."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from dqnkit.backends.matmul import Matrix, multiply
from dqnkit.backends.program import Program

SIDES = [1, 3, 6, 7, 8, 15, 16, 17, 32, 63, 64, 65, 128, 150]  # around each size of tile
FENCE = 80


def fenced(values):
    """A copy of `values` between NaNs, and the whole."""
    whole = np.full(values.size + 2 * FENCE, np.nan, np.float32)
    whole[FENCE:-FENCE] = values.ravel()
    return whole[FENCE:-FENCE].reshape(values.shape), whole


def matrix(values, is_transposed=False):
    return Matrix.of(fenced(values.T)[0]).T if is_transposed else Matrix.of(fenced(values)[0])


def run(call):
    Program([[[call]]]).run()


@pytest.mark.parametrize("density", [0, 0.1, 1])
@pytest.mark.parametrize("transposed", ["", "left", "right"])
def test_products_are_exact_and_stay_in_bounds(density, transposed):
    rng = np.random.default_rng(0)
    for rows, columns in itertools.product([*SIDES, 700], SIDES):
        inner = rng.choice([1, 5, 16, 64, 70, 200])
        a = rng.integers(-9, 10, (rows, inner)) * (rng.random((rows, inner)) < density)
        b, bias = rng.integers(-9, 10, (inner, columns)), rng.integers(-9, 10, columns)
        add, relu = rng.random(2) < 0.5
        product, whole = fenced(np.full((rows, columns), -7))
        factors = matrix(a, transposed == "left"), matrix(b, transposed == "right")
        run(multiply(*factors, Matrix.of(product), fenced(bias)[0], add=add, relu=relu))
        expected = np.maximum(a @ b + (-7 if add else bias), 0 if relu else -np.inf)
        assert np.array_equal(whole, fenced(expected)[1], equal_nan=True), (rows, inner, columns)


@pytest.mark.parametrize("density", [0.1, 0.5, 1])
def test_a_rows_result_does_not_depend_on_the_others(density):
    rng = np.random.default_rng(0)
    left, right = (rng.standard_normal(shape, np.float32) for shape in [(21, 90), (90, 211)])
    left *= rng.random(left.shape) < density
    left[5, 0] = np.nan
    together, alone = np.empty((2, 21, 211), np.float32)
    run(multiply(Matrix.of(left), Matrix.of(right), Matrix.of(together), relu=True))
    for row in range(21):
        rows = Matrix.of(left[row : row + 1]), Matrix.of(alone[row : row + 1])
        run(multiply(rows[0], Matrix.of(right), rows[1], relu=True))
    np.testing.assert_array_equal(together, alone)
    np.testing.assert_allclose(together, np.maximum(left.astype(float) @ right, 0), atol=1e-4)


@pytest.mark.parametrize("density", [0.1, 1])
def test_overlapping_patches_are_read_and_added_to_in_place(density):
    rng = np.random.default_rng(0)
    image = np.float32(rng.integers(-9, 10, (9, 8, 16)) * (rng.random((9, 8, 16)) < density))
    filters = np.float32(rng.integers(-9, 10, (3 * 3 * 16, 64)))
    result, back = np.zeros((7 * 6, 64), np.float32), np.zeros_like(image)

    def patches(array):
        return sliding_window_view(array, (3, 3, 16), writeable=True)[:, :, 0]

    run(multiply(Matrix.of(patches(image), 2), Matrix.of(filters), Matrix.of(result)))
    assert np.array_equal(result, patches(image).reshape(42, -1) @ filters)
    result *= rng.random(result.shape) < density
    run(multiply(Matrix.of(result), Matrix.of(filters).T, Matrix.of(patches(back), 2), add=True))
    for place, patch in zip(np.ndindex(7, 6), result @ filters.T, strict=True):
        patches(back)[place] -= patch.reshape(3, 3, 16)
    assert not back.any()
