"""Run by `accelerate launch`: trains or adapts each [recipe, settings] of a JSON file in turn."""

import json
import sys
from pathlib import Path

import chartfuse

for recipe, settings in json.loads(Path(sys.argv[1]).read_text()):
    print("CASE", settings["out"], file=sys.stderr)
    (chartfuse.adapt if recipe == "adapt-notes" else chartfuse.train)(recipe, settings)
