"""The command line: a thin layer over the functions in `chartfuse`, which load only when a command runs."""

import os
import sys

from typer import Typer

from chartfuse.data.base import cautions
from chartfuse.data.base.errors import InputError, StoppedError
from chartfuse.launch.commands import (
    adapt,
    check,
    compare,
    demo,
    draft,
    evaluate,
    explain,
    featurize,
    fit,
    glossary,
    inspect,
    merge,
    predict,
    prepare,
    recalibrate,
    recipes,
    submit,
    sweep,
    synth,
    train,
)
from chartfuse.launch.commands.last_words import print_once

COMMANDS = (
    demo,
    fit,
    synth,
    draft,
    prepare,
    recipes,
    inspect,
    featurize,
    check,
    train,
    adapt,
    glossary,
    merge,
    submit,
    sweep,
    predict,
    evaluate,
    compare,
    recalibrate,
    explain,
)
OUT_OF_MEMORY = (
    "The GPU's memory ran out. Repeat the command with a lower train.token_budget, or with "
    "train.gradient_checkpointing=true. If the LM itself does not fit, use train.zero_stage=3 or text.quantize=4bit."
)

app = Typer(
    help="Train multimodal clinical prediction models, from raw files to scores. Start with `chartfuse demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, and so patients' data
    rich_markup_mode=None,
)
for module in COMMANDS:
    app.command(module.__name__.rpartition(".")[2], epilog=f"Example: {module.EXAMPLE}")(module.command)


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        with cautions.told_last():
            app(prog_name="chartfuse")
    except (InputError, OSError, StoppedError) as error:
        stopped = isinstance(error, StoppedError)
        print_once(str(error) if stopped else f"Error: {error}")
        sys.exit(os.EX_TEMPFAIL if stopped else 1)
    except RuntimeError as error:
        if (torch := sys.modules.get("torch")) and isinstance(error, torch.OutOfMemoryError):
            error.add_note(OUT_OF_MEMORY)
        raise
