"""The command line: a thin layer over the functions in `chartfuse`, which load only when a command runs."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import chartfuse
from chartfuse.data.base import cautions
from chartfuse.data.base.errors import InputError, StoppedError, nearest
from chartfuse.launch.commands.display import (
    show,
    show_counts,
    show_inspection,
    show_scores,
    show_submission,
    show_sweep,
    show_table,
)
from chartfuse.launch.commands.last_words import print_once
from chartfuse.launch.recipe import SHIPPED, load_recipe
from chartfuse.launch.rehearsal_display import show_rehearsal
from chartfuse.launch.sweeps.plan import load_plan

app = Typer(
    help="Train multimodal clinical prediction models, from raw files to scores. Start with `chartfuse demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, and so patients' data
    rich_markup_mode=None,
)

Corpus = Annotated[str, Argument(help="neiss, mimic3, emr or (for prepare) meds or text.")]
RecipeName = Annotated[str, Argument(help="A YAML file, or a name from `chartfuse recipes`.")]
Overrides = Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings that replace the recipe's.")]
Run = Annotated[Path, Argument(help="A run's folder, or its model/ folder.")]
Paths = Annotated[list[Path], Argument(help="Raw files, folders of them, or a store.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier output.")]
OtherCorpus = Annotated[str | None, Option(help="The raw files' kind, if not the model's own.")]
Mapped = Annotated[
    list[str] | None,
    Option(
        "--map", metavar="NAME=HEADER", help="neiss, mimic3, meds: the files' header for a column. May be repeated."
    ),
]
Labels = Annotated[Path | None, Option(help="A table of labels or prediction times.")]
MovedLM = Annotated[str | None, Option("--lm", help="The base LM's folder or Hub name, if it has moved.")]
Trust = Annotated[bool, Option("--trust-remote-code", help="Let the base LM's own Python files run.")]
Nodes = Annotated[int | None, Option(help="Nodes for each job. [default: 1]")]
Gpus = Annotated[int | None, Option(help="One rank runs on each; 0 runs one CPU rank per node. [default: 1]")]
TimeLimit = Annotated[str | None, Option(help="The time limit, as SLURM writes it. [default: 4:00:00]")]
Partition = Annotated[str | None, Option(help="SLURM's partition.")]
Account = Annotated[str | None, Option(help="SLURM's account.")]
Setup = Annotated[list[str] | None, Option(help="A shell line to run first. May be repeated.")]
SiteFile = Annotated[Path | None, Option(help="A YAML file of these and more. [default: $CHARTFUSE_SITE]")]
Part = Annotated[str | None, Option(hidden=True, help="The part of the work that a queued job does.")]
DryRun = Annotated[bool, Option("--dry-run", help="Print the scripts, and queue nothing.")]


@app.command(epilog="Example: chartfuse demo --out runs/demo")
def demo(out: Annotated[Path, Option(help="The folder for its files.")] = Path("runs/demo")) -> None:
    """Train a small pretrained LM on generated data."""
    show_scores(chartfuse.demo(out))
    show(f"Generated data is in {out / 'raw'}; the model, scores and report.html are in {out / 'run'}")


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
    mapped: Mapped = None,
    variables: Annotated[Path | None, Option(help="mimic3: an edited `chartfuse draft mimic3`.")] = None,
    untimed: Annotated[str | None, Option(help="meds: drop a timed code's rows without a time, or static.")] = None,
    column: Annotated[str | None, Option(help="text: the tables' column of text. [default: text]")] = None,
    patient_column: Annotated[str | None, Option(help="text: their column of patient ids.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Read raw files into a store."""
    manifest = chartfuse.prepare(
        corpus,
        paths,
        out,
        columns=_columns(mapped),
        variables=variables,
        untimed=untimed,
        column=column,
        patient_column=patient_column,
        overwrite=overwrite,
    )
    show_counts(
        kept=manifest.kept, dropped=manifest.dropped, noted=manifest.noted, **{"for predict only": manifest.unscorable}
    )
    show(f"The store is in {out}")


@app.command(epilog="Example: chartfuse recipes neiss-hybrid > mine.yaml")
def recipes(name: Annotated[str | None, Argument(help="A recipe, sweep or Accelerate file to print.")] = None) -> None:
    """List the shipped recipes, sweeps and Accelerate files, or print one to copy."""
    shipped = {kind: chartfuse.recipes(kind) for kind in SHIPPED}
    texts = {name: text for each in shipped.values() for name, text in each.items()}
    if name and name not in texts:
        raise InputError(f"Nothing named {name} is shipped. {nearest(name, texts)}")
    if name:
        show(texts[name].rstrip())
        return
    for kind, each in shipped.items():
        show_table([kind, "what it does"], ((name, text.splitlines()[0].lstrip("# ")) for name, text in each.items()))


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


