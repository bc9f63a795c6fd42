"""eICU runs beside APACHE IVa, on the test stays that both score: `python benchmarks/apache.py EICU RUN...`."""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score, roc_auc_score

RESAMPLES = 1000
METRICS = {"AUROC": roc_auc_score, "AUPRC": average_precision_score}


def apache_predictions(folder: Path) -> pl.DataFrame:
    def table(name: str) -> pl.DataFrame:
        return pl.read_csv(next(folder.glob(f"{name}.csv*", case_sensitive=False)), infer_schema=False)

    results = table("apachePatientResult").filter(apacheversion="IVa").join(table("patient"), "patientunitstayid")
    scored = results.select(
        id="patientunitstayid",
        hospital=pl.col("hospitalid").cast(pl.Int64),
        apache=pl.col("predictedhospitalmortality").cast(pl.Float64),
    )
    return scored.filter(pl.col("apache") >= 0)  # -1 is a stay that it does not score


def scores(tests: list[pl.DataFrame], metric: str, weights: np.ndarray) -> np.ndarray:
    """Each run's score and APACHE's, where `weights` says how often each hospital counts."""
    return np.array(
        [
            [
                METRICS[metric](test["label"], test[column], sample_weight=weights[test["hospital"]])
                for column in ("probability", "apache")
            ]
            for test in tests
        ]
    )


def main(folder: Path, runs: list[Path]) -> None:
    apache = apache_predictions(folder)
    tests = [pl.read_parquet(run / "predictions.parquet").filter(split="test").join(apache, "id") for run in runs]
    print("stays", [test.height for test in tests], "deaths", [int(test["label"].sum()) for test in tests])

    hospitals = pl.concat(tests)["hospital"].unique().sort().to_numpy()
    draws = np.random.default_rng(0).choice(hospitals, (RESAMPLES, len(hospitals)))
    resamples = [np.bincount(draw, minlength=hospitals.max() + 1) for draw in draws]
    for metric in METRICS:
        ours, theirs = scores(tests, metric, np.ones(hospitals.max() + 1)).T
        differences = [np.subtract(*scores(tests, metric, weights).T).mean() for weights in resamples]
        low, high = np.quantile(differences, [0.025, 0.975])
        print(
            f"{metric}: ours {ours.mean():.3f} ± {ours.std(ddof=1):.3f}, "
            f"APACHE IVa {theirs.mean():.3f} ± {theirs.std(ddof=1):.3f}, "
            f"difference {(ours - theirs).mean():+.3f} ({low:+.3f} to {high:+.3f})"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(run) for run in sys.argv[2:]])
