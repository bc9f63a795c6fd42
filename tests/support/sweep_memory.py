"""Run by `accelerate launch`: a sweep, which prints how many LMs are alive, and its memory, as each trial starts."""

import json
import sys
import weakref

import psutil

import chartfuse
from chartfuse.fusion.text.backbone import Backbone

models = []
build = Backbone.__init__


def watched(lm, model, placement):
    alive = sum(any(reference() is not None for reference in references) for references in models)
    print("TRIAL", json.dumps([alive, psutil.Process().memory_info().rss]), flush=True)
    build(lm, model, placement)
    models.append([weakref.ref(part) for part in (lm, *model.modules(), *model.parameters())])


Backbone.__init__ = watched
chartfuse.sweep(*sys.argv[1:])
