"""The wheel holds every tracked source file, and a git URL installs the same, and `fit` runs from it elsewhere."""

import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def run(*words: object, **options) -> str:
    return subprocess.run(
        [str(word) for word in words], check=True, text=True, stdout=subprocess.PIPE, **options
    ).stdout


def check_files(source: object, held: Iterable[str]) -> None:
    linked = [path.name for path in (ROOT / "src" / "chartfuse").iterdir() if path.is_symlink()]
    tracked = run("git", "ls-files", "src", *linked, cwd=ROOT).split()
    expected = {f"chartfuse/{path.removeprefix('src/chartfuse/')}" for path in tracked if (ROOT / path).is_file()}
    held = {path for path in held if ".dist-info/" not in path}
    if expected != held:
        sys.exit(f"{source} lacks {sorted(expected - held)} and has besides {sorted(held - expected)}")


def install(source: object, target: Path) -> None:
    run(sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--target", target, source)
    files = (path for path in (target / "chartfuse").rglob("*") if path.is_file())
    check_files(source, (path.relative_to(target).as_posix() for path in files))


def fit(installed: Path, folder: Path) -> None:
    """On generated numbers, which need no LM."""
    elsewhere = {"cwd": folder, "env": {**os.environ, "PYTHONPATH": str(installed)}}
    imported = run(sys.executable, "-c", "import chartfuse; print(chartfuse.__file__)", **elsewhere)
    if not Path(imported).is_relative_to(installed):
        sys.exit(f"chartfuse was imported from {imported}")

    rows = [f"{20 + n % 61},{50 + n % 47},{int(n % 61 + n % 47 > 60)}" for n in range(300)]
    (folder / "visits.csv").write_text("\n".join(["age,pulse,admitted", *rows]))
    words = ["fit", "visits.csv", "--label", "admitted", "--out", "run", "train.max_steps=2"]
    run(installed / "bin" / "chartfuse", *words, **elsewhere)
    if not (folder / "run" / "report.html").is_file():
        sys.exit("The installed `chartfuse fit` wrote no report.")


with tempfile.TemporaryDirectory() as name:
    scratch = Path(name)
    run(sys.executable, "-m", "build", "--outdir", scratch, ROOT, stderr=subprocess.STDOUT)
    (wheel,) = scratch.glob("*.whl")
    check_files(wheel, zipfile.ZipFile(wheel).namelist())
    install(wheel, scratch / "from-wheel")
    install(f"git+{ROOT.as_uri()}", scratch / "from-git")
    fit(scratch / "from-wheel", scratch)

print("The wheel and the git URL install every source file, and `chartfuse fit` runs outside the checkout.")
