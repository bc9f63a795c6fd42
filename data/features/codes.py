"""Events without a value, such as a diagnosis recorded or a drug given."""

from collections import Counter

import numpy as np

from chartfuse.data.base.ragged import Array
from chartfuse.data.features.events import Events
from chartfuse.data.features.grid import microseconds
from chartfuse.data.features.names import numbered

ALL_CODES = "coded events"
"""Their name where they count as one input."""
UNREAD_CODES = "coded events that are rare, new or past series.max_codes"


def encode_codes(events: Events, codes: list[str], left_out: Counter[str]) -> dict[str, Array]:
    coded = events.codes()
    rows, spans = events.by_sample(numbered(coded, codes, any_case=True))
    left_out[UNREAD_CODES] += coded.height - rows.height
    return {
        "code_numbers": rows["number"].to_numpy(),
        "code_times": microseconds(rows["time"]),
        "code_starts": spans.starts,
        "code_counts": spans.lengths.astype(np.int64),
    }
