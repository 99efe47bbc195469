"""Choose how the latent variables of a model are integrated out."""

from contextlib import suppress

import numpy as np
from scipy import sparse

from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.compiling.objective import Objective
from likelihoodlab.likelihood.evaluating.operations import NeedsCompilingError
from likelihoodlab.likelihood.graphs import dependants
from likelihoodlab.likelihood.integrating import quadrature
from likelihoodlab.likelihood.integrating.elimination import (
    LARGEST_DENSE,
    DenseBlockError,
    position_in_group,
)
from likelihoodlab.likelihood.integrating.groups import Groups
from likelihoodlab.likelihood.integrating.laplace_objective import LaplaceObjective
from likelihoodlab.likelihood.integrating.marginal import MarginalObjective, latent_names
from likelihoodlab.likelihood.integrating.quadrature_objective import (
    QuadratureObjective,
    discrete_states,
)
from likelihoodlab.likelihood.integrating.summation import SummedObjective
from likelihoodlab.likelihood.linear.blocks import Blocks
from likelihoodlab.likelihood.linear.network import Network
from likelihoodlab.likelihood.linear.objective import LinearObjective, Structure
from likelihoodlab.likelihood.linear.recognition import coloured, linear_form
from likelihoodlab.likelihood.numpy_code.row_function import RowFunction
from likelihoodlab.likelihood.proving.dependence import TooDenseError
from likelihoodlab.likelihood.proving.linearity import is_quadratic, refuse_kinks
from likelihoodlab.likelihood.reading.model_graph import ModelGraph
from likelihoodlab.likelihood.restricted import RestrictedObjective

# With more rows, calls on nested effects take over 3 s by quadrature, and half that by Laplace's
# approximation.
_MOST_NESTED_ROWS = 2048
# With more inner effects, the outer one lies far from its joint mode, and needs many more nodes.
_MOST_INNER_EFFECTS = 32


def _refuse_python_functions(graph: ModelGraph) -> None:
    for one in dependants(graph.densities, graph.latent_inputs):
        if one.owner and isinstance(one.owner.op, RowFunction):
            raise ModelError(
                f"{latent_names(graph)} cannot be integrated out, because this density cannot be "
                "traced, and so has no exact derivatives. Use one of our families, or of PyMC's."
            )


def _refuse_latent_components(graph: ModelGraph) -> None:
    for one in (one for one in graph.latents if one.is_of_components):
        raise ModelError(
            f"{one.name!r} cannot be integrated out: it belongs to the components of a mixture, "
            "so it has several modes, one for each order of them, and Laplace's approximation "
            "sees only one. Fit mixtures of a few sizes with `ll.Mixture`, and choose among them "
            "with `compare`."
        )


def marginal_objective(
    graph: ModelGraph, row_dim: str | None, laplace: bool, reml: bool
) -> Objective:
    """The objective with the most accurate method that the size of the groups allows."""
    if not graph.latents:
        return RestrictedObjective(graph, row_dim) if reml else Objective(graph, row_dim)
    _refuse_python_functions(graph)
    refuse_kinks(graph)
    try:
        groups = Groups(graph, row_dim)
        size, has_states = groups.most_entries(False), groups.most_entries(True) > 0
        if has_states and size and (laplace or size > quadrature.MOST_DIMENSIONS):
            raise ModelError(
                f"{latent_names(graph)} cannot be integrated out: Laplace's approximation does not "
                f"cover discrete states, and quadrature takes {quadrature.MOST_DIMENSIONS} "
                f"continuous entries in a group at most, where this has {size}. Leave "
                "`integration` out, or sum the states yourself with `pm.Mixture`."
            )
        is_exact, is_large = is_quadratic(graph), size > quadrature.MOST_DIMENSIONS
        if is_large and not laplace:
            _refuse_latent_components(graph)
        by_quadrature = not (reml or is_exact or is_large or (laplace and size))
        if structure := _linear_structure(
            graph, groups, is_exact, not (reml or is_exact or laplace)
        ):
            with suppress(NeedsCompilingError):
                return LinearObjective(graph, row_dim, groups, structure, reml)
        if by_quadrature:
            states, has_count = discrete_states(graph, groups)
            if not (size or has_count):
                return SummedObjective(graph, row_dim, groups, states, compiles=False)
            return QuadratureObjective(graph, row_dim, groups)
        return LaplaceObjective(graph, row_dim, groups, is_exact, reml)
    except (TooDenseError, DenseBlockError) as error:
        size = error.args[0] if error.args else sum(one.example.size for one in graph.latents)
        raise ModelError(
            f"{latent_names(graph)} cannot be integrated out: {size} of their entries are tied to "
            f"each other too densely. The limit is a dense block of {LARGEST_DENSE}, or fewer if "
            "each of many rows touches them all. Write a series with `pm.GaussianRandomWalk` or "
            "`pm.AR` in place of a cumulative sum or a loop, and a Gaussian process with "
            "`pm.gp.HSGP`, or use a crossed factor with fewer levels."
        ) from None


