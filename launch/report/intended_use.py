"""What a model predicts, for whom and when, in words."""

from chartfuse.data.record import Wording
from chartfuse.data.tasks.outcomes import OUTCOMES
from chartfuse.data.tasks.settings import TaskSettings
from chartfuse.data.traits import Traits
from chartfuse.launch.runs.saved_model import ModelInfo


def outcome_name(info: ModelInfo) -> str:
    if not (info.layout and info.recipe.task.definition.labels_are_in_store):
        return info.recipe.task.definition.subject
    label = info.layout.label
    outcome = OUTCOMES[label.kind]
    if outcome.is_event or label.positive:
        return f"{label.name} = {' or '.join(label.positive) or 'yes'}"
    return label.name


def class_name(label: str, task: TaskSettings, wording: Wording) -> str:
    words = wording.get("diagnosis", {}).get(label) if task.definition.labels_are_diagnoses else None
    return f"{label} {words}" if words else label


def population(task: TaskSettings, traits: Traits) -> str:
    criteria = [traits.population]
    if task.cohort:
        criteria.append(f"in the {task.cohort} cohort")
    if task.icd:
        criteria.append(f"with a diagnosis code of {', '.join(task.icd)}")
    if task.units:
        criteria.append(f"in {', '.join(task.units)}")
    if task.min_age is not None:
        criteria.append(f"aged {task.min_age:g} or more")
    if task.max_age is not None:
        criteria.append(f"aged up to {task.max_age:g}")
    return ", ".join(criteria)


def anchor_name(task: TaskSettings) -> str:
    return "first ICU entry" if task.anchor == "icu" else "admission"


def units(info: ModelInfo) -> dict[str, str]:
    """Of each input that stated one in training. Format 1 has none."""
    columns = info.layout.columns if info.layout else []
    return info.expected.units | {column.name: column.unit for column in columns if column.unit}
