"""The random effects of a parameter: their groups, their design, and their covariance."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from likelihoodlab.arrays import Array
from likelihoodlab.errors import DataError, ModelError
from likelihoodlab.likelihood.reading.model_graph import Covariances
from likelihoodlab.models.formulas.correlations import cholesky_rows
from likelihoodlab.models.formulas.effect_terms import EffectTerm, split_formula
from likelihoodlab.models.formulas.predictor import Predictor, parse
from likelihoodlab.models.ranges import REAL, Range


class GroupedDesign(NamedTuple):
    """For some rows: the position of each one's group, and the design over (row, effect)."""

    codes: Array
    design: Array


@dataclass(frozen=True, eq=False)
class Grouping:
    """All the effects that one factor has on one parameter."""

    parameter: str
    columns: tuple[str, ...]
    levels: pd.MultiIndex
    parts: list[Predictor]
    # The number of effects in each set that is correlated, in the order of the design's columns.
    sizes: list[int]
    fitted: GroupedDesign

    @property
    def factor(self) -> str:
        return ":".join(self.columns)

    @property
    def name(self) -> str:
        """That of the latent variable."""
        return f"{self.parameter}_by_{self.factor}".replace("/", "_")

    @property
    def effects(self) -> list[str]:
        return [label for part in self.parts for label in part.labels]

    @property
    def level_labels(self) -> list[Any]:
        if len(self.columns) == 1:
            return self.levels.get_level_values(0).tolist()
        return [":".join(map(str, level)) for level in self.levels]

    @property
    def deviation_labels(self) -> list[str]:
        return [f"{self.factor}: {effect}" for effect in self.effects]

    @property
    def sets(self) -> list[list[str]]:
        """The effects that are correlated with each other."""
        effects = iter(self.effects)
        return [[next(effects) for _ in range(size)] for size in self.sizes]

    @property
    def correlation_labels(self) -> list[str]:
        return [
            f"{self.factor}: {earlier}, {later}"
            for some in self.sets
            for j, later in enumerate(some)
            for earlier in some[:j]
        ]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.levels), sum(self.sizes)

    def at_rows(self, frame: pd.DataFrame, argument: str, with_groups: bool) -> GroupedDesign:
        for part in self.parts:
            part.require_rows_apart()
        design = np.hstack([part.design(frame, argument)[:, :-1] for part in self.parts])
        if not with_groups:
            return GroupedDesign(np.zeros(len(frame), int), design)
        codes = self.levels.get_indexer(keys := _keys(frame, self.columns))
        if np.any(codes < 0):
            unseen = ":".join(map(str, keys[np.argmax(codes < 0)]))
            raise DataError(
                f"`{argument}` has the group {unseen!r} of {self.factor!r}, which the model "
                "was not "
                'fitted to. For a new group, pass `groups="average"` or `groups="typical"`.'
            )
        return GroupedDesign(codes, design)


def _keys(frame: pd.DataFrame, columns: Sequence[str]) -> pd.MultiIndex:
    return pd.MultiIndex.from_frame(frame[list(columns)])


def groupings_of(name: str, formula: str, allowed: Range, frame: pd.DataFrame) -> list[Grouping]:
    """Those of one formula. `frame` has the rows that are fitted."""
    by_factor: dict[frozenset[str], tuple[tuple[str, ...], list[EffectTerm]]] = {}
    for term in split_formula(name, formula)[1]:
        for factor in parse(name, term.groups):
            columns = tuple(part.expr for part in factor.factors)
            if not set(columns) <= set(frame.columns):
                raise ModelError(
                    f"The groups in the formula for `{name}` must be columns, as in `(1 | site)`, "
                    f"`(1 | site:year)` or `(1 | site/plot)`, and not {':'.join(columns)!r}."
                )
            by_factor.setdefault(frozenset(columns), (columns, []))[1].append(term)
    if by_factor and allowed.simplex > 2:
        raise ModelError(
            f"`{name}` can have random effects only if it has two entries. Write the model in PyMC."
        )
    return [_grouping(name, *found, frame) for found in by_factor.values()]


def _with_factors_apart(name: str, term: EffectTerm, frame: pd.DataFrame) -> list[EffectTerm]:
    """Inside `||`, the levels of a factor stay correlated, as in lme4.

    Independent contrasts would make the likelihood depend on the reference level. The levels take
    the place of an intercept or a slope that they add up to.
    """
    if term.is_correlated:
        return [term]
    predictor, _ = Predictor.of(name, term.effects, REAL, frame, np.ones(len(frame), bool))
    if not (coded := set(predictor.factors)):
        return [term]
    own = [[one for one in part.factors if part.degree] for part in predictor.spec.terms]
    sets, found = [{one.expr for one in factors} for factors in own], []
    for factors, names in zip(own, sets, strict=True):
        if not any(names < other and other - names <= coded for other in sets):
            quoted = (
                f"`{one.expr}`" if one.eval_method.value == "lookup" else f"{{{one.expr}}}"
                for one in factors
            )
            effects = f"~ 0 + {':'.join(quoted)}" if factors else "~ 1"
            found.append(EffectTerm(effects, term.groups, bool(names & coded)))
    return found


