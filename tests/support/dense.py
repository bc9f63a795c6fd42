"""All of some samples' steps and windows at once, as their batches have them."""

from collections import Counter

import numpy as np

from chartfuse.data.batching.windows import measured_steps, window_codes
from chartfuse.data.features.arrays import Arrays


def dense(features):
    return _dense(features.arrays, features.spec)


def encoded_densely(featurizer, store, samples):
    """The arrays of the stored events give way to what each sample reads of them."""
    parts = list(featurizer.encode(store, samples, Counter()))
    arrays = Arrays.held(parts)
    per_sample = {name: arrays[name] for name in parts[0] if not name.startswith(("event_", "code_"))}
    return per_sample | _dense(arrays, featurizer.spec)


def _dense(arrays, spec):
    rows = np.arange(len(arrays["labels"]))
    found = {name: arrays[name] for name in ("categories", "summaries") if name in arrays}
    if spec.series:
        steps = measured_steps(arrays, rows, spec)
        found["series"] = spec.series.filled(steps.values_STV)
        found |= {"counts": steps.counts_STV, "windows": steps.summaries_SWF}
    if spec.codes:
        found["codes"] = window_codes(arrays, rows, spec).toarray().reshape(len(rows), spec.grid.windows, -1)
    return found
