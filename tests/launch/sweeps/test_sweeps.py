import json
import statistics

import polars as pl
import pytest
import yaml

import chartfuse
from chartfuse import InputError
from chartfuse.launch.recipe import load_recipe
from chartfuse.launch.sweeps.folder import SweepFolder
from chartfuse.launch.sweeps.plan import load_plan
from chartfuse.launch.sweeps.search import draw
from support.runs import log, resume_from, weight_gap


def plan(folder, recipe="neiss-hybrid", **content):
    (folder / "plan.yaml").write_text(yaml.safe_dump({"recipe": recipe, **content}))
    return folder / "plan.yaml"


def less(settings, *keys):
    return {key: value for key, value in settings.items() if key not in keys}


def test_a_grid_is_summarised_over_seeds_continued_and_never_run_twice(small, neiss_run, tmp_path):
    file = plan(tmp_path, grid={"model.fusion": ["hybrid", "late"], "seed": [0, 1]})
    settings = small | {"out": (out := tmp_path / "sweep"), "cache": tmp_path / "cache", "train.checkpoint_steps": 4}
    results = chartfuse.sweep(file, settings)
    scores = [json.loads((out / f"trial-00{n}" / "metrics.json").read_text())["validation"]["top1"] for n in range(4)]
    means = [statistics.mean(scores[:2]), statistics.mean(scores[2:])]
    summary = pl.read_csv(out / "summary.csv")
    assert pl.read_csv(out / "results.csv")["validation_top1"].to_list() == pytest.approx(scores)
    assert summary["validation_top1_mean"].to_list() == pytest.approx(means)
    assert summary["validation_top1_sd"][0] == pytest.approx(statistics.stdev(scores[:2]))
    assert load_recipe(out / "best.yaml").model.fusion == ("hybrid", "late")[means.index(max(means))]
    assert len(list((tmp_path / "cache").iterdir())) == 2

    others = log(out / "trial-003")
    resume_from(out / "trial-000", 4)
    assert chartfuse.sweep(file, settings).trials.equals(results.trials)
    assert (log(out / "trial-003"), weight_gap(out / "trial-000", neiss_run)) == (others, 0)
    with pytest.raises(InputError, match=r"holds a different sweep: lora\.rank was 4 and is now 2"):
        chartfuse.sweep(file, settings, "lora.rank=2")


@pytest.mark.parametrize(("repeated", "narrowing"), [("seed", 1), ("split.seed", 0.74)])
def test_the_mean_differences_interval_narrows_only_with_other_test_cases(small, tmp_path, repeated, narrowing):
    file, tables = plan(tmp_path, grid={repeated: [0, 1]}), {"model.fusion": "tables", "report.enabled": True}
    results = chartfuse.sweep(file, small, tables, out=tmp_path / "sweep")
    assert results.summary["above_baseline"].item() == pytest.approx(results.trials["above_baseline"].mean())
    assert results.summary["margin"].item() / results.trials["margin"].mean() == pytest.approx(narrowing, abs=0.04)


def test_a_failed_trial_is_recorded_with_its_reason_and_the_others_go_on(small, tmp_path):
    results = chartfuse.sweep(plan(tmp_path, grid={"text.layers": [9, 1]}), small, out=tmp_path / "sweep")
    assert results.trials["state"].to_list() == ["failed", "finished"]
    assert "this LM has 2 layers" in results.trials["reason"][0]
    assert results.best == 1


def test_a_trial_behind_the_median_is_pruned(small, tmp_path):
    file = plan(tmp_path, grid={"train.lr": [0.02, 0.01, 1e-7]}, prune=True)
    quick = {"model.fusion": "tables", "train": {"max_steps": 60, "validate_steps": 40, "adam_epsilon": 1e-8}}
    results = chartfuse.sweep(file, less(small, "train.lr"), quick, out=tmp_path / "sweep")
    assert results.trials["state"].to_list() == ["finished", "finished", "pruned"]
    assert len(log(tmp_path / "sweep" / "trial-002")) == 40


def test_a_search_draws_within_its_ranges_and_may_be_given_more_candidates(small, tmp_path):
    space = {"train.lr": {"low": 1e-3, "high": 0.1, "log": True}, "model.members": {"low": 1, "high": 3, "whole": True}}
    file = plan(tmp_path, search=space | {"model.fusion": ["tables", "text"]}, method="random", candidates=2)
    settings = less(small, "train.lr") | {"out": tmp_path / "sweep", "train.max_steps": 2}
    first, more = (chartfuse.sweep(file, settings, f"candidates={count}").trials for count in (2, 3))
    assert more[:2].equals(first)
    assert more["train.lr"].cast(pl.Float64).is_between(1e-3, 0.1).all()
    assert more["train.lr"].n_unique() == 3
    assert load_recipe(tmp_path / "sweep" / "trial-002" / "config.yaml").model.members == int(more["model.members"][2])


