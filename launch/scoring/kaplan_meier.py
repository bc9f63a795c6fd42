"""Observed survival, and how a survival model's predictions agree with it."""

import warnings

import numpy as np
import polars as pl
from scipy import stats

from chartfuse.data.base.ragged import Array
from chartfuse.fusion.cox import CoxRegression


def kaplan_meier(samples: pl.DataFrame, times: Array) -> Array:
    """A row for each time: the estimate, and the ends of its 95% log-log interval. Past all follow-up there is none."""
    followed = samples["followed"].to_numpy()
    observed = stats.CensoredData.right_censored(followed, samples["label"].to_numpy() == 0)
    survival = stats.ecdf(observed).sf
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # there is no interval at 0 or 1
        ends = survival.confidence_interval(method="log-log")
    estimates = np.column_stack([curve.evaluate(times) for curve in (survival, ends.low, ends.high)])
    estimates[(times > followed.max()) & (estimates[:, 0] > 0)] = np.nan
    return estimates


def calibration_slope(samples: pl.DataFrame, survival: Array, horizon: float) -> float:
    """Of a Cox regression on log(-log S), with follow-up cut at the horizon. The ideal is 1."""
    scores = np.log(-np.log(survival.clip(1e-12, 1 - 1e-12)))
    followed = samples["followed"].to_numpy()
    events = samples["label"].to_numpy() * (followed <= horizon)
    if not (events.any() and np.ptp(scores)):
        return np.nan
    fitted = CoxRegression().set_params(alpha=0).fit(scores[:, None], np.column_stack([followed, events]))
    return float(fitted.coef_.item())
