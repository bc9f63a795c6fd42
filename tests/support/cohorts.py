"""A task's samples, drawn from a store without any features."""

import polars as pl

from chartfuse.data.tasks.samples import draw_samples, keep_scorable
from chartfuse.launch.recipe import load_recipe

LINEAR = {"model.fusion": "logistic", "report.enabled": False}


def predicted(store, recipe, *settings):
    return draw_samples(store.stays, load_recipe(recipe, settings).task, store.manifest)


def scorable(store, recipe, *settings):
    cohort = predicted(store, recipe, *settings)
    keep_scorable(cohort, load_recipe(recipe, settings).task)
    return cohort


def labels(cohort):
    return dict(cohort.samples.select(pl.col("id").cast(pl.Int64), "label").iter_rows())
