"""The wheel holds every tracked source file, and it and a git URL both install to something that runs elsewhere."""

import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def run(*words: object, **options) -> str:
    return subprocess.run(
        [str(word) for word in words], check=True, text=True, stdout=subprocess.PIPE, **options
    ).stdout


with tempfile.TemporaryDirectory() as name:
    scratch = Path(name)
    run(sys.executable, "-m", "build", "--outdir", scratch, ROOT, stderr=subprocess.STDOUT)
    (wheel,) = scratch.glob("*.whl")
    linked = [path.name for path in (ROOT / "src" / "chartfuse").iterdir() if path.is_symlink()]
    tracked = run("git", "ls-files", "src", *linked, cwd=ROOT).split()
    expected = {f"chartfuse/{path.removeprefix('src/chartfuse/')}" for path in tracked if (ROOT / path).is_file()}
    held = {path for path in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in path}
    if expected != held:
        sys.exit(f"The wheel lacks {sorted(expected - held)} and has besides {sorted(held - expected)}")

    for number, source in enumerate((wheel, f"git+{ROOT.as_uri()}")):
        target = scratch / f"installed-{number}"
        run(sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", target, source)
        script = "import chartfuse; print(chartfuse.__file__, *chartfuse.recipes())"
        printed = run(sys.executable, "-c", script, cwd=scratch, env={**os.environ, "PYTHONPATH": str(target)})
        if str(target) not in printed or "neiss-hybrid" not in printed:
            sys.exit(f"Installed from {source}, chartfuse printed: {printed}")

print(f"The wheel holds all {len(expected)} source files; it and the git URL install and find their recipes.")
