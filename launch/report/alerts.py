"""An early warning as a ward would meet it: who is alerted, which events are caught, and how early."""

from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.launch.report.evidence import Evidence
from chartfuse.launch.report.groups import outcome_is_hidden
from chartfuse.launch.report.page import Section, Table, Text, with_interval
from chartfuse.launch.scoring.patients import TITLES

TITLE = "By patient"


def alerts(evidence: Evidence) -> Section:
    if not (per_patient := evidence.metrics.get("per_patient")):
        return Section(TITLE)

    scores = per_patient[evidence.split]
    intervals = per_patient["intervals"][evidence.split]
    meaning = (
        "The other scores count every prediction, at all the times together. These count each of the "
        f"{scores['n']:,} patients once. An alert is a prediction at or above the threshold, and it is in time if the "
        f"event follows within {evidence.recipe.task.within}. An event after a patient's last window is not counted."
    )
    shown = list(TITLES)
    if outcome_is_hidden(evidence.scored):
        shown = ["auroc", "auprc"]
        meaning += (
            f" Under {MIN_PATIENTS} patients have the rarer outcome, and the shares would give their number away."
        )
    rows = [[TITLES[name], with_interval(scores[name], intervals.get(name))] for name in shown]
    return Section(
        TITLE, [Text(meaning, "aside"), Table("by-patient", "Scores by patient.", ["", "score (95%)"], rows)]
    )
