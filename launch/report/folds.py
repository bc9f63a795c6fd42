"""What a report says of cross-validation."""

from collections.abc import Iterator

from chartfuse.launch.report.evidence import Evidence
from chartfuse.launch.report.groups import SUPPRESSED, is_small
from chartfuse.launch.report.page import Block, Table, Text
from chartfuse.launch.scoring.metrics import TITLES


def fold_method(evidence: Evidence) -> Iterator[Block]:
    if evidence.folds:
        unit = evidence.metrics["cross_validation"]["by"]
        yield Text(
            f"Cross-validated in {len(evidence.folds)} folds by {unit}: each sample is scored once, by a model that "
            f"learned nothing from its {unit}. The saved model was then trained on all the patients, so these "
            "scores are a cautious estimate for it. The intervals leave out how models vary with their training data."
        )


def fold_scores(evidence: Evidence) -> Iterator[Block]:
    if not evidence.folds:
        return
    names = evidence.scoring.metrics
    rows = []
    for fold, scores in zip(evidence.folds, evidence.metrics["cross_validation"]["folds"], strict=True):
        if is_small(fold.scored):
            rows.append([str(scores["fold"]), SUPPRESSED, *(None for _ in names)])
        else:
            rows.append([str(scores["fold"]), scores["n"], *(scores[name] for name in names)])
    header = ["fold", "samples", *(TITLES[name] for name in names)]
    yield Table("folds", "Scores by fold. All other scores are of the folds' predictions together.", header, rows)
