"""The ten flows of tests/sim/planted get no error, and their forty mistakes are found."""

import shutil
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.sim.verify.support import assert_stories_replay
from trioflow.definition.loading import DefinitionError
from trioflow.runtime.opening import Project
from trioflow.sim.verify.flows import verdict
from trioflow.sim.verify.flows.search import Bounds

FOLDERS = sorted(each.parent for each in (Path(__file__).parents[1] / "planted").glob("*/skills.py"))


def mistakes_in(folder):
    return YAML(typ="safe").load(folder / "mistakes/mistakes.yaml")


def planted(folder, mistake, into):
    copy = Path(shutil.copytree(folder, into / folder.name))
    text = (folder / mistake["file"]).read_text(encoding="utf-8")
    assert text.count(mistake["old"]) == 1
    (copy / mistake["file"]).write_text(text.replace(mistake["old"], mistake["new"]), encoding="utf-8")
    return Project(copy / f"{folder.name}.yaml")


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_correct_flow_has_no_finding(folder):
    report = verdict.verify(Project(folder / f"{folder.name}.yaml"))
    assert (report["verdict"], report["findings"]) == ("pass", [])


MISTAKES = [pytest.param(folder, each, id=each["name"]) for folder in FOLDERS for each in mistakes_in(folder)]


def test_the_set_is_whole():
    assert (len(FOLDERS), len(MISTAKES)) == (10, 40)


@pytest.mark.parametrize(("folder", "mistake"), MISTAKES)
def test_a_mistake_is_found_and_its_story_replays(folder, mistake, tmp_path):
    if mistake["name"] == "join_all_after_options":
        # Loading can see this one, so `verify` stops before its search.
        with pytest.raises(DefinitionError, match=r"activities\[badge\].join: no path can satisfy"):
            planted(folder, mistake, tmp_path)
        return
    project = planted(folder, mistake, tmp_path)
    report = verdict.verify(project, None, Bounds(states=3_000))
    places = {each["activityId"] for each in report["findings"] if each["severity"] == mistake["expect"]}
    # A property of the end belongs to no activity.
    assert places & {mistake["activity"], None}, report["findings"]
    assert_stories_replay(project, report)