def _linear_structure(
    graph: ModelGraph, groups: Groups, is_exact: bool, wants_quadrature: bool
) -> Structure | None:
    """That of a model whose effects enter each row by one linear predictor, if it is such."""
    n_rows, n_entries = len(groups.unit_of_observation), groups.pattern.shape[1]
    if not (n_entries and (form := linear_form(graph, groups.pattern, n_rows))):
        return None
    units, sizes = groups.unit_of_term[form.terms], [one.example.size for one in graph.latents]
    prior = np.repeat([1.0 * one.is_standard_normal for one in graph.latents], sizes)
    entries = coloured(sparse.vstack(form.patterns, "csr"))
    blocks = None if entries is None else Blocks.of(entries, units, prior, groups.size)
    largest = groups.most_entries(False)
    has_small_groups = largest <= quadrature.MOST_DIMENSIONS
    is_nested = blocks is not None and _suits_nested_quadrature(blocks, largest)
    if wants_quadrature and has_small_groups and not is_nested and (not blocks or blocks.links):
        # The group is then one block, in which a row has no loading on some effects.
        entries = _whole_groups(groups)[:, units]
        blocks = Blocks.of(entries, units, prior, groups.size)
    if blocks and entries is not None:
        is_small = not blocks.links and blocks.width <= quadrature.MOST_DIMENSIONS
        if wants_quadrature and (is_small or is_nested):
            return Structure(form, blocks, form.loadings(graph, entries), is_exact, True)
    if wants_quadrature and has_small_groups:
        return None
    if blocks and entries is not None and (prior.all() or not blocks.links):
        return Structure(form, blocks, form.loadings(graph, entries), is_exact, False)
    network = Network.of(form.patterns, units, groups.unit_of_entry, prior, groups.size)
    if network is None:
        return None
    return Structure(
        form, network, [form.loadings_of_links(graph, network.tables)], is_exact, False
    )


def _suits_nested_quadrature(blocks: Blocks, largest_group: int) -> bool:
    """Whether there are single normal effects within single normal effects, in few enough rows."""
    is_nested = blocks.side == blocks.width == 1 and blocks.prior.all()
    is_small = largest_group <= quadrature.MOST_DIMENSIONS or len(blocks.rows) <= _MOST_NESTED_ROWS
    return bool(is_nested and is_small and largest_group <= 1 + _MOST_INNER_EFFECTS)


def _whole_groups(groups: Groups) -> Array:
    """The latent entries of each unit, over (position, unit), with -1 beyond its last."""
    table, units = np.full((groups.most_entries(False), groups.size), -1), groups.unit_of_entry
    table[position_in_group(units), units] = np.arange(len(units))
    return table


def compiled_objective(ours: LinearObjective | SummedObjective) -> MarginalObjective:
    """The same integral by the same method, with JAX's derivatives in place of ours."""
    given = ours.graph, ours.row_dim, ours.rows
    if isinstance(ours, SummedObjective):
        return SummedObjective(*given, ours.states, compiles=True)
    is_small = ours.rows.most_entries(False) <= quadrature.MOST_DIMENSIONS
    if is_small and not (ours.is_quadratic or ours.is_approximate):
        return QuadratureObjective(*given)
    return LaplaceObjective(*given, ours.is_quadratic, ours.criterion.is_restricted)
