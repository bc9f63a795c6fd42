"""Values for the steps in which a variable was not measured. Arrays are [samples, steps, variables], NaN if missing.

What cannot be filled stays NaN. All of it lies before the cut-off, so even interpolation sees nothing later.
"""

import numpy as np

from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.ragged import Array

PROTOTYPES = 32


def carry(values: Array) -> Array:
    return np.take_along_axis(values, _last_measured(values).clip(0), axis=1)


def interpolate(values: Array) -> Array:
    """A straight line between two measurements; after the last one, its value."""
    steps = values.shape[1]
    backwards = values[:, ::-1]
    before = _last_measured(values)
    after = steps - 1 - _last_measured(backwards)[:, ::-1]
    share = (np.arange(steps)[:, None] - before) / np.maximum(after - before, 1)

    earlier = carry(values)
    later = carry(backwards)[:, ::-1]
    return np.where(np.isnan(later), earlier, earlier + share * (later - earlier)).astype(values.dtype)


def fill_from_context(values: Array, prototypes: Array, donors: int) -> Array:
    """r = sum_k S_k r_k / sum_k S_k over the most similar donors that have the variable, for S_k > 0.

    S is the cosine on the variables that both have. Donors are the sample's earlier steps and the prototypes.
    A step that resembles no donor, such as an empty one, repeats the step before.
    """
    filled = values.copy()
    steps = np.arange(values.shape[1])
    allowed = np.hstack([steps < steps[:, None], np.ones((len(steps), len(prototypes)), bool)])
    for sample, result in zip(values, filled, strict=True):
        pool = np.vstack([sample, prototypes])
        is_measured = ~np.isnan(pool)
        known = np.nan_to_num(pool)

        squares = known**2
        mask = is_measured.astype(known.dtype)
        norms = np.sqrt((squares[steps] @ mask.T) * (mask[steps] @ squares.T))
        similarity = (known[steps] @ known.T / np.maximum(norms, 1e-12)).clip(0) * allowed

        order = np.argsort(-similarity, axis=1, kind="stable")
        has_variable = is_measured[order]
        is_donor = has_variable & (has_variable.cumsum(axis=1) <= donors)
        weights = np.take_along_axis(similarity, order, axis=1)[..., None] * is_donor

        total = weights.sum(axis=1)
        np.divide((weights * known[order]).sum(axis=1), total, out=result, where=np.isnan(sample) & (total > 0))
    return carry(filled)


def fit_prototypes(profiles: Array) -> Array:
    """Cluster means of the training patients' profiles, one row each. A mean over too few patients is left out."""
    from sklearn.cluster import KMeans  # a second to import

    known = np.nan_to_num(profiles)
    count = max(min(PROTOTYPES, len(np.unique(known, axis=0)) // (3 * MIN_PATIENTS)), 1)
    members = KMeans(count, random_state=0).fit_predict(known) == np.arange(count)[:, None]
    patients = members.astype(float) @ ~np.isnan(profiles)
    return np.asarray(np.where(patients >= MIN_PATIENTS, members @ known / np.maximum(patients, 1), np.nan))


def _last_measured(values: Array) -> Array:
    return np.maximum.accumulate(np.where(np.isnan(values), -1, np.arange(values.shape[1])[:, None]), axis=1)
