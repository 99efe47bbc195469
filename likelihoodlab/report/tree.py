"""Results as an `xarray.DataTree`, in the format of docs/saved-format.md."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.estimate import Estimate
from likelihoodlab.estimation.result import Fit
from likelihoodlab.models.likelihood import FamilyLikelihood
from likelihoodlab.report.comparison import Record, comparison_of, point_of, records_of
from likelihoodlab.studies.study import Study
from likelihoodlab.uncertainty.evaluation import by_row
from likelihoodlab.uncertainty.hypotheses.outcome import HypothesisTest
from likelihoodlab.uncertainty.resampling.bootstrap import Bootstrap
from likelihoodlab.uncertainty.resampling.jackknife import Jackknife
from likelihoodlab.uncertainty.standard_errors import covariance_of

FORMAT_VERSION = 1
# A slash would start a new group.
_ESCAPES = (("%", "%25"), ("/", "%2F"))


def to_datatree(
    *results: Any,
    methods: str | Iterable[str] | None = None,
    ci_prob: float = 0.95,
    var_names: str | Iterable[str] | None = None,
    clusters: Any = None,
) -> xr.DataTree:
    """Everything about some results in one tree, which `to_netcdf` saves with no pickle.

    It takes fits, estimates, bootstraps and jackknives, with the options of `summary`, and also
    profiles, tests and studies. `summary` and most plots accept the reopened tree. For ArviZ, pass
    `tree["bootstrap"].to_dataset()`.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Normal(), [4.1, 5.2, 6.3, 4.4, 5.9])
    >>> tree = ll.to_datatree(fit, ll.bootstrap(fit, random_seed=1))
    >>> tree["bootstrap"].attrs["random_seed"]
    1
    """
    groups: dict[str, xr.Dataset] = {}

    def add(parts: dict[str, xr.Dataset]) -> None:
        main = next(iter(parts)).partition("/")[0]
        count = sum(
            name.partition("/")[0].rstrip("_0123456789") == main
            for name in {k.partition("/")[0] for k in groups}
        )
        for name, dataset in parts.items():
            first, slash, rest = name.partition("/")
            groups[f"{first}_{count + 1}{slash}{rest}" if count else name] = dataset

    extras = (Study, HypothesisTest, xr.Dataset, xr.DataArray)
    if (main := [result for result in results if not isinstance(result, extras)]) or not results:
        records = records_of(main, methods, ci_prob, var_names, clusters)
        groups["comparison"] = comparison_of(records, ci_prob)
        by_point: dict[int, list[Record]] = {}
        for record in records:
            by_point.setdefault(record.identity, []).append(record)
        for own in by_point.values():
            add(_point_groups(own, ci_prob))
        for result in {id(record.result): record.result for record in records}.values():
            if isinstance(result, Bootstrap):
                replicates = result.replicates.assign_attrs(
                    source=next(r.source for r in records if r.result is result)
                )
                add({"bootstrap": replicates, "sample_stats": result.status.to_dataset()})
            if isinstance(result, Jackknife):
                add({"jackknife": result.replicates})
    for result in results:
        if isinstance(result, extras):
            add(_extra_groups(result))
    attrs = {
        "format_version": FORMAT_VERSION,
        "inference_library": "likelihoodlab",
        "inference_library_version": version("likelihoodlab"),
        "created_at": datetime.now(UTC).isoformat(),
    }
    saveable = {name: _renamed(dataset, _ESCAPES) for name, dataset in groups.items()}
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **saveable})


def _point_groups(records: Sequence[Record], ci_prob: float) -> dict[str, xr.Dataset]:
    point = point_of(max(records, key=lambda record: record.result.layout.size).result)
    layout = point.layout
    facts = {"status": point.statuses, "n_obs": np.ravel(point.n_obs)}
    if isinstance(point, Fit):
        facts |= {name: np.ravel(getattr(point, name)) for name in ("log_likelihood", "aic", "bic")}
    verdict = {
        name: layout.series.copy(data=v.reshape(layout.series.shape)) for name, v in facts.items()
    }
    errors, limits = {}, {}
    for result, source, own_errors, own_limits in records:
        errors[source if isinstance(result, Bootstrap) else own_errors.methods[0]] = (
            result.layout.dataset(own_errors.values)
        )
        name = ", ".join(dict.fromkeys(own_limits.methods))
        after = {"ci_bound": ["lower", "upper"]}
        limits[f"{name} ({source})" if name in limits else name] = result.layout.dataset(
            own_limits.values, after=after
        )
    groups = {
        "estimate": point.estimate,
        "fit": xr.Dataset(verdict, attrs={"message": point.message}),
        "standard_error": _by_method(errors),
        "interval": _by_method(limits).assign_attrs(ci_prob=ci_prob),
        "covariance": covariance_of(point if isinstance(point, Fit) else records[-1].result)[
            0
        ].to_dataset(),
    }
    if isinstance(point, Estimate):
        return groups | {"observed_data": layout.labelling({"y": point.data}, {})}
    likelihood = point.likelihood
    observed = likelihood.observations()
    dims = dict(likelihood.reading.dims)
    if isinstance(likelihood, FamilyLikelihood):
        observed |= {
            "counts": likelihood.weights[:, : likelihood.n_given],
            **likelihood.fixed_by_row,
        }
        dims = dict.fromkeys(observed, ("y_dim_0",))
    with np.errstate(all="ignore"):
        rows = np.where(
            point.solution.stands[:, None], point.problem.rows(point.solution.anchor), np.nan
        )
    return groups | {
        "log_likelihood": by_row(point, rows),
        "observed_data": layout.labelling(observed, dims),
    }


def _by_method(datasets: dict[str, xr.Dataset]) -> xr.Dataset:
    stacked = xr.concat(
        list(datasets.values()),
        "method_name",
        data_vars="all",
        coords="minimal",
        compat="override",
        join="outer",
    )
    return stacked.assign_coords(method_name=list(datasets))


def _extra_groups(result: Any) -> dict[str, xr.Dataset]:
    if isinstance(result, Study):
        return {f"study/{name}": dataset for name, dataset in vars(result).items()}
    if isinstance(result, HypothesisTest):
        values = {k: np.nan if v is None else v for k, v in vars(result).items()}
        return {"test": xr.Dataset(values)}
    if result.attrs.get("method") != "profile" or "cutoff" not in result.attrs:
        raise ModelError(
            "`to_datatree` takes results, and works out their errors and intervals itself."
        )
    return (
        {"profile": result}
        if isinstance(result, xr.Dataset)
        else {"profile_region": result.to_dataset()}
    )


def _renamed(dataset: xr.Dataset, changes: Iterable[tuple[str, str]]) -> xr.Dataset:
    for old, new in changes:
        names = map(str, {*dataset.variables, *dataset.dims})
        dataset = dataset.rename({name: name.replace(old, new) for name in names if old in name})
    return dataset


def read_group(tree: xr.DataTree, name: str) -> xr.Dataset:
    """One group of a tree that `to_datatree` made, under the user's own names."""
    if (found := tree.attrs.get("format_version")) != FORMAT_VERSION:
        cause = "was not made by `to_datatree`" if found is None else f"has format {found}"
        raise ModelError(
            f"This tree {cause}, and this release reads format {FORMAT_VERSION}. "
            "Upgrade, or save it again."
        )
    if f"/{name}" not in tree.groups:
        raise ModelError(f"This tree has no group {name!r}. Pass that result to `to_datatree`.")
    return _renamed(tree[name].to_dataset().load(), [pair[::-1] for pair in _ESCAPES[::-1]])


