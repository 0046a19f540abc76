import itertools

import numpy as np
import pytest

from dqnkit.backends.matmul import multiply, transpose

SIDES = [0, 1, 3, 4, 7, 8, 9, 15, 16, 17, 63, 64, 65, 150]  # around each size of tile
FENCE = 80


def fenced(values):
    """A copy of `values` between NaNs, and the whole."""
    whole = np.full(values.size + 2 * FENCE, np.nan, np.float32)
    whole[FENCE:-FENCE] = values.ravel()
    return whole[FENCE:-FENCE].reshape(values.shape), whole


@pytest.mark.parametrize("inner", [0, 1, 5, 70])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_products_of_whole_numbers_are_exact_and_stay_in_bounds(inner, is_transposed):
    rng = np.random.default_rng(0)
    for rows, columns in itertools.product(SIDES, SIDES):
        a, b = rng.integers(-9, 10, (rows, inner)), rng.integers(-9, 10, (inner, columns))
        left = fenced(a.T)[0].T if is_transposed else fenced(a)[0]
        product, whole = fenced(np.full((rows, columns), 7))
        multiply(left, fenced(b)[0], product)
        assert np.array_equal(whole, fenced(a @ b)[1], equal_nan=True), (rows, columns)


def test_a_rows_result_does_not_depend_on_the_others():
    rng = np.random.default_rng(0)
    left, right = (rng.standard_normal(shape, np.float32) for shape in [(21, 90), (90, 83)])
    left[5, 0] = np.nan
    together, alone = np.empty((2, 21, 83), np.float32)
    multiply(left, right, together)
    for row in range(21):
        multiply(left[row : row + 1], right, alone[row : row + 1])
    np.testing.assert_array_equal(together, alone)
    np.testing.assert_allclose(together, left.astype(float) @ right, atol=1e-4)


def test_transpose():
    for rows, columns in itertools.product(SIDES, SIDES):
        matrix = np.arange(rows * columns, dtype=np.float32).reshape(rows, columns)
        result, whole = fenced(np.zeros((columns, rows)))
        transpose(matrix, result)
        assert np.array_equal(whole, fenced(matrix.T)[1], equal_nan=True), (rows, columns)
