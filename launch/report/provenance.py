"""What was run on what, and where the TRIPOD+AI checklist's topics are."""

import platform
from importlib import metadata

from chartfuse.data.features.spec import FeatureSpec
from chartfuse.fusion.settings import MODALITIES
from chartfuse.launch.report.evidence import Evidence
from chartfuse.launch.report.page import Section, Table, Text
from chartfuse.launch.runs.saved_model import ModelInfo

LIBRARIES = ("chartfuse", "torch", "transformers", "peft", "accelerate", "deepspeed", "scikit-learn", "lightgbm")
CHECKLIST = [
    ("Outcome, time of prediction and eligibility", "The first screen, and Cohort"),
    ("Participants' flow and characteristics", "Cohort"),
    ("Predictors and their preparation", "Provenance (the recipe), and model/features.json"),
    ("Missing data", "Cohort. A missing value is marked as such for the model, and never read as zero"),
    ("Sample size", "The first screen. Its justification is the authors'"),
    ("Model building, tuning and internal validation", "Provenance. Say which other recipes were tried"),
    ("Class imbalance, calibration and thresholds", "Performance, and the recipe's task.cap and model.focal_gamma"),
    ("Discrimination, calibration and clinical utility", "Performance"),
    ("Fairness and subgroups", "Performance"),
    ("Differences between development and evaluation data", "Shifts, in the report of `chartfuse evaluate`"),
    ("Model specification and availability", "The model/ folder and its card"),
    (
        "Background, intended use, setting, dates, ethics, funding, protocol, patient involvement, limitations",
        "For the authors",
    ),
]


def provenance(evidence: Evidence) -> list[Section]:
    facts = [
        *model_facts(evidence.info, evidence.spec),
        ("Fingerprint of the store that was scored", evidence.manifest.fingerprint),
        ("Hardware", evidence.hardware),
        ("Versions", _versions()),
    ]
    recipe = Text(evidence.recipe.as_yaml(), "code")
    checklist = Table(
        "tripod", "Topics of the TRIPOD+AI checklist (Collins and others, 2024).", ["topic", "where"], CHECKLIST, 2
    )
    return [
        Section("Provenance", [Table("provenance", "", ["what", "value"], facts, 2), recipe]),
        Section("TRIPOD+AI", [checklist]),
    ]


def _versions() -> str:
    installed = {name: next(iter(metadata.distributions(name=name)), None) for name in LIBRARIES}
    libraries = [f"{name} {package.version}" for name, package in installed.items() if package]
    return ", ".join([f"Python {platform.python_version()}", *libraries])


def model_facts(info: ModelInfo, spec: FeatureSpec) -> list[tuple[str, str]]:
    recipe = info.recipe
    when = "the whole stay" if recipe.task.retrospective else recipe.task.definition.when
    task = f"{recipe.task.name} ({spec.target.kind})"
    if not recipe.task.definition.has_label_table:
        task += f", {when}"

    inputs = [name.replace("_", " ") for name in MODALITIES if spec.needs.reads(name)]
    model = f"{recipe.model.fusion} fusion of {', '.join(inputs)}"
    if recipe.model.blends:
        model += f", with {recipe.model.blend:.0%} of its output from a linear model and boosted trees"

    if origin := info.origin:
        model += f"; {origin.how} for a new site from the model {origin.fingerprint}"

    base_lm = "none"
    if base := info.base:
        base_lm = f"{base.name}, revision {base.revision or 'unknown'}, weights {base.fingerprint}"
        base_lm += f"; the first {recipe.text.layers} of its layers" if recipe.text.layers else "; all of its layers"
    return [
        ("Task", task),
        ("Training corpus", f"{info.corpus}, with the store fingerprint {info.store}"),
        ("Model", model),
        ("Base LM", base_lm),
        ("Seed", str(recipe.seed)),
    ]