def test_tpe_moves_towards_good_validation_scores_and_ignores_test_scores(tmp_path):
    file = plan(tmp_path, search={"model.dropout": {"low": 0, "high": 0.9}}, candidates=40)
    sweep, drawn = SweepFolder(load_plan(file, [{"out": tmp_path / "sweep"}])), []
    for trial in sweep.plan.trials:
        sweep.keep_candidate(trial.number, settings := draw(sweep, trial.number))
        drawn.append(distance := abs(settings["model.dropout"] - 0.7))
        trial.folder.mkdir()
        (trial.folder / "metrics.json").write_text(
            json.dumps({"validation": {"top1": -distance}, "test": {"top1": distance}})
        )
    assert statistics.median(drawn[20:]) < 0.1


def test_a_sweep_over_split_seeds_adapts_once_for_each(small, tmp_path):
    own = {"train.max_steps": 2, "lora.rank": 2}
    file = plan(tmp_path, grid={"split.seed": [0, 1], "seed": [0, 1]}, adapt="adapt-notes", adapt_settings=own)
    results = chartfuse.sweep(file, small, "train.max_steps=1", out=(out := tmp_path / "sweep"))
    assert results.trials["state"].to_list() == ["finished"] * 4
    adapters = [load_recipe(trial / "config.yaml").text.adapter.name for trial in sorted(out.glob("trial-*"))]
    assert adapters == ["adapter-split-0"] * 2 + ["adapter-split-1"] * 2


def test_adaptations_can_be_swept(adapting, tmp_path):
    file = plan(tmp_path, "adapt-notes", grid={"train.adapter_lr": [1e-6, 0.01]})
    results = chartfuse.sweep(file, less(adapting, "train.adapter_lr"), out=tmp_path / "sweep")
    assert (results.metric, results.best) == ("bits_per_byte", 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"grid": {"model.fusoin": ["late"]}}, "Did you mean model.fusion"),
        ({"grid": {"model.fusion": ["late", "lait"]}}, "model.fusion=lait"),
        ({"grid": {"lora.rank": [1, 2]}}, "lora.rank is both set and varied"),
        ({"search": {"seed": [1, 2]}}, "only fits noise"),
        ({"gird": {}}, "Did you mean grid"),
    ],
)
def test_a_mistake_in_a_sweep_is_found_before_any_trial(small, tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        chartfuse.sweep(plan(tmp_path, **content), small, out=tmp_path / "sweep")
    assert not (tmp_path / "sweep").exists()


@pytest.mark.parametrize("name", chartfuse.recipes("sweep"))
def test_the_shipped_sweeps_make_valid_recipes(name, tmp_path):
    sweep = SweepFolder(load_plan(name, [{"out": tmp_path}]))
    trials = sweep.plan.trials
    recipes = [
        sweep.recipe(trial, sweep.candidate(trial.candidate) or draw(sweep, trial.candidate)) for trial in trials
    ]
    adapted = ["text.adapter" not in sweep.plan.settings_of(sweep.candidate(t.candidate) or {}) for t in trials]
    assert len({*zip((recipe.model_dump_json(exclude={"out"}) for recipe in recipes), adapted, strict=True)}) == len(
        trials
    )


def test_the_comparators_default_case_is_the_shipped_recipe(tmp_path):
    sweep = SweepFolder(load_plan("comparators", [{"out": tmp_path, "only": "default"}]))
    trial = sweep.plan.trials[0]
    assert sweep.recipe(trial, sweep.candidate(0)) == load_recipe("emr-mortality", [{"out": trial.folder}])


def test_named_cases_replace_the_settings_and_may_go_without_the_adapter(small, tmp_path):
    cases = {"plain": {"text.adapter": None, "model": {"width": 8}}, "adapted": {}, "skipped": {"seed": 1}}
    file = plan(tmp_path, cases=cases, adapt="adapt-notes", adapt_settings={"train.max_steps": 1})
    chartfuse.sweep(file, small, "only=[plain, adapted]", "train.max_steps=1", out=(out := tmp_path / "sweep"))
    recipes = [load_recipe(trial / "config.yaml") for trial in sorted(out.glob("trial-*"))]
    assert [(bool(one.text.adapter), one.model.width) for one in recipes] == [(False, 8), (True, 16)]
    assert "| plain | 1 of 1 |" in (out / "summary.md").read_text()
