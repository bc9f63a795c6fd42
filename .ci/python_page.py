"""Prints docs/python.md from the public signatures and docstrings: `make docs` saves it."""

import inspect
import re
from annotationlib import Format
from collections.abc import Callable

import chartfuse
from chartfuse.launch.inference.predictor import Predictor

LINE_WIDTH = 100
MODEL = "A loaded model"
GROUPS = {
    "Preparing data": ["prepare", "draft", "synth", "inspect", "featurize"],
    "Training": ["fit", "train", "recipes", "check", "demo"],
    MODEL: ["load"],
    "Using a run's folder": ["predict", "evaluate", "recalibrate", "explain", "compare"],
    "Adapting the language model": ["adapt", "glossary", "merge"],
    "Sweeps and clusters": ["sweep", "submit", "submit_sweep"],
    "Errors": ["InputError", "StoppedError"],
}
OPENING = """\
# Python reference

```python
import chartfuse

chartfuse.synth("emr", 600, "export")  # generated stays, in the layout of a hospital's export
chartfuse.prepare("emr", "export", "stores/emr")
metrics = chartfuse.train(
    "emr-mortality", "text.model=HuggingFaceTB/SmolLM2-135M", "train.epochs=2", store="stores/emr", out="runs/emr"
)
print(metrics["test"]["auroc"])

model = chartfuse.load("runs/emr")
predictions = model.predict("export")  # a Polars frame, with a row for each sample
```

Every command is a function of the same name, except that `sweep --slurm` is `submit_sweep`. A path may be a string or
a `Path`. `load` and `fit` return a `Predictor`, which is called `model` below. [Settings](settings.md) lists the keys
of a recipe, and [One table](table.md) has an example with a data frame. `make docs` generates this page.
"""


def members(title: str) -> dict[str, Callable]:
    """What a group documents, under the names that users write."""
    named = {f"chartfuse.{name}": getattr(chartfuse, name) for name in GROUPS[title]}
    if title == MODEL:
        named |= {f"model.{name}": method for name, method in vars(Predictor).items() if not name.startswith("_")}
    return named


def call(name: str, function: Callable) -> str:
    """Its signature, without the annotations: their aliases mean nothing outside the source."""
    signature = inspect.signature(function, annotation_format=Format.STRING)
    parameters = [one.replace(annotation=one.empty) for one in signature.parameters.values() if one.name != "self"]
    return name + inspect.Signature(parameters).format(max_width=LINE_WIDTH - len(name))


def as_markdown(docstring: str) -> str:
    """A Google-style docstring, with its arguments as a list."""
    paragraphs = []
    for paragraph in docstring.split("\n\n"):
        heading, _, body = paragraph.partition(":\n")
        if heading == "Args":
            paragraphs.append(as_list(body))
        elif heading in ("Returns", "Raises"):
            paragraphs.append(f"**{heading}:** {inspect.cleandoc(body)}")
        else:
            paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


def as_list(arguments: str) -> str:
    bulleted = re.sub(r"^ {4}(\S.*?): ", r"- `\1`: ", arguments, flags=re.MULTILINE)
    return re.sub(r"\n {5,}", "\n  ", bulleted)


def entry(name: str, member: Callable) -> str:
    parts = [f"### `{name}`"]
    if inspect.isfunction(member):
        parts.append(f"```text\n{call(name, member)}\n```")
    parts.append(as_markdown(inspect.getdoc(member) or ""))
    return "\n\n".join(filter(None, parts))


def link(name: str) -> str:
    return f"[`{name.removeprefix('chartfuse.')}`](#{name.replace('.', '').lower()})"


if ungrouped := set(chartfuse.__all__).difference(*GROUPS.values()):
    raise SystemExit(f"Add {', '.join(sorted(ungrouped))} to GROUPS in {__file__}.")

print(OPENING, "| Purpose | Names |", "|---|---|", sep="\n")
for title in GROUPS:
    print(f"| {title} | {', '.join(map(link, members(title)))} |")
for title in GROUPS:
    print(f"\n## {title}", *(entry(name, member) for name, member in members(title).items()), sep="\n\n")
