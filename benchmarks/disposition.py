"""What the words that state a NEISS disposition would give away: `python benchmarks/disposition.py FILE`."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import chartfuse
from chartfuse.data.tasks.disposition import Disposition


def main(cases: Path, folder: Path) -> None:
    chartfuse.prepare("neiss", cases, folder / "store")
    for words, cuts in (("cut", Disposition.note_cuts), ("kept", ())):
        Disposition.note_cuts = cuts  # no setting keeps them
        settings = {"store": folder / "store", "cache": folder / f"{words}.cache", "model.fusion": "logistic"}
        metrics = chartfuse.train("neiss-disposition", settings, "report.enabled=false", out=folder / words)
        print(f"Words {words}: {metrics['test']}")
        for finding in chartfuse.inspect("neiss-disposition", settings)["audit"]:
            print(f"  {'ALARM' if finding['alarm'] else 'clear'}. {finding['check']}: {finding['result']}")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
