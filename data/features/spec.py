"""All that is needed to turn a stay into the same input again."""

from typing import ClassVar

from chartfuse.data.base.documents import Versioned
from chartfuse.data.base.sizes import FirstInputs, Sizes
from chartfuse.data.features.grid import Grid
from chartfuse.data.features.series import SeriesSpec
from chartfuse.data.features.settings import Needs
from chartfuse.data.features.static import StaticSpec
from chartfuse.data.features.summaries import STAY_SUMMARIES, WINDOW_SUMMARIES
from chartfuse.data.tasks.settings import FORMAT
from chartfuse.data.tasks.target import Target
from chartfuse.data.text.added_tokens import AddedTokens
from chartfuse.data.text.settings import ChunkSettings


class FeatureSpec(Versioned):
    FILE: ClassVar[str] = "features.json"
    KIND: ClassVar[str] = "saved model"
    VERSION: ClassVar[int] = FORMAT

    target: Target
    needs: Needs
    """Those of the model's inputs that the training split has."""
    grid: Grid
    text: ChunkSettings
    static: StaticSpec
    series: SeriesSpec | None
    codes: list[str] = []  # noqa: RUF012
    note_cuts: tuple[str, ...] = ()
    """Patterns of the words that state the label. In every note, each match is replaced by its first group."""
    added: AddedTokens | None = None
    vocabulary: int = 0
    first: FirstInputs | None = None

    @property
    def writes_history(self) -> bool:
        """Whether the latest codes are written out as notes."""
        return bool(self.text.history and self.needs.temporal_notes)

    @property
    def reads_events(self) -> bool:
        return bool(self.series or self.codes or self.writes_history)

    @property
    def sizes(self) -> Sizes:
        variables = len(self.series.variables) if self.series else 0
        return Sizes(
            numbers=len(self.static.numbers),
            categories=sum(map(len, self.static.categories.values())),
            vocabulary=self.vocabulary,
            variables=variables,
            window_steps=self.grid.window_steps,
            windows=self.grid.windows,
            window_summaries=variables * len(WINDOW_SUMMARIES),
            stay_summaries=variables * len(STAY_SUMMARIES),
            codes=len(self.codes),
            first=self.first,
        )
