"""Results as an `xarray.DataTree`, in the format of docs/saved-format.md."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.estimate_result import Estimate
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.layout import plain_labels
from likelihoodlab.estimation.results import PointEstimate
from likelihoodlab.models.levels import are_numbers, decoded
from likelihoodlab.models.likelihoods.family_data import data_of
from likelihoodlab.report.advice import Record
from likelihoodlab.report.comparison import comparison_of, records_of
from likelihoodlab.report.posterior import is_sampled
from likelihoodlab.studies.study import Study
from likelihoodlab.uncertainty.evaluation import by_row
from likelihoodlab.uncertainty.hypotheses.outcome import HypothesisTest
from likelihoodlab.uncertainty.latent_values import latent_values
from likelihoodlab.uncertainty.resampling.bootstrap_intervals import acceleration_of
from likelihoodlab.uncertainty.resampling.jackknife import Jackknife
from likelihoodlab.uncertainty.resampling.replicates import Bootstrap
from likelihoodlab.uncertainty.standard_errors import covariance_of

FORMAT_VERSION = 1
_EXTRAS = (Study, HypothesisTest, xr.Dataset, xr.DataArray)
# The groups that one result gives, by their paths.
_Bundle = dict[str, xr.Dataset]
# A slash would start a new group.
ESCAPES = (("%", "%25"), ("/", "%2F"))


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

    Parameters
    ----------
    *results : results, profiles, tests or studies
    methods, ci_prob, var_names, clusters : optional
        As for `summary`.

    Returns
    -------
    xarray.DataTree
        docs/saved-format.md describes its groups.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Normal(), [4.1, 5.2, 6.3, 4.4, 5.9])
    >>> tree = ll.to_datatree(fit, ll.bootstrap(fit, random_seed=1))
    >>> tree["bootstrap"].attrs["random_seed"]
    1
    """
    if any(map(is_sampled, results)):
        raise ModelError(
            "`to_datatree` does not take a posterior. Save it with its own `to_netcdf`, and give "
            "it to `summary` beside the fit or the reopened tree."
        )
    main = [result for result in results if not isinstance(result, _EXTRAS)]
    bundles: list[_Bundle] = []
    if main or not results:
        bundles += _estimate_bundles(
            records_of(main, methods, ci_prob, var_names, clusters), ci_prob
        )
    bundles += [_extra_groups(result) for result in results if isinstance(result, _EXTRAS)]
    attrs = {
        "format_version": FORMAT_VERSION,
        "inference_library": "likelihoodlab",
        "inference_library_version": version("likelihoodlab"),
        "created_at": datetime.now(UTC).isoformat(),
    }
    saveable = {name: renamed(_saveable(dataset), ESCAPES) for name, dataset in _numbered(bundles)}
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **saveable})


def _numbered(bundles: Iterable[_Bundle]) -> Iterator[tuple[str, xr.Dataset]]:
    """The groups of a second result of one kind end in `_2`, and so on."""
    seen: Counter[str] = Counter()
    for bundle in bundles:
        kind = next(iter(bundle))
        seen[kind] += 1
        suffix = f"_{seen[kind]}" if seen[kind] > 1 else ""
        for path, dataset in bundle.items():
            top, slash, rest = path.partition("/")
            yield f"{top}{suffix}{slash}{rest}", dataset


def _estimate_bundles(records: Sequence[Record], ci_prob: float) -> Iterator[_Bundle]:
    yield {"comparison": comparison_of(records, ci_prob)}
    for identity in dict.fromkeys(record.identity for record in records):
        own = [record for record in records if record.identity == identity]
        point = max(own, key=lambda record: record.result.layout.size).result.point
        yield {
            "estimate": point.estimate,
            "fit": verdict_group(point),
            **_uncertainty_groups(point, own, ci_prob),
            **_data_groups(point),
        }
    for result, source, *_ in {id(record.result): record for record in records}.values():
        if isinstance(result, Bootstrap):
            replicates = result.replicates.assign_attrs(source=source)
            bundle = {"bootstrap": replicates, "sample_stats": result.status.to_dataset()}
            if any(one.result is result and "bca" in one.limits.methods for one in records):
                bundle["acceleration"] = result.layout.dataset(acceleration_of(result))
            yield bundle
        if isinstance(result, Jackknife):
            yield {"jackknife": result.replicates}


