"""What the user handed to `fit`, which predictions and plots go back to."""

from typing import Any

import pandas as pd

from likelihoodlab.execution import SentOnce


class Origin(SentOnce):
    """`frame` holds the covariates of one series, and `response` is the name of its values.

    For a PyMC model, `data` holds the values that its `pm.Data` had at the time of the fit.
    """

    def __init__(
        self,
        response: str = "y",
        frame: pd.DataFrame | None = None,
        model: Any = None,
        data: dict[str, Any] | None = None,
        bambi: Any = None,
    ) -> None:
        super().__init__(response, frame, model, data, bambi)
        self.response, self.frame = response, frame
        self.model, self.data, self.bambi = model, data or {}, bambi

    @classmethod
    def of_pymc(cls, model: Any, bambi: Any = None) -> "Origin":
        shared = (one for one in model.data_vars if hasattr(one, "get_value"))
        data = {one.name: one.get_value() for one in shared}
        response = model.observed_RVs[0].name if model.observed_RVs else "y"
        return cls(response, bambi and bambi.data.copy(), model, data, bambi)
