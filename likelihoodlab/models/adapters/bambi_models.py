"""Read a Bambi model. Bambi is optional, and is never imported here."""

import re
from collections.abc import Collection, Iterator
from copy import copy
from io import BytesIO
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm

from likelihoodlab.errors import ModelError, silence
from likelihoodlab.likelihood.graphs import sources_of
from likelihoodlab.likelihood.reading.model_graph import ModelGraph
from likelihoodlab.models.formulas.links import Link
from likelihoodlab.models.formulas.predictor import Term

ROW_DIM = "__obs__"
_INTERVAL_CENSORED = 2


# Bambi's own inverses of these keep a probability away from 0 and 1, so no row can cost more than
# 36.
_CLIPPED_LINKS = ("logit", "probit", "cloglog")


def is_bambi(model: Any) -> bool:
    return any(kind.__module__ == "bambi.models" for kind in type(model).__mro__)


def rebuilt(model: Any) -> Any:
    """A built copy whose PyMC variables are the ones that Bambi reports.

    Bambi samples a centred intercept and scaled group effects, and converts them afterwards.
    """
    _refuse_misread_response(response_of(model))
    other = _private_copy(model)
    other.sampled_as = model.center_predictors, model.noncentered
    other.center_predictors = other.noncentered = False
    for name, link in other.family.link.items():
        if link.name in _CLIPPED_LINKS:
            exact = Link(link.name).inverse
            other.family.link[name] = type(link)(
                f"exact {link.name}", link.link, link.linkinv, exact
            )
    with silence():
        other.build()
    return other


def _refuse_misread_response(response: Any) -> None:
    if response.is_weighted:
        raise ModelError(
            "Bambi's `weighted(...)` would be taken for a true likelihood, which makes the errors "
            "wrong. Leave it out of the formula, and pass `weights=` to `ll.fit`."
        )
    data = np.asarray(response.term.data)
    if response.is_censored and (data.shape[1] > 2 or np.any(data[:, -1] == _INTERVAL_CENSORED)):
        raise ModelError(
            "Bambi ignores interval censoring, and any censoring when `censored(...)` has an upper "
            "bound. Give `ll.Intervals(lower, upper)` to a model object with a formula, such as "
            '`ll.Normal(mu="~ x")`.'
        )


def _private_copy(model: Any) -> Any:
    """A deep copy that keeps, of its caller's variables, only those that its formulas name."""
    from formulae.environment import Environment

    text = " ".join([model.formula.main, *model.formula.additionals])
    names = set(re.findall(r"[^\W\d]\w*", text))

    class Pruning(cloudpickle.Pickler):
        def reducer_override(self, item: Any) -> Any:
            if not isinstance(item, Environment):
                return super().reducer_override(item)
            # A column hides a variable of the same name, but not a function.
            found = {name: item.namespace[name] for name in names if name in item.namespace}
            used = {k: v for k, v in found.items() if k not in model.data or callable(v)}
            return Environment, ([used],)

    unbuilt, file = copy(model), BytesIO()
    unbuilt.backend = None
    Pruning(file).dump(unbuilt)
    return cloudpickle.loads(file.getvalue())


def roles(model: Any) -> dict[str, Any]:
    """Group effects and the weights of a Gaussian process are latent, and nothing else is."""
    latent = set()
    for component in components_of(model).values():
        for term in component.group_specific_terms.values():
            latent |= {(name := term.alias or term.name), f"{name}_offset"}
        for term in component.hsgp_terms.values():
            latent |= {(name := f"{term.alias or term.name}_weights"), f"{name}_raw"}
    names = [rv.name for rv in model.backend.model.free_RVs]
    return {
        "latent": [name for name in names if name in latent],
        "parameters": [name for name in names if name not in latent],
    }


def refuse_bounded_intercept(model: Any, graph: ModelGraph) -> None:
    """Bambi's prior is for the intercept of centred predictors, and so are any bounds of it."""
    for component in components_of(model).values() if model.center_predictors else ():
        if not (term := component.intercept_term) or not component.common_terms:
            continue
        name = term.alias or term.name
        [(block, variable)] = (
            pair
            for pair in zip(graph.blocks, graph.parameters, strict=True)
            if pair[0].name == name
        )
        is_tied = any(sources_of(constraint, [variable]) for constraint in graph.constraints)
        if is_tied or np.isfinite([block.lower, block.upper]).any():
            raise ModelError(
                f"The prior of {name!r} bounds it, and Bambi means that bound for the intercept of "
                "centred predictors. Give it a prior with no bounds, or pass "
                "`center_predictors=False` to bound the intercept that is reported."
            )


def refuse_inner_model(model: pm.Model) -> None:
    """The PyMC model inside a Bambi model has a centred intercept and clipped probabilities."""
    if ROW_DIM in model.coords:
        raise ModelError(
            f"The dim {ROW_DIM!r} marks the PyMC model inside a Bambi model, whose intercept "
            "belongs to centred predictors. Pass the Bambi model itself to `ll.fit`, or rename the "
            "dim if the model is your own."
        )


def components_of(model: Any) -> dict[str, Any]:
    # Bambi's releases for PyMC 5 and 6 name this differently.
    is_new = hasattr(type(model), "conditional_parameters")
    return model.conditional_parameters if is_new else model.distributional_components


def response_of(model: Any) -> Any:
    is_new = hasattr(type(model), "response_term")
    return model.response_term if is_new else model.response_component.term


def fitted_rows(model: Any) -> pd.DataFrame:
    """The data, less any rows that Bambi dropped for a missing value."""
    used = {name for part in components_of(model).values() for name in part.design.model.var_names}
    return model.data.dropna(subset=[name for name in model.data if name in used])


def terms_of(model: Any, labels_of: Any) -> Iterator[Term]:
    for name, component in components_of(model).items():
        for term in component.common_terms.values():
            factors = frozenset(part.name for part in term.term.components)
            labels, columns = labels_of(term.alias or term.name), np.asarray(term.data, float)
            about = bool(term.categorical), component.intercept_term is not None
            yield Term(
                name, term.term.name, factors, labels, columns.reshape(len(columns), -1), *about
            )


def coefficients_on(model: Any, links: Collection[str]) -> list[str]:
    """The names of the fixed effects of each parameter that has one of these links."""
    return [
        term.alias or term.name
        for name, component in components_of(model).items()
        if model.family.link[name].name in links
        for term in (component.intercept_term, *component.common_terms.values())
        if term
    ]


def effect_notes(model: Any) -> list[str]:
    """Bambi reads lme4's syntax, but leaves out the correlations that lme4 would estimate."""
    for component in components_of(model).values():
        terms = component.group_specific_terms.values()
        factors = [term.term.factor.name for term in terms]
        has_levels = any(term.categorical and np.ndim(term.predictor) > 1 for term in terms)
        if has_levels or len(set(factors)) < len(factors):
            return [
                "Bambi's effects of one group are uncorrelated, as with `||` in lme4. For their "
                'correlations, use a model object, as in `ll.Normal(mu="~ x + (1 + x | g)")`.'
            ]
    return []


def response_notes(model: Any) -> list[str]:
    """Which level the coefficients are for. Bambi takes the first as the success, unlike R."""
    response = response_of(model)
    if not response.categorical:
        return []
    name = response.name.partition("[")[0]
    if response.success is not None:
        return [f"The model is for the probability that {name} is '{response.success}'."]
    if response.reference is not None:
        return [f"The coefficients compare each level of {name} with '{response.reference}'."]
    return [f"From lowest to highest, the levels of {name} are {list(map(str, response.levels))}."]