def read_study(study: Study | xr.DataTree) -> Study:
    if isinstance(study, xr.DataTree):
        return Study(*(read_group(study, f"study/{name}") for name in Study.__dataclass_fields__))
    if not isinstance(study, Study):
        raise ModelError(f"Give the result of `monte_carlo`, not {type(study).__name__}.")
    return study


def comparison_for(
    results: Sequence[Any],
    methods: Any,
    ci_prob: float | None,
    var_names: Any,
    clusters: Any = None,
) -> xr.Dataset:
    """The comparison of some results, or the part of a saved one that is asked for."""
    if len(results) != 1 or not isinstance(results[0], xr.DataTree):
        level = 0.95 if ci_prob is None else ci_prob
        return comparison_of(records_of(results, methods, level, var_names, clusters), level)
    table = read_group(results[0], "comparison")
    if ci_prob not in (None, table.attrs["ci_prob"]) or clusters is not None:
        raise ModelError(
            f"The tree holds finished intervals, at ci_prob={table.attrs['ci_prob']}. Give other "
            "options to `to_datatree`."
        )
    for argument, wanted, column, mark in (
        ("methods", methods, "method", " ("),
        ("var_names", var_names, "variable", "["),
    ):
        if wanted is None:
            continue
        stored = [str(label) for label in table[column].values]
        aliases = [
            {label, label.partition(mark)[0], label.partition("wald (")[2][:-1]} for label in stored
        ]
        wanted = {wanted} if isinstance(wanted, str) else set(wanted)
        if absent := wanted - set().union(*aliases):
            raise ModelError(
                f"`{argument}` names {sorted(absent)}, but the tree has {sorted(set(stored))}."
            )
        table = table.isel(row=[bool(wanted & names) for names in aliases])
    return table