def _grouping(
    name: str, columns: tuple[str, ...], terms: list[EffectTerm], frame: pd.DataFrame
) -> Grouping:
    keys, factor = _keys(frame, columns), ":".join(columns)
    _, first, codes = np.unique(
        np.ravel_multi_index(keys.codes, keys.levshape), return_index=True, return_inverse=True
    )
    if len(first) < 2:
        raise DataError(
            f"All rows have the same {factor!r}, so its effects on `{name}` have no spread to "
            "estimate. Leave that term out of the formula."
        )
    everything = np.ones(len(frame), bool)
    terms = [part for term in terms for part in _with_factors_apart(name, term, frame)]
    parts, designs = zip(
        *(Predictor.of(name, term.effects, REAL, frame, everything) for term in terms), strict=True
    )
    if any(design[:, -1].any() for design in designs):
        raise ModelError(f"The offset in the formula for `{name}` belongs among the fixed effects.")
    sizes = [
        size
        for term, part in zip(terms, parts, strict=True)
        for size in ([len(part.labels)] if term.is_correlated else [1] * len(part.labels))
    ]
    fitted = GroupedDesign(codes, np.hstack([design[:, :-1] for design in designs]))
    found = Grouping(name, columns, keys[first], list(parts), sizes, fitted)
    for label in (a for a, b in combinations(found.effects, 2) if a == b):
        raise ModelError(
            f"The formula for `{name}` gives {factor!r} the effect {label!r} twice. A term has an "
            f"intercept unless it begins with 0, as in `(1 | {factor}) + (0 + x | {factor})`."
        )
    return found


@dataclass(frozen=True, eq=False)
class RandomEffects:
    """Those of one parameter. Their standard form has independent standard normal entries.

    Values are graphs, vectors, or batches over (entry, point, 1).
    """

    parameter: str
    groupings: list[Grouping]

    @property
    def labels(self) -> dict[str, list[str]]:
        """Those of each vector of parameters, by its name."""
        found = {
            f"{self.parameter}_sd": [k for one in self.groupings for k in one.deviation_labels],
            f"{self.parameter}_corr": [k for one in self.groupings for k in one.correlation_labels],
        }
        return {name: labels for name, labels in found.items() if labels}

    @property
    def covariances(self) -> Covariances:
        labels = [
            [f"{one.factor}: {effect}" for effect in some]
            for one in self.groupings
            for some in one.sets
        ]
        return Covariances(f"{self.parameter}_sd", f"{self.parameter}_corr", labels)

    @property
    def ranges(self) -> dict[str, Range]:
        ends = (0, np.inf), (-1, 1)
        pairs = zip(self.labels, ends, strict=False)
        return {name: Range(*pair, closed=True, dim=f"{name}_term") for name, pair in pairs}

    @property
    def fitted(self) -> list[GroupedDesign]:
        return [one.fitted for one in self.groupings]

    def factors(self, values: Mapping[str, Any]) -> Iterator[list[dict[int, Any]]]:
        """For each grouping, the columns of the Cholesky factor of its covariance, by row."""
        deviations, *others = (values[name] for name in self.labels)
        xp = pt if isinstance(deviations, pt.TensorVariable) else np
        counts = [len(labels) for labels in self.labels.values()]
        scales = (deviations[k] for k in range(counts[0]))
        correlations = (others[0][k] for k in range(counts[-1]))
        for one in self.groupings:
            columns: list[dict[int, Any]] = []
            for size in one.sizes:
                first = len(columns)
                columns += [{} for _ in range(size)]
                for j, row in enumerate(cholesky_rows(size, correlations, xp)):
                    scale = next(scales)
                    for c, entry in enumerate(row):
                        columns[first + c][first + j] = scale * entry
            yield columns

    def loadings(
        self, values: Mapping[str, Any], designs: Sequence[GroupedDesign]
    ) -> list[list[Any]]:
        """For each grouping and each of its standard effects, what that adds to each row."""
        return [
            [sum(entry * rows.design[:, j] for j, entry in column.items()) for column in columns]
            for columns, rows in zip(self.factors(values), designs, strict=True)
        ]

    def on_rows(
        self,
        values: Mapping[str, Any],
        standard: Mapping[str, Any],
        designs: Sequence[GroupedDesign],
    ) -> Any:
        """What they add to the linear predictor. `standard` is over (..., group, effect)."""
        return sum(
            loading * standard[one.name][..., c].take(rows.codes, axis=-1)
            for one, rows, some in zip(
                self.groupings, designs, self.loadings(values, designs), strict=True
            )
            for c, loading in enumerate(some)
        )

    def graphs(self, values: Mapping[str, Any], standard: Mapping[str, Any]) -> dict[str, Any]:
        """The effects themselves over (group, effect), by the name of each grouping."""
        found = {}
        for one, columns in zip(self.groupings, self.factors(values), strict=True):
            z, pairs = standard[one.name], list(enumerate(columns))
            effects = [sum(own[j] * z[:, c] for c, own in pairs if j in own) for j, _ in pairs]
            found[one.name] = pt.stack(effects, axis=1)
        return found

    def start(self, scale: float) -> dict[str, Array]:
        """Independent effects, each of which moves a typical row by about `scale`."""
        sizes = np.concatenate([np.sqrt(np.mean(rows.design**2, axis=0)) for rows in self.fitted])
        starts = scale / np.where(sizes > 0, sizes, 1.0), np.zeros(())
        pairs = zip(self.labels.items(), starts, strict=False)
        return {name: np.broadcast_to(start, len(labels)) for (name, labels), start in pairs}