@app.command(epilog="Example: chartfuse check mimic3-mortality store=stores/mimic3")
def check(recipe: RecipeName, overrides: Overrides = None) -> None:
    """Rehearse `train` or `adapt` on this machine's devices, in a minute or two. It writes no run."""
    show_rehearsal(chartfuse.check(load_recipe(recipe, overrides or [])))


@app.command(epilog="Example: chartfuse train neiss-hybrid store=stores/neiss out=runs/neiss train.epochs=5")
def train(recipe: RecipeName, overrides: Overrides = None, part: Part = None) -> None:
    """Train and score a model. Run it again to resume."""
    resolved = load_recipe(recipe, overrides or []).for_command("train")
    if part:
        from chartfuse.launch.cluster.parts import run_part

        run_part(resolved, part)
        return
    folder = resolved.run_folder
    show_scores(chartfuse.train(resolved))
    show(f"The {'model, predictions, report.html and ' * resolved.predicts}scores are in {folder}")


@app.command(epilog="Example: chartfuse adapt adapt-notes store=stores/emr out=runs/adapted")
def adapt(recipe: RecipeName, overrides: Overrides = None) -> None:
    """Fine-tune the LM on a store's notes, with LoRA. Run it again to resume."""
    resolved = load_recipe(recipe, overrides or []).for_command("adapt")
    folder = resolved.run_folder
    show_scores(chartfuse.adapt(resolved))
    show(f"The adapter and scores are in {folder}. An adapter can memorise notes, and is as sensitive as they are.")


@app.command(epilog="Example: chartfuse glossary adapt-notes store=stores/emr --out terms.txt")
def glossary(
    recipe: RecipeName,
    out: Annotated[Path, Option(help="A new text file.")],
    overrides: Overrides = None,
    size: Annotated[int, Option(help="The most terms to propose.")] = 500,
    overwrite: Overwrite = False,
) -> None:
    """Propose terms for text.glossary, from the training notes."""
    resolved = load_recipe(recipe, overrides or [])
    found = chartfuse.glossary(resolved, out=out, size=size, overwrite=overwrite)
    before, after = found.tokens_before, found.tokens_after
    show(f"Wrote {len(found.terms):,} terms to {out}. Read them before you use them.")
    show(f"They take validation notes from {before:,} tokens to {after:,}: {1 - after / max(before, 1):.1%} fewer.")


@app.command(epilog="Example: chartfuse merge runs/adapted --out models/clinical-lm")
def merge(
    run: Annotated[Path, Argument(help="An `adapt` run's folder, or an adapter's.")],
    out: Annotated[Path, Option(help="A new folder.")],
    overwrite: Overwrite = False,
    lm: MovedLM = None,
    trust_remote_code: Trust = False,
) -> None:
    """Fold an adapter into its LM, as a plain Transformers folder."""
    chartfuse.merge(run, out, lm=lm, trust_remote_code=trust_remote_code, overwrite=overwrite)
    show(f"The merged LM is in {out}")


@app.command(epilog="Example: chartfuse submit --nodes 2 --gpus-per-node 4 train emr-mortality store=emr out=runs/emr")
def submit(
    command: Annotated[str, Argument(help="train, adapt or check.")],
    recipe: RecipeName,
    overrides: Overrides = None,
    nodes: Nodes = None,
    gpus_per_node: Gpus = None,
    time: TimeLimit = None,
    partition: Partition = None,
    account: Account = None,
    setup: Setup = None,
    site: SiteFile = None,
    dry_run: DryRun = False,
) -> None:
    """Queue a run on SLURM. Near its time limit it saves and requeues itself."""
    resolved = load_recipe(recipe, overrides or [])
    resources = _resources(nodes, gpus_per_node, time, partition, account, setup)
    show_submission(chartfuse.submit(command, resolved, site=site, dry_run=dry_run, **resources))


