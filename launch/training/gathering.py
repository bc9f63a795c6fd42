"""Gathers what a training's report is made from, of one run or of all its folds."""

import json
from dataclasses import replace
from typing import Any

import polars as pl

from chartfuse.data.audit.leaks import Finding
from chartfuse.data.batching.cohort_columns import fitted_rows
from chartfuse.data.features.cache import Features
from chartfuse.data.tasks.target import Target
from chartfuse.launch.preparation.inputs import Inputs
from chartfuse.launch.report.characteristics import characteristics
from chartfuse.launch.report.evidence import Evidence
from chartfuse.launch.runs.run_folder import RunFolder
from chartfuse.launch.runs.saved_model import ModelInfo
from chartfuse.launch.scoring.predictions import pooled
from chartfuse.launch.scoring.study import Study, cached_study
from chartfuse.launch.training.scored_network import BEFORE, ScoredNetwork

NETWORK_ALONE = "network alone"
"""Stands among a blended model's outputs by split, for those of its network in the reported one."""


def run_evidence(inputs: Inputs, info: ModelInfo, metrics: dict[str, Any], model: ScoredNetwork) -> Evidence:
    """`model` has the outputs and the importance of the whole model, after any blend."""
    assert model.importance is not None
    features = Features(inputs.features())
    study = cached_study(inputs.store, features, inputs.recipe.task.definition)
    split = list(features.held_out_rows())[-1]
    return Evidence(
        recipe=inputs.recipe,
        info=info,
        spec=features.spec,
        manifest=inputs.store.manifest,
        hardware=model.info.hardware,
        metrics=metrics,
        people=study.people,
        split=split,
        outputs=model.outputs[split],
        baseline=(_baseline_name(study, features), study.outputs),
        excluded=features.excluded,
        left_out=features.left_out,
        importance=model.importance,
        labels=features.arrays["labels"][model.importance.rows],
        before=(model.outputs[BEFORE], inputs.first.info.calibration) if inputs.first else None,
        findings=study.findings,
        log=RunFolder(inputs.recipe.run_folder).logged(),
        network=model.outputs.get(NETWORK_ALONE),
        characteristics=characteristics(inputs.store, features.samples, features.arrays, features.spec),
    )


def pooled_evidence(inputs: Inputs, info: ModelInfo, metrics: dict[str, Any], target: Target) -> Evidence:
    """The predictions are the folds'. The counts and the model's facts are those of the fit on everyone."""
    folds = [_fold_evidence(fold) for fold in inputs.folds]
    features = Features(inputs.features())
    return replace(
        folds[0],
        folds=folds,
        recipe=inputs.recipe,
        info=info,
        spec=features.spec.model_copy(update={"target": target}),
        metrics=metrics,
        people=pooled([fold.reported for fold in folds]).with_columns(row=pl.int_range(pl.len())),
        characteristics=pooled([_reported_characteristics(fold) for fold in folds]).drop("fold"),
        excluded=features.excluded,
        left_out=features.left_out,
        findings=_worst_findings(folds),
    )


def _fold_evidence(inputs: Inputs) -> Evidence:
    run = RunFolder(inputs.recipe.run_folder)
    metrics = json.loads(run.metrics.read_bytes())
    return run_evidence(inputs, ModelInfo.load(run.model), metrics, ScoredNetwork.load(run.held_out))


def _reported_characteristics(fold: Evidence) -> pl.DataFrame:
    assert fold.characteristics is not None
    return fold.characteristics.select(pl.all().gather(fold.reported["row"]))


def _worst_findings(folds: list[Evidence]) -> list[Finding]:
    """For each check, the first fold's alarm, if any has one."""
    worst = []
    for findings in zip(*(fold.findings for fold in folds), strict=True):
        number, finding = max(enumerate(findings, 1), key=lambda pair: pair[1].alarm)
        where = f"in fold {number}" if finding.alarm else f"in fold {number}, and no fold has an alarm"
        worst.append(replace(finding, result=f"{finding.result} ({where})"))
    return worst


def _baseline_name(study: Study, features: Features) -> str:
    training = features.rows("train")
    fitted = fitted_rows(features, "train")
    if len(fitted) == len(training):
        return study.baseline.name
    return f"{study.baseline.name} (fitted on {len(fitted):,} of the {len(training):,} training samples)"
