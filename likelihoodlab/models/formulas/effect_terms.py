"""Find the random-effect terms of a formula, as lme4 writes them, with formulaic's tokenizer."""

from typing import Any, NamedTuple

from likelihoodlab.errors import ModelError

_EXAMPLE = "as in `~ x + (1 + x | site)`"


class EffectTerm(NamedTuple):
    """Such as `(1 + x | site)`. Both sides are formulas of their own."""

    effects: str
    groups: str
    is_correlated: bool


def split_formula(name: str, formula: str) -> tuple[str, list[EffectTerm]]:
    """The formula of the fixed effects, and the terms that were taken out of it."""
    if "|" not in formula:
        return formula, []
    from formulaic.errors import FormulaicError
    from formulaic.parser.algos.tokenize import tokenize

    try:
        tokens = list(tokenize(formula))
    except FormulaicError as error:
        reason = str(error).splitlines()[0]
        raise ModelError(f"The formula for `{name}` cannot be read: {reason}") from None
    opened: list[Any] = []
    bar, terms, fixed, done = None, [], "", 0
    for token in tokens:
        if token.kind.value == "operator" and "|" in token.token:
            if bar or len(opened) != 1 or token.token not in ("|", "||"):
                raise _misplaced(name)
            bar = token
        elif token.kind.value == "context" and token.token in "([":
            opened.append(token)
        elif token.kind.value == "context" and opened:
            first = opened.pop().source_start
            if bar and not opened:
                before = formula[done:first].rstrip()
                after = formula[token.source_end + 1 :].strip()
                if not before.endswith(("+", "~")) or after[:1] not in ("", "+", "-"):
                    raise _misplaced(name)
                sides = (
                    formula[first + 1 : bar.source_start],
                    formula[bar.source_end + 1 : token.source_start],
                )
                if not all(side.strip() for side in sides):
                    raise _misplaced(name)
                terms.append(EffectTerm(f"~ {sides[0]}", f"~ 0 + {sides[1]}", bar.token == "|"))
                # A leading term gives way to the intercept, which a later 0 can still remove.
                fixed += f"{before} 1" if before.endswith("~") else before[:-1]
                bar, done = None, token.source_end + 1
    if bar:
        raise _misplaced(name)
    return fixed + formula[done:], terms


def _misplaced(name: str) -> ModelError:
    return ModelError(
        f"The formula for `{name}` has a `|` out of place. Add each random effect to the other "
        f"terms in its own parentheses, with terms before the bar and groups after it, {_EXAMPLE}."
    )
