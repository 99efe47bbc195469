"""What the user handed to `fit`, which predictions and plots go back to."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd
from pytensor.graph.basic import Variable

from likelihoodlab.arrays import Array
from likelihoodlab.execution import SentOnce
from likelihoodlab.likelihood.graphs import frozen_leaves, with_own_code
from likelihoodlab.models.adapters import bambi_models


class Source(NamedTuple):
    """A PyMC model as it was at the time of the fit. The user may change the model itself later."""

    variables: dict[str, Variable]
    free: list[Variable]
    observed: list[Variable]
    deterministics: list[Variable]
    # A constant copy of each array and shared variable, and the value of each `pm.Data` by name.
    leaves: dict[Variable, Variable]
    data: dict[str, Array]

    @classmethod
    def of(cls, model: Any) -> "Source":
        shared = [one for one in model.data_vars if hasattr(one, "get_value")]
        leaves = frozen_leaves([*model.observed_RVs, *model.deterministics, *shared])
        data = {one.name: leaves[one].data for one in shared}
        variables = with_own_code(list(model.named_vars.values()))
        named = dict(zip(model.named_vars, variables, strict=True))
        kinds = model.free_RVs, model.observed_RVs, model.deterministics
        free, observed, deterministics = ([named[one.name] for one in some] for some in kinds)
        return cls(named, free, observed, deterministics, leaves, data)


class Origin(SentOnce):
    """`frame` holds the covariates of one series, and `response` is the name of its values.

    `notes` say what the estimates mean, and are printed with them.
    """

    def __init__(
        self,
        response: str = "y",
        frame: pd.DataFrame | None = None,
        source: Any = None,
        bambi: Any = None,
        notes: Sequence[str] = (),
        columns: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(response, frame, source, bambi, notes, columns)
        # For each parameter that was given by the name of a column, that name.
        self.columns = dict(columns or {})
        self.response, self.frame, self.notes = response, frame, list(notes)
        self.source: Source = source
        self.bambi = bambi

    @classmethod
    def of_pymc(cls, model: Any, bambi: Any = None) -> "Origin":
        response = model.observed_RVs[0].name if model.observed_RVs else "y"
        notes = (
            [*bambi_models.response_notes(bambi), *bambi_models.effect_notes(bambi)]
            if bambi
            else []
        )
        return cls(response, bambi and bambi.data, Source.of(model), bambi, notes)
