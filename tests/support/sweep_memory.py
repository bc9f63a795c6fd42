"""Run by `accelerate launch`: a sweep, which prints how many LMs are alive, and its memory, as each trial starts."""

import json
import os
import sys
import weakref

import psutil

import chartfuse
from chartfuse.fusion.text.backbone import Backbone

models = []
build = Backbone.__init__


def watched(lm, model, placement):
    alive = sum(any(reference() is not None for reference in references) for references in models)
    line = f"TRIAL {json.dumps([alive, psutil.Process().memory_info().rss])}\n"
    os.write(sys.stdout.fileno(), line.encode())  # in one piece, since the ranks share the stream
    build(lm, model, placement)
    models.append([weakref.ref(part) for part in (lm, *model.modules(), *model.parameters())])


Backbone.__init__ = watched
chartfuse.sweep(*sys.argv[1:])
