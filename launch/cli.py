"""The command line: a thin layer over the functions in `chartfuse`, which load only when a command runs."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import chartfuse
from chartfuse.data.errors import InputError
from chartfuse.launch.display import show, show_counts, show_inspection, show_scores, show_table
from chartfuse.launch.recipe import find_recipe, load_recipe

app = Typer(
    help="Train multimodal clinical prediction models, from raw files to scores. Start with `chartfuse demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, and so patients' data
    rich_markup_mode=None,
)

Corpus = Annotated[str, Argument(help="neiss, mimic3, emr or (for prepare) meds.")]
RecipeName = Annotated[str, Argument(help="A YAML file, or a name from `chartfuse recipes`.")]
Overrides = Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings that replace the recipe's.")]
Run = Annotated[Path, Argument(help="A run's folder, or its model/ folder.")]
Paths = Annotated[list[Path], Argument(help="Raw files, folders of them, or a store.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier output.")]
OtherCorpus = Annotated[str | None, Option(help="The raw files' kind, if not the model's own.")]
Labels = Annotated[Path | None, Option(help="A table of labels or prediction times.")]
MovedLM = Annotated[str | None, Option("--lm", help="The base LM's folder or Hub name, if it has moved.")]
Trust = Annotated[bool, Option("--trust-remote-code", help="Let the base LM's own Python files run.")]


@app.command(epilog="Example: chartfuse demo --out runs/demo")
def demo(out: Annotated[Path, Option(help="The folder for its files.")] = Path("runs/demo")) -> None:
    """Train a small pretrained LM on generated data."""
    show_scores(chartfuse.demo(out))
    show(f"Generated data is in {out / 'raw'}; the model, predictions and scores are in {out / 'run'}")


@app.command(epilog="Example: chartfuse synth neiss --size 5000 --out raw/generated")
def synth(
    corpus: Corpus,
    size: Annotated[int, Option(help="How many cases or stays.")],
    out: Annotated[Path, Option(help="A new folder.")],
    seed: int = 0,
    copied: Annotated[
        float | None, Option(help="Stays: the share of a note that is copied forward. [default: 0.33]")
    ] = None,
    note_words: Annotated[int | None, Option(help="Stays: a note's usual length in words. [default: 350]")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write generated raw files in a corpus's real layout."""
    chartfuse.synth(corpus, size, out, seed=seed, copied=copied, note_words=note_words, overwrite=overwrite)
    show(f"Wrote {size:,} generated {'cases' if corpus == 'neiss' else 'stays'} to {out}")


@app.command(epilog="Example: chartfuse draft emr export/ > export/mapping.yaml")
def draft(
    corpus: Annotated[str, Argument(help="emr or mimic3.")],
    folder: Annotated[Path | None, Argument(help="The export's folder.")] = None,
) -> None:
    """Print YAML to edit: a mapping for an export, or MIMIC-III's variables."""
    show(chartfuse.draft(corpus, folder).rstrip())


@app.command(epilog="Example: chartfuse prepare neiss neiss2022.xlsx neiss2023.xlsx --out stores/neiss")
def prepare(
    corpus: Corpus,
    paths: Annotated[list[Path], Argument(help="Raw files, or folders of them.")],
    out: Annotated[Path, Option(help="The store's folder.")],
    variables: Annotated[Path | None, Option(help="mimic3: an edited `chartfuse draft mimic3`.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Read raw files into a store."""
    manifest = chartfuse.prepare(corpus, paths, out, variables=variables, overwrite=overwrite)
    show_counts(
        kept=manifest.kept, dropped=manifest.dropped, noted=manifest.noted, **{"for predict only": manifest.unscorable}
    )
    show(f"The store is in {out}")


@app.command(epilog="Example: chartfuse recipes neiss-hybrid > mine.yaml")
def recipes(name: Annotated[str | None, Argument(help="A recipe to print.")] = None) -> None:
    """List the shipped recipes, or print one to copy."""
    if name:
        show(find_recipe(name).read_text(encoding="utf-8").rstrip())
    else:
        summaries = ((name, text.splitlines()[0].lstrip("# ")) for name, text in chartfuse.recipes().items())
        show_table(["recipe", "what it does"], summaries)


@app.command(epilog="Example: chartfuse inspect neiss-hybrid store=stores/neiss --record 220110545")
def inspect(
    recipe: RecipeName,
    overrides: Overrides = None,
    record: Annotated[str | None, Option(help="A case's or stay's id.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show the cohort, or exactly what the model sees of one record."""
    resolved = load_recipe(recipe, overrides or [])
    found = chartfuse.inspect(resolved, record=record)
    if as_json:
        show(json.dumps(found, indent=2, ensure_ascii=False))
    else:
        show_inspection(found)


@app.command(epilog="Example: chartfuse featurize neiss-hybrid store=stores/neiss")
def featurize(recipe: RecipeName, overrides: Overrides = None) -> None:
    """Fill the feature cache ahead of time. `train` does it if need be."""
    resolved = load_recipe(recipe, overrides or [])
    show(f"The features are in {chartfuse.featurize(resolved)}")


@app.command(epilog="Example: chartfuse train neiss-hybrid store=stores/neiss out=runs/neiss train.epochs=5")
def train(recipe: RecipeName, overrides: Overrides = None) -> None:
    """Train and score a model. Run it again to resume."""
    resolved = load_recipe(recipe, overrides or [])
    folder = resolved.run_folder
    show_scores(chartfuse.train(resolved))
    show(f"The model, predictions and scores are in {folder}")


@app.command(epilog="Example: chartfuse predict runs/neiss neiss2024.xlsx --out predictions.csv")
def predict(
    run: Run,
    paths: Paths,
    out: Annotated[Path, Option(help="A .csv or .parquet file.")],
    meds: Annotated[bool, Option("--meds", help="Write MEDS's prediction columns.")] = False,
    corpus: OtherCorpus = None,
    labels: Labels = None,
    overwrite: Overwrite = False,
    lm: MovedLM = None,
    trust_remote_code: Trust = False,
) -> None:
    """Predict every case in raw files or a store."""
    predictor = chartfuse.load(run, lm=lm, trust_remote_code=trust_remote_code)
    predictions = predictor.predict(paths, out, corpus=corpus, labels=labels, meds=meds, overwrite=overwrite)
    show(f"Wrote {len(predictions):,} predictions to {out}")


@app.command(epilog="Example: chartfuse evaluate runs/neiss neiss2024.xlsx --out runs/neiss-on-2024")
def evaluate(
    run: Run,
    paths: Paths,
    out: Annotated[Path, Option(help="A new folder.")],
    corpus: OtherCorpus = None,
    labels: Labels = None,
    overwrite: Overwrite = False,
    lm: MovedLM = None,
    trust_remote_code: Trust = False,
) -> None:
    """Score a saved model on other data."""
    predictor = chartfuse.load(run, lm=lm, trust_remote_code=trust_remote_code)
    show_scores(predictor.evaluate(paths, out, corpus=corpus, labels=labels, overwrite=overwrite))
    show(f"The predictions and scores are in {out}")


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        app(prog_name="chartfuse")
    except (InputError, OSError) as error:
        if os.environ.get("LOCAL_RANK", "0") == "0":
            print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
