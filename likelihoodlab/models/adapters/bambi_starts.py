"""An estimate in terms of the variables that Bambi samples, which are not those it reports."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from likelihoodlab.arrays import Array
from likelihoodlab.models.adapters.bambi_models import components_of


class SampledValues(dict[str, Array]):
    """Start values for Bambi. A fit that is given them takes the `reported` ones in their place."""

    reported: Mapping[str, Array]


def sampled_values(
    model: Any, parameters: Mapping[str, Array], latent: Mapping[str, Array]
) -> SampledValues:
    """From the values of the variables of a `rebuilt` model."""
    values, (is_centred, noncentered) = {**parameters, **latent}, model.sampled_as
    found = SampledValues(values)
    found.reported = parameters
    for name, component in components_of(model).items():
        terms = component.common_terms.values()
        if is_centred and component.intercept_term and terms:
            intercept = _label(component.intercept_term)
            for term in terms:
                means = np.reshape(term.data, (len(term.data), -1)).mean(axis=0)
                shift = means @ values[_label(term)].reshape(len(means), -1)
                found[intercept] = found[intercept] + shift.reshape(found[intercept].shape)
        is_scaled = noncentered.get(name, True) if isinstance(noncentered, dict) else noncentered
        for term in component.group_specific_terms.values():
            label = _label(term)
            spread = values.get(f"{label}_{term.hyperprior_alias.get('sigma', 'sigma')}")
            # A prior that says how it is sampled was built in the same way for the fit.
            is_own = getattr(term.prior, "noncentered", None) is not None
            if is_scaled and spread is not None and not is_own:
                found[f"{label}_offset"] = found.pop(label) / spread
    return found


def _label(term: Any) -> str:
    return str(term.alias or term.name)
