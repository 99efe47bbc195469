"""The distributions of test statistics, from `scipy.special`.

`scipy.stats` has them too, but importing it takes longer than a small fit and its table. As there,
`sf` is the upper tail area, `ppf` inverts the lower one and `isf` the upper one.
"""

import numpy as np
from scipy import special

from likelihoodlab.arrays import Array

Numbers = Array | float

normal_cdf, normal_ppf = special.ndtr, special.ndtri


def normal_pdf(z: Numbers) -> Array:
    return np.exp(-np.square(z) / 2) / np.sqrt(2 * np.pi)


def normal_sf(z: Numbers) -> Array:
    return special.ndtr(np.negative(z))


def normal_isf(area: Numbers) -> Array:
    return -special.ndtri(area)


def t_sf(t: Numbers, df: Numbers) -> Array:
    return special.stdtr(df, np.negative(t))


def t_isf(area: Numbers, df: Numbers) -> Array:
    is_limit = np.isposinf(df) | (np.equal(area, 0) & np.greater(df, 0))
    return np.where(is_limit, normal_isf(area), -special.stdtrit(df, area))


def gamma_sf(x: Numbers, shape: Numbers) -> Array:
    return special.gammaincc(shape, np.maximum(x, 0))


def gamma_ppf(area: Numbers, shape: Numbers) -> Array:
    return special.gammaincinv(shape, area)


def gamma_isf(area: Numbers, shape: Numbers) -> Array:
    return special.gammainccinv(shape, area)


def chi2_sf(x: Numbers, df: Numbers) -> Array:
    return np.where(np.greater(df, 0), gamma_sf(np.divide(x, 2), np.divide(df, 2)), np.nan)


def chi2_cdf(x: Numbers, df: Numbers) -> Array:
    return special.chdtr(df, x)


def chi2_ppf(area: Numbers, df: Numbers) -> Array:
    return 2 * gamma_ppf(area, np.divide(df, 2))


def chi2_isf(area: Numbers, df: Numbers) -> Array:
    return 2 * gamma_isf(area, np.divide(df, 2))


def f_sf(ratio: Numbers, df: Numbers, denominator_df: Numbers) -> Array:
    return special.fdtrc(df, denominator_df, np.maximum(ratio, 0))


def beta_ppf(area: Numbers, a: Numbers, b: Numbers) -> Array:
    return special.betaincinv(a, b, area)


def beta_isf(area: Numbers, a: Numbers, b: Numbers) -> Array:
    return special.betainccinv(a, b, area)
