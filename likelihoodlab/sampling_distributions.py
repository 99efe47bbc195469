"""The distributions of test statistics, from `scipy.special`.

`scipy.stats` has them too, but importing it takes longer than a small fit and its table. As there,
`sf` is the upper tail area, `ppf` inverts the lower one and `isf` the upper one.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from likelihoodlab.arrays import Array

normal_cdf, normal_ppf = special.ndtr, special.ndtri


def normal_pdf(z: ArrayLike) -> Array:
    return np.exp(-np.square(z) / 2) / np.sqrt(2 * np.pi)


def normal_sf(z: ArrayLike) -> Array:
    return special.ndtr(np.negative(z))


def normal_isf(area: ArrayLike) -> Array:
    return -special.ndtri(area)


def t_sf(t: ArrayLike, df: ArrayLike) -> Array:
    return special.stdtr(df, np.negative(t))


def t_isf(area: ArrayLike, df: ArrayLike) -> Array:
    is_limit = np.isposinf(df) | (np.equal(area, 0) & np.greater(df, 0))
    return np.where(is_limit, normal_isf(area), -special.stdtrit(df, area))


def gamma_sf(x: ArrayLike, shape: ArrayLike) -> Array:
    return special.gammaincc(shape, np.maximum(x, 0))


def gamma_ppf(area: ArrayLike, shape: ArrayLike) -> Array:
    return special.gammaincinv(shape, area)


def gamma_isf(area: ArrayLike, shape: ArrayLike) -> Array:
    return special.gammainccinv(shape, area)


def chi2_sf(x: ArrayLike, df: ArrayLike) -> Array:
    return np.where(np.greater(df, 0), gamma_sf(np.divide(x, 2), np.divide(df, 2)), np.nan)


def chi2_ppf(area: ArrayLike, df: ArrayLike) -> Array:
    return 2 * gamma_ppf(area, np.divide(df, 2))


def chi2_isf(area: ArrayLike, df: ArrayLike) -> Array:
    return 2 * gamma_isf(area, np.divide(df, 2))


def f_sf(ratio: ArrayLike, df: ArrayLike, denominator_df: ArrayLike) -> Array:
    return special.fdtrc(df, denominator_df, np.maximum(ratio, 0))


def beta_ppf(area: ArrayLike, a: ArrayLike, b: ArrayLike) -> Array:
    return special.betaincinv(a, b, area)


def beta_isf(area: ArrayLike, a: ArrayLike, b: ArrayLike) -> Array:
    return special.betainccinv(a, b, area)