@app.command(epilog="Example: chartfuse sweep neiss-fusion store=stores/neiss out=sweeps/fusion --slurm --nodes 2")
def sweep(
    plan: Annotated[str, Argument(metavar="SWEEP", help="A YAML file, or a name from `chartfuse recipes`.")],
    overrides: Overrides = None,
    slurm: Annotated[bool, Option("--slurm", help="Queue the trials as a job array.")] = False,
    nodes: Nodes = None,
    gpus_per_node: Gpus = None,
    time: TimeLimit = None,
    partition: Partition = None,
    account: Account = None,
    setup: Setup = None,
    site: SiteFile = None,
    dry_run: DryRun = False,
    part: Part = None,
) -> None:
    """Run a grid or a search of trials. Run it again to continue."""
    resources, overrides = _resources(nodes, gpus_per_node, time, partition, account, setup), overrides or []
    if part:
        from chartfuse.launch.sweeps.sweep import run_part

        run_part(plan, part)
    elif slurm:
        show_submission(chartfuse.submit_sweep(plan, *overrides, site=site, dry_run=dry_run, **resources))
    elif resources or site or dry_run:
        raise InputError("Those options describe SLURM jobs. Add --slurm, or leave them out.")
    else:
        folder = load_plan(plan, overrides).folder
        show_sweep(results := chartfuse.sweep(plan, *overrides))
        show(f"The trials and results.csv are in {folder}")
        if "failed" in results.trials["state"]:
            raise InputError("Some trials failed. To try one again, delete its folder and run the sweep again.")


@app.command(epilog="Example: chartfuse predict runs/neiss neiss2024.xlsx --out predictions.csv")
def predict(
    run: Run,
    paths: Paths,
    out: Annotated[Path, Option(help="A .csv or .parquet file.")],
    meds: Annotated[bool, Option("--meds", help="Write MEDS's prediction columns.")] = False,
    embeddings: Annotated[bool, Option("--embeddings", help="Add each patient's vector.")] = False,
    corpus: OtherCorpus = None,
    mapped: Mapped = None,
    labels: Labels = None,
    overwrite: Overwrite = False,
    lm: MovedLM = None,
    trust_remote_code: Trust = False,
) -> None:
    """Predict every case in raw files or a store."""
    predictor = chartfuse.load(run, lm=lm, trust_remote_code=trust_remote_code)
    predictions = predictor.predict(
        paths,
        out,
        corpus=corpus,
        columns=_columns(mapped),
        labels=labels,
        meds=meds,
        embeddings=embeddings,
        overwrite=overwrite,
    )
    show(f"Wrote {len(predictions):,} predictions to {out}")


@app.command(epilog="Example: chartfuse evaluate runs/neiss neiss2024.xlsx --out runs/neiss-on-2024")
def evaluate(
    run: Run,
    paths: Paths,
    out: Annotated[Path, Option(help="A new folder.")],
    corpus: OtherCorpus = None,
    mapped: Mapped = None,
    labels: Labels = None,
    overwrite: Overwrite = False,
    lm: MovedLM = None,
    trust_remote_code: Trust = False,
) -> None:
    """Score a saved model on other data."""
    predictor = chartfuse.load(run, lm=lm, trust_remote_code=trust_remote_code)
    show_scores(
        predictor.evaluate(paths, out, corpus=corpus, columns=_columns(mapped), labels=labels, overwrite=overwrite)
    )
    show(f"The predictions, scores and report.html are in {out}")


@app.command(epilog="Example: chartfuse explain runs/emr 100042 --at 48h --out stay.html")
def explain(
    run: Run,
    record: Annotated[str, Argument(metavar="ID", help="A stay's or case's id.")],
    out: Annotated[Path, Option(help="An .html file. It will hold the patient's text.")],
    at: Annotated[str | None, Option(help="Which prediction time. [default: the first]")] = None,
    data: Annotated[list[Path] | None, Option(help="Raw files or a store. [default: the run's store]")] = None,
    corpus: OtherCorpus = None,
    mapped: Mapped = None,
    labels: Labels = None,
    overwrite: Overwrite = False,
    lm: MovedLM = None,
    trust_remote_code: Trust = False,
) -> None:
    """Draw one prediction: its timeline, attention, gates, and what each input adds."""
    predictor = chartfuse.load(run, lm=lm, trust_remote_code=trust_remote_code)
    predictor.explain(
        record, out, at=at, paths=data, corpus=corpus, columns=_columns(mapped), labels=labels, overwrite=overwrite
    )
    show(f"Wrote {out}. It holds a patient's notes and measurements.")


def _columns(mapped: list[str] | None) -> dict[str, str]:
    columns: dict[str, str] = {}
    for pair in mapped or []:
        name, equals, header = pair.partition("=")
        if not equals or name in columns:
            raise InputError(f"--map {pair}: write NAME=HEADER, once for each name.")
        columns[name] = header
    return columns


def _resources(*values: object) -> dict[str, Any]:
    names = ("nodes", "gpus_per_node", "time", "partition", "account", "setup")
    return {name: value for name, value in zip(names, values, strict=True) if value not in (None, [])}


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        with cautions.told_last():
            app(prog_name="chartfuse")
    except (InputError, OSError, StoppedError) as error:
        stopped = isinstance(error, StoppedError)
        print_once(str(error) if stopped else f"Error: {error}")
        sys.exit(os.EX_TEMPFAIL if stopped else 1)