def verdict_group(point: PointEstimate) -> xr.Dataset:
    facts = {"status": point.statuses, "n_obs": point.n_obs}
    if isinstance(point, Fit):
        facts |= {"log_likelihood": point.log_likelihood, "aic": point.aic, "bic": point.bic}
        facts |= {"integration_error": point.integration_error} if point.latent else {}
    series = point.layout.series
    labelled = {
        k: series.copy(data=np.reshape(np.asarray(v), series.shape)) for k, v in facts.items()
    }
    attrs = {"message": point.message}
    if isinstance(point, Fit):
        attrs["model"] = str(point.likelihood.declared or "model")
        attrs |= {"criterion": "reml"} if point.criterion.is_restricted else {}
    return xr.Dataset(labelled, attrs=attrs)


def _uncertainty_groups(point: PointEstimate, records: Sequence[Record], ci_prob: float) -> _Bundle:
    point.layout.require_unused([*point.layout.names, "method_name"])
    errors, limits = {}, {}
    for result, source, own_errors, own_limits, _ in records:
        name = source if isinstance(result, Bootstrap) else own_errors.methods[0]
        errors[name] = result.layout.dataset(own_errors.values)
        name = ", ".join(dict.fromkeys(own_limits.names))
        name = f"{name} ({source})" if name in limits else name
        limits[name] = result.layout.dataset(
            own_limits.values, after={"ci_bound": ["lower", "upper"]}
        )
    covariance, _ = covariance_of(point if isinstance(point, Fit) else records[-1].result)
    return {
        "standard_error": _by_method(errors),
        "interval": _by_method(limits).assign_attrs(ci_prob=ci_prob),
        "covariance": covariance.to_dataset(),
    }


@np.errstate(all="ignore")
def _data_groups(point: PointEstimate) -> _Bundle:
    if isinstance(point, Estimate):
        return {"observed_data": point.layout.labelling({"y": point.data}, {})}
    assert isinstance(point, Fit)
    solution = point.solution
    rows = np.where(solution.has_maximum[:, None], point.problem.terms(solution.finite_x), np.nan)
    return {
        "log_likelihood": by_row(point, rows),
        "observed_data": observed_group(point),
        **(
            {"latent_values": latent_values(point)}
            if point.latent and point.has_estimate[0]
            else {}
        ),
    }


def observed_group(fit: Fit) -> xr.Dataset:
    likelihood = fit.likelihood
    observed, dims = likelihood.observed.arrays(), dict(likelihood.graph.dims)
    if likelihood.model is not None:
        observed |= {"counts": likelihood.observed.weights[:, : likelihood.observed.n_given]}
        observed |= data_of(likelihood).fixed_by_row
        dims = dict.fromkeys(observed, ("y_dim_0",))
    group = fit.layout.labelling(observed, dims)
    if likelihood.model is None or not (levels := likelihood.model.levels):
        return group
    # Format 1 has the codes in its first variable. A file cannot hold NaN among text.
    codes = next(iter(group.values()))
    given = decoded(codes.values, levels)
    given = given if are_numbers(levels) else np.where(codes.isnull(), "", given).astype(str)
    return group.assign(y_level=codes.copy(data=given))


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


def _extra_groups(result: Any) -> _Bundle:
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


def _saveable(dataset: xr.Dataset) -> xr.Dataset:
    """With coords that netCDF can hold: numbers, text and plain times, with such attributes."""
    stacked = [dim for dim in dataset.dims if dataset.get_index(dim).nlevels > 1]
    dataset = dataset.reset_index(stacked)
    coords = {
        name: (
            coord.dims,
            plain_labels(np.asarray(coord.data).ravel()).reshape(coord.shape),
            {key: _saveable_attribute(value) for key, value in coord.attrs.items()},
        )
        for name, coord in dataset.coords.items()
    }
    return dataset.drop_vars(coords).assign_coords(coords)


def _saveable_attribute(value: Any) -> Any:
    is_plain = isinstance(value, str | Real | np.ndarray) and np.asarray(value).dtype.kind in "iufU"
    return value if is_plain else str(value)


def renamed(dataset: xr.Dataset, changes: Iterable[tuple[str, str]]) -> xr.Dataset:
    for old, new in changes:
        names = map(str, {*dataset.variables, *dataset.dims})
        dataset = dataset.rename({name: name.replace(old, new) for name in names if old in name})
    return dataset
