"""The traced pattern of dependence is that of the Jacobian."""

import numpy as np
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_array_equal

from likelihoodlab.likelihood.graphs import evaluate, snapshot
from likelihoodlab.likelihood.proving.dependence import dependence

U = pt.tensor("u", shape=(4, 3))
INDEX = np.array([2, 0, 2, 3, 2])
GRAPHS = {
    "indexing": U[INDEX, 1] * U[INDEX, 0],
    "slicing and joining": pt.concatenate([U[1:, ::2].T.ravel(), np.ones(2), pt.stack([U[0, 0]])]),
    "fixed factor": np.eye(4)[INDEX] @ U,
    "fixed factor on the right": U @ np.array([[1.0, 0], [2, 0], [0, 3]]),
    "reductions": pt.special.softmax(U, axis=1) * pt.sin(U).sum(axis=1, keepdims=True),
    "adding to repeated places": pt.zeros(4)[INDEX].inc(U.ravel()[:5]),
    "setting": U[1:3].set(U[0]),
    "fixed switch": pt.switch(np.arange(3) > 0, U[0], U[1]),
    "batched solve": pt.linalg.solve(np.eye(3) + 1, U, b_ndim=1),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_pattern_is_that_of_finite_differences(name, rng):
    [graph], at = snapshot([GRAPHS[name]], {}), rng.normal(size=(4, 3))
    [here] = evaluate([graph], {U: at})
    moved = [evaluate([graph], {U: at + step.reshape(4, 3)})[0] != here for step in np.eye(12)]
    assert_array_equal(dependence([graph], [U], {U: at}).toarray(), np.reshape(moved, (12, -1)).T)


def test_traced_index_links_each_entry_to_all_that_it_could_choose():
    z = pt.tensor("z", dtype="int64", shape=(4,))
    point = {U: np.ones((4, 3)), z: np.zeros(4, int)}
    pattern = dependence([U[np.arange(4), z]], [U, z], point).toarray()
    assert_array_equal(pattern, np.hstack([np.repeat(np.eye(4), 3, axis=1), np.eye(4)]))
