"""Each rewrite changes the graph, and keeps its values and its gradients."""

import jax
import numpy as np
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.graph.basic import equal_computations
from pytensor.graph.replace import graph_replace

from likelihoodlab.likelihood.compiling.jax_runtime import double_precision
from likelihoodlab.likelihood.compiling.links import with_exact_links
from likelihoodlab.likelihood.compiling.program import Program
from likelihoodlab.likelihood.compiling.speedups import (
    streamlined,
    with_costly_functions_masked,
    with_logs_taken_once,
    with_shares_added_up,
)
from likelihoodlab.likelihood.compiling.structure import with_data_as_inputs
from likelihoodlab.likelihood.compiling.tails import with_exact_tails
from likelihoodlab.likelihood.graphs import evaluate

A = pt.dscalar("a")
Y = pt.constant(np.linspace(0.3, 2.5, 12))
AT = 1.3
SHARE = pt.sigmoid(A * Y)


def masked(outputs):
    return with_costly_functions_masked(outputs, [A])


def logs_once(outputs):
    return with_logs_taken_once(outputs, [A])


def through_inputs(outputs):
    lifted, data = with_data_as_inputs([A], outputs)
    assert data
    return graph_replace(lifted, {v: pt.constant(array) for v, array in data.items()})


CASES = {
    "one call for two branches": (streamlined, pt.switch(Y > 1, pt.exp(A * Y), pt.exp(-A / Y))),
    "a sigmoid is at most one": (streamlined, pt.le(pt.sigmoid(A * Y), 1) * A),
    "sum over components": (streamlined, pt.exp(Y[:, None] * A * np.arange(3)).sum(axis=1)),
    "maximum over components": (streamlined, pt.sin(Y[:, None] * A * np.arange(3)).max(axis=1)),
    "two shares of a whole": (with_shares_added_up, SHARE * A + A * (1 - SHARE)),
    "one less a probability": (with_exact_links, 1 - SHARE),
    "log of a probit": (with_exact_links, pt.log(0.5 * pt.erfc(A * (3 - 4 * Y)))),
    "unused incomplete gamma": (masked, pt.switch(Y > 1, pt.gammainc(A, Y), A * Y)),
    "log of a ratio": (logs_once, pt.log(Y / A)),
    "power of a product": (logs_once, (Y * A) ** A),
    "double complement": (with_exact_tails, pt.log1mexp(pt.log1mexp(-A * Y))),
    "logistic complement": (with_exact_tails, pt.log1mexp(-pt.softplus(A * Y))),
    "gamma complement": (with_exact_tails, pt.log1mexp(pt.log(pt.gammainc(A, Y)))),
    "log of a gamma tail": (with_exact_tails, pt.log(pt.gammaincc(A, A * Y))),
    "log of a Bessel function": (with_exact_tails, pt.log(pt.i0(A * Y))),
    "data as inputs": (through_inputs, A * pt.log(Y) + pt.gammaln(Y + 1)),
}


@pytest.mark.parametrize("name", CASES)
def test_rewrite_keeps_values_and_gradients(name):
    rewrite, graph = CASES[name]
    [rewritten] = rewrite([graph])
    assert not equal_computations([rewritten], [graph])
    behind, here, ahead = (evaluate([graph], {A: AT + step})[0] for step in (-1e-5, 0, 1e-5))
    program = Program([A], [rewritten], n_varying=1)
    with double_precision():
        value, slope = jax.jvp(lambda a: program([a], program.constants)[0], (AT,), (1.0,))
    assert_allclose(value, here, rtol=1e-12, atol=1e-15)
    assert_allclose(slope, (ahead - behind) / 2e-5, rtol=1e-6, atol=1e-9)
