"""The benchmarks. Run one at a time, on an idle machine:

python benchmarks/run.py neiss NEISS_2019.csv NEISS_2022.csv --set train.precision=fp32
"""

import argparse
import tempfile
from pathlib import Path

from adaptation import adapt
from commands import commands, one_row, prepare
from full_size import large_histories, large_neiss, large_stays
from random_lm import SHAPES, random_lm
from scaling import frozen, long_stays, ranks, zero3
from side_by_side import neiss, notes, predict
from whole import whole_neiss, whole_tcga

WORKS = {
    work.__name__.replace("_", "-"): work
    for work in (
        whole_tcga,
        whole_neiss,
        one_row,
        neiss,
        predict,
        notes,
        adapt,
        long_stays,
        frozen,
        ranks,
        zero3,
        prepare,
        commands,
        large_stays,
        large_histories,
        large_neiss,
    )
}
OF_A_LORA_STEP = (neiss, predict, notes, long_stays, ranks, zero3)
FULL_LORA = ["text.layers=null", "text.fields=null", "text.chunk_tokens=256", "lora.share=1"]


def main(words: list[str] | None = None) -> None:
    listing = "\n".join(f"{name:16}{work.__doc__}" for name, work in WORKS.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=listing, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", choices=WORKS)
    parser.add_argument("paths", nargs="*", type=Path)
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--size", type=int, default=400)
    parser.add_argument("--growth", type=int, default=10)
    parser.add_argument("--copied", type=float, default=0.33)
    parser.add_argument("--note-words", type=int, default=350)
    parser.add_argument("--compile", action="store_true", help="Also time a stock loop under torch.compile.")
    parser.add_argument(
        "--tuned-layers", type=int, help="The tuned peer's depth. The ordinary peer is then extrapolated from --steps."
    )
    parser.add_argument("--keep", type=Path, help="Work in this new folder, and leave the runs and the plot there.")
    parser.add_argument("--random", choices=SHAPES, help="A random LM of this shape, in place of SmolLM2-135M.")
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE", dest="settings")
    options = parser.parse_args(words)
    with tempfile.TemporaryDirectory() as folder:
        lm = random_lm(options.random, Path(folder) / "lm") if options.random else "HuggingFaceTB/SmolLM2-135M"
        full_lora = FULL_LORA if WORKS[options.work] in OF_A_LORA_STEP else []
        options.settings = [f"text.model={lm}", *full_lora, *options.settings]
        if options.keep:
            options.keep.mkdir()
        WORKS[options.work](options, options.keep or Path(folder))


if __name__ == "__main__":
    main()
