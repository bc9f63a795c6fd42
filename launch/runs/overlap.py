"""Where it cannot be told whether a model has seen the patients that it is scored on."""

from collections.abc import Iterator

from chartfuse.data.store import Manifest
from chartfuse.data.tasks.identity import Matches
from chartfuse.data.traits import are_related, traits_of
from chartfuse.launch.runs.saved_model import ModelInfo


def overlap_cautions(info: ModelInfo, manifest: Manifest, matches: Matches | None) -> Iterator[str]:
    """`matches` are of the store's patients with the record of the model's run, if it came with one."""
    if are_related(manifest.corpus, info.corpus):
        yield (
            f"{traits_of(info.corpus).title} and {manifest.traits.title} share patients under "
            "other ids and dates: cannot tell whether the model has seen these, so its scores may be too high."
        )
    if matches is None:
        yield "This model came without its run's split.parquet: cannot tell whether it has seen these patients."
        return
    if info.origin and not info.origin.whole_record:
        yield (
            "This model was made from one without its run's split.parquet: cannot tell whether that one has seen "
            "these patients."
        )
    if matches.unsure:
        yield (
            f"{matches.unsure:,} patients have a training patient's id but other stays: "
            "cannot tell if they are the same."
        )
