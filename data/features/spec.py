"""All that is needed to turn a stay into the same input again."""

from typing import ClassVar

from chartfuse.data.documents import Versioned
from chartfuse.data.features.static import StaticSpec
from chartfuse.data.settings import ChunkSettings, Needs
from chartfuse.data.sizes import Sizes
from chartfuse.data.target import Target


class FeatureSpec(Versioned):
    FILE: ClassVar[str] = "features.json"
    KIND: ClassVar[str] = "saved model"
    VERSION: ClassVar[int] = 1

    target: Target
    needs: Needs
    text: ChunkSettings
    static: StaticSpec

    @property
    def sizes(self) -> Sizes:
        return Sizes(
            numbers=len(self.static.numbers),
            categories=sum(map(len, self.static.categories.values())),
        )
