"""Run by `accelerate launch`: trains each [recipe, settings] of a JSON file in turn."""

import json
import sys
from pathlib import Path

import chartfuse

for recipe, settings in json.loads(Path(sys.argv[1]).read_text()):
    chartfuse.train(recipe, settings)
