"""Logistic regression on TF-IDF and the structured fields, on a NEISS run's own samples and split.

python benchmarks/neiss_baseline.py runs/neiss-paper
"""

import argparse
import json
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from chartfuse.data.store import Store
from chartfuse.data.tasks.training import training_cohort
from chartfuse.launch.display import show_table
from chartfuse.launch.metrics import score
from chartfuse.launch.predictions import prediction_table
from chartfuse.launch.recipe import load_recipe

STRENGTHS = (0.3, 1, 3, 10)


def fields(static: list[dict]) -> dict:
    known = {value["name"]: value["category"] or value["number"] for value in static}
    age = known.pop("age", None)
    return known if age is None else known | {"age": age / 50, "decade": str(int(age // 10)), "infant": age < 2}


def main(run: Path, splits: list[str]) -> None:
    recipe = load_recipe(run / "config.yaml")
    store = Store(recipe.store_folder)
    cohort, target = training_cohort(store, recipe.task, recipe.split)
    samples = cohort.samples
    texts = store.inputs("notes", samples["row"]).list.first().struct["text"].to_numpy()
    tables = np.array([fields(static) for static in store.inputs("static", samples["row"]).to_list()])
    training = (samples["split"] == "train").to_numpy()
    words = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True).fit(texts[training])
    features = sparse.hstack([words.transform(texts), DictVectorizer().fit(tables[training]).transform(tables)]).tocsr()

    fitted = []
    for strength in STRENGTHS:
        model = LogisticRegression(C=strength, max_iter=1000).fit(features[training], samples["label"].filter(training))
        predictions = prediction_table(samples, model.decision_function(features), target)
        fitted.append({split: score(predictions.filter(pl.col("split") == split), target) for split in splits})
    baseline = max(fitted, key=lambda scores: scores["validation"]["top1"])
    ours = json.loads((run / "metrics.json").read_text())
    rows = [
        [name, split, *scores[split].values()]
        for split in splits
        for name, scores in (("TF-IDF and fields", baseline), (run.name, ours))
    ]
    show_table(["model", "split", *baseline["validation"]], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--validation-only", action="store_true", help="Leave the test split unseen, while tuning.")
    arguments = parser.parse_args()
    main(arguments.run, ["validation"] if arguments.validation_only else ["validation", "test"])
