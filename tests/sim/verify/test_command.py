"""`trioflow verify` and `verify_flow`, as their users meet them."""

import json
import runpy
from pathlib import Path

import pytest

import trioflow
from tests.docs.pages import ROOT
from tests.sim.verify.support import project_of
from trioflow.cli import main
from trioflow.definition.loading import DefinitionError
from trioflow.sim.verify.flows import verdict
from trioflow.sim.verify.flows.search import Bounds
from trioflow.testing import verify_flow

EXAMPLES = sorted(Path(trioflow.__file__).with_name("examples").glob("*/*.yaml"))


@pytest.fixture
def shop(tmp_path, monkeypatch, capsys):
    assert main(["init", str(tmp_path)]) == 0
    monkeypatch.chdir(tmp_path)
    capsys.readouterr()
    return tmp_path / "refund.yaml"


def leave_a_gap(path):
    path.write_text(path.read_text().replace("otherwise: true", "when: amount < 100", 1))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_examples_pass(path):
    report = verify_flow(path)
    assert {each["kind"] for each in report["findings"]} <= {"unchecked_value", "unbounded_loop"}
    assert report["states"] < 1_000


def test_the_starter_passes(shop, capsys):
    assert main(["verify", "refund.yaml", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["verdict"], report["findings"], report["unusualDone"]) == ("pass", [], 2)


def test_the_readme_shows_a_real_finding(shop, capsys):
    leave_a_gap(shop)
    assert main(["verify", "refund.yaml"]) == 1
    assert capsys.readouterr().out.partition("\n\n")[0] in (ROOT / "README.md").read_text(encoding="utf-8")
    with pytest.raises(AssertionError, match=r'(?s)no_route_matched.*"amount":100'):
        verify_flow(shop)


def test_the_manual_shows_a_real_finding(tmp_path, monkeypatch, capsys):
    page = (ROOT / "docs/verify.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    Path("flows").mkdir()
    Path("flows/claim.yaml").write_text(page.partition("```yaml\n")[2].partition("```")[0])
    skills = str(EXAMPLES[0].parents[1] / "expense/skills.py")
    assert main(["verify", "flows/claim.yaml", "--skills", skills]) == 1
    assert capsys.readouterr().out.partition("\n\n")[0] in page


def test_a_saved_test_fails_until_the_flow_is_mended(shop):
    sound = shop.read_text()
    leave_a_gap(shop)
    Path("checks").mkdir()
    arguments = ["verify", "refund.yaml", "--save-tests", "checks/test_found.py"]
    assert main(arguments) == 1
    saved = runpy.run_path("checks/test_found.py")["test_1_no_route_matched_at_start"]
    with pytest.raises(AssertionError):
        saved()
    shop.write_text(sound)
    saved()
    assert main(arguments) == 2, "An existing file is not overwritten"


def test_the_page_draws_the_story_and_keeps_names_as_text(shop):
    text = shop.read_text().replace("Pay the refund", "<b>Pay</b>").replace("<= 100 or", "<= 50 or")
    shop.write_text(text.replace('output.action == "approve"}', 'output.action == "reject"}', 1))
    assert main(["verify", "refund.yaml", "--report", "found.html"]) == 1
    page = Path("found.html").read_text(encoding="utf-8")
    assert "<li>The flow starts with {&quot;amount&quot;:" in page
    assert ">property_broken</text>" in page
    assert ">1</text>" in page
    assert "<b>Pay</b>" not in page


@pytest.mark.parametrize("bound", [["--states", "2"], ["--seconds", "1e-9"]])
def test_a_search_that_is_cut_short_is_no_pass(shop, capsys, bound):
    assert main(["verify", "refund.yaml", "--json", *bound]) == 3
    report = json.loads(capsys.readouterr().out)
    assert (report["verdict"], report["cutShort"], report["findings"]) == ("incomplete", bound[0][2:], [])
    with pytest.raises(AssertionError, match="Incomplete"):
        verify_flow(shop, states=2)


def test_too_many_combinations_of_values_are_no_pass():
    condition = " and ".join(f"output.k{i}" for i in range(12))
    report = verdict.verify(
        project_of(f"start > a > end {{when: {condition}}}; a > end2 {{otherwise: true}}")
    )
    assert (report["verdict"], report["cutShort"]) == ("incomplete", "values")


def test_the_bound_on_unusual_steps_is_kept():
    project = project_of("start > a > end; a ! b > end; b ! c > end; c ! d > end; d = pass")
    for unusual, unreached in (0, "b"), (2, "d"), (3, None):
        findings = verdict.verify(project, None, Bounds(unusual=unusual))["findings"]
        assert [each["activityId"] for each in findings] == [unreached] * bool(unreached)


def test_progress_is_reported_and_can_stop_the_search():
    def stop(done, known):
        raise InterruptedError(done, known)

    with pytest.raises(InterruptedError):
        verdict.verify(trioflow.runtime.opening.Project(EXAMPLES[0]), progress=stop)


@pytest.mark.parametrize("arguments", [["."], ["refund.yaml", "--unusual", "-1"], ["none.yaml"]])
def test_bad_arguments_are_refused(shop, arguments):
    assert main(["verify", *arguments]) == 2


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("{before: pya, holds: 'true'}", "unknown activity 'pya'"),
        ("{before: pay, holds: amuont > 1}", "unknown variable 'amuont'"),
        ("{before: pay}", "needs `holds`"),
        ("{atEnd: amount > 1}", "write variables.amount"),
        ("{atEnd: variables.amuont}", "unknown variable 'amuont'"),
        ("{atEnd: inputs.amuont}", "unknown input 'amuont'"),
        ("{atEnd: effects.wrok}", "unknown effect 'wrok'"),
        ("{atEnd: outputs.pya}", "unknown activity 'pya'"),
        ("{sometimes: status == 'complete'}", "'complete'"),
        ("{atEnd: \"'RETRUN' in operations\"}", "unknown operation 'RETRUN'"),
        ("{atEnd: \"'no_route' not in escalations\"}", "unknown reason code 'no_route'"),
        ("{mayEscalate: pay, reason: no_route}", "no_route_matched"),
        ("{atMostOnce: pay, holds: 'true'}", "means nothing beside"),
        ("{atMostOnce: pay, atEnd: 'true'}", "exactly one of"),
        ("{atEnd: 'result >'}", "result >"),
    ],
)
def test_loading_refuses_a_mistaken_property(written, message):
    with pytest.raises(DefinitionError, match=r"main.json:\d+: properties") as raised:
        project_of(f"variables: {{amount: {{}}}}; pay = work; start > pay > end; properties: [{written}]")
    assert message in str(raised.value)
