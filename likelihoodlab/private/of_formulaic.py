"""The two private methods of formulaic's materializer that give us each factor's values."""

from typing import Any

from formulaic.materializers import PandasMaterializer

from likelihoodlab.private import private

_LOOKUP, _EVALUATE, _IS_CATEGORICAL = (
    private("formulaic", PandasMaterializer, name)
    for name in ("_lookup", "_evaluate", "_is_categorical")
)


class Materializer(PandasMaterializer):
    """A subclass may rewrite each expression before it is run, and change each factor's values."""

    REGISTER_NAME, INTERFACE_EXPLICIT_OVERRIDES = None, False

    def rewritten(self, expression: str) -> str:
        raise NotImplementedError

    def as_term(self, name: str, values: Any) -> Any:
        raise NotImplementedError

    def is_categorical(self, values: Any) -> bool:
        return bool(_IS_CATEGORICAL(self, values))

    def _lookup(self, name: str) -> Any:
        values, variables = _LOOKUP(self, name)
        return self.as_term(name, values), variables

    def _evaluate(self, expr: str, metadata: Any, spec: Any) -> Any:
        values, variables = _EVALUATE(self, self.rewritten(expr), metadata, spec)
        return self.as_term(expr, values), variables
