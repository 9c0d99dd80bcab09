import json
import re
import shutil

import pytest

import bfcl
from bfcl.reports.failures import MEANINGS
from rules.evaluate.episodes import STOPS
from tests.audit.conftest import MARKUP
from tests.support.browser import chromium
from tests.support.chat_server import ChatServer, Response
from tests.support.players import Player


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def visit(browser, tmp_path):
    """Open the report of a directory, with no store. It must neither fetch nor complain of anything."""

    def open_report(directory, **options):
        bfcl.report(directory, tmp_path / "page.html", **options)
        browser.open(tmp_path / "page.html")
        return browser

    yield open_report
    assert browser.errors() == []
    assert browser.evaluate("performance.getEntriesByType('resource').length") == 0


def test_a_report_is_one_file_that_leaves_its_directory_valid(history, tmp_path):
    for source in (history.project.out, history.folder("both"), history.folder("terse")):
        copy = shutil.copytree(source, tmp_path / source.name)
        written = json.loads(history.project.run("report", copy, "--json").stdout)
        assert written["path"] == str(copy / "report.html")
        assert (
            written["shown"] == written["total"] == (copy / "report.html").read_text().count('class="item"')
        )
        assert bfcl.verify(copy)


def test_a_run_id_gives_the_page_of_its_directory(history, tmp_path):
    history.ask(bfcl.report, history.retitled, tmp_path / "run.html")
    bfcl.report(history.project.out, tmp_path / "directory.html")

    assert (tmp_path / "run.html").read_bytes() == (tmp_path / "directory.html").read_bytes()


def test_no_report_vouches_for_an_altered_directory_or_overwrites_its_files(starter):
    with pytest.raises(bfcl.Error, match=r"End it in \.html"):
        bfcl.report(starter.out, starter.out / "benchmark.parquet")
    (starter.out / "stage_cache/fixtures_normalized.json").write_text("{}")
    with pytest.raises(bfcl.Error, match="does not have the hash"):
        bfcl.report(starter.out)


def test_each_hash_on_a_publications_page_can_be_asked_about(history, tmp_path):
    bfcl.report(history.project.out, tmp_path / "page.html")
    hashes = set(re.findall(r"sha256:[0-9a-f]{64}", (tmp_path / "page.html").read_text()))

    assert {history.ask(bfcl.uses, each).run_id for each in hashes} == {history.retitled}


def test_each_way_for_a_model_to_stop_is_explained():
    assert {reason for reason, (_, who) in STOPS.items() if who == "candidate"} <= MEANINGS.keys()


@pytest.mark.real
def test_a_publication_shows_its_funnel_drops_and_hashes(visit, troubled):
    page = visit(troubled.out)

    assert page.texts("#funnel td:nth-of-type(2)") == ["6", "6", "6", "2", "1"]
    counted = zip(page.texts("#drops .tag"), map(int, page.texts("#drops td.number")), strict=True)
    assert dict(counted) == troubled.result.funnel.drops
    assert "<b>no such shelf</b>" in page.texts("#drops")[0]
    assert troubled.json()["publication"]["published"]["content_hash"] in page.texts("#graph .node")[-1]
    page.click("option[value=dropped]")
    assert len(page.texts(".item")) == 5


@pytest.mark.real
def test_tasks_are_searched_filtered_and_opened(visit, built_parcels):
    page, rows = visit(built_parcels.out), built_parcels.rows()

    assert (len(page.texts(".item")), page.texts("#count")) == (25, ["150 found"])
    page.click("#more")
    assert len(page.texts(".item")) == 100
    page.click("option[value=claims]")
    assert page.texts("#count") == [f"{sum(row['category'] == 'claims' for row in rows)} found"]
    row = next(row for row in rows if row["category"] == "claims")
    page.type("#search", row["task_id"][-10:].upper())
    page.click(".item:not([hidden]) summary")
    assert page.texts(".user p") == [each["content"] for each in row["messages"] if each["role"] == "user"]


@pytest.mark.real
def test_a_sample_is_stated_and_has_every_template(visit, built_parcels):
    page = visit(built_parcels.out, sample=20)

    assert "A sample: 20 of 150 tasks" in page.texts("#sample")[0]
    assert set(page.texts(".item .tag")) == {row["template_id"] for row in built_parcels.rows()}
    assert page.texts(".figure b")[0] == "150"


@pytest.mark.real
def test_an_evaluation_shows_its_leaderboard_heat_map_failures_and_differences(visit, history):
    page = visit(history.folder("both"))
    rates = {each.alias: each.overall for each in history.scores["both"].candidates}
    low, high = rates["sloppy"].interval_95

    assert page.texts("#leaderboard .score") == ["100.0%", f"{rates['sloppy'].success_rate:.1%}"]
    assert f"{low:.0%}–{high:.0%}" in page.texts("#leaderboard tr")[2]
    assert f"0% 0/{len(history.tasks('borrow'))}" in page.texts(".heat:last-of-type td")
    assert set(page.texts("#failures th")) == history.scores["both"].candidates[1].failure_reasons.keys()
    assert all(page.texts("#failures .meaning"))
    assert page.texts(".heat:last-of-type td")[-1].endswith(
        f"{rates['sloppy'].passed}/{rates['sloppy'].passed + rates['sloppy'].failed}"
    )
    assert page.texts(".pair")[0].startswith("other against sloppy: +")
    page.type("#search", history.tasks("borrow")[0])
    page.click(".item:not([hidden]) summary")
    weeks = int(
        dict(history.rows[history.first][history.tasks("borrow")[0]]["expected_tool_calls"][0]["arguments"])[
            "weeks"
        ]
    )
    assert page.texts("mark") == [f"weeks={weeks}", f"weeks={weeks + 1}"]
    assert page.texts(".differs")[0].endswith(f"weeks should be {weeks}, and was {weeks + 1}")


@pytest.mark.real
def test_an_incomplete_evaluation_says_so(visit, built_starter, tmp_path):
    player = Player(built_starter.rows())
    with ChatServer(
        lambda sent: Response(500, MARKUP.encode()) if "pizza" in str(sent) else player(sent)
    ) as server:
        options = {"model": "m", "mode": "trace", "overrides": {"limits.max_retries": 0}}
        bfcl.evaluate(built_starter.out, base_url=server.url, out=tmp_path / "scores", **options)
    page = visit(tmp_path / "scores")

    assert page.texts("#incomplete")
    assert page.texts(".item .unscored") == ["candidate_call_failed"]
    assert "<img src=x" in page.texts("#failures .warning")[0]


@pytest.mark.real
def test_markup_in_a_fixture_or_a_reply_stays_text(visit, history):
    for directory, role in ((history.project.out, "result"), (history.folder("sloppy"), "assistant")):
        page = visit(directory)
        page.type("#search", "onerror")
        page.evaluate("document.querySelectorAll('.item').forEach(item => item.open = true)")
        assert any(MARKUP in text.replace('\\"', '"') for text in page.texts(f".{role} p"))
        assert page.evaluate("[document.images.length, document.scripts.length]") == [0, 1]
        assert page.evaluate("document.title") != "run"
