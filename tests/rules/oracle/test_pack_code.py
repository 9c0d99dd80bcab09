"""Pack code that is odd or broken, through whole builds."""

import json
import os
import sqlite3
from contextlib import closing

import pytest

from store.local import open_store
from tests.support.processes import mentioning
from tests.support.tiny import replays, results, tiny

QUICK = {"oracle_runtime.tool_timeout_s": 1.5}
FAILED, VARIES = "executable_replay_failed", "nondeterministic_replay"
MISBEHAVIOUR = {
    "exits": ("os._exit(3)", FAILED, "exited with status 3"),
    "quits": ("sys.exit(0)", FAILED, "SystemExit"),
    "crashes": ("os.kill(os.getpid(), 11)", FAILED, "crashed with signal 11"),
    "raises": ("raise KeyError('shelf')", FAILED, "KeyError: 'shelf' (backend.py:"),
    "babbles": ("raise KeyError(time.time_ns())", FAILED, "varies from run to run"),
    "nan": ("return {'x': float('nan')}", FAILED, "not JSON"),
    "object": ("return {'x': {1, 2}}", FAILED, "not JSON"),
    "scribbles": ("open(os.path.dirname(__file__) + '/log.txt', 'w')", FAILED, "own tree: log.txt"),
    "sets": ("return {'x': list(set('abcdefgh'))}", VARIES, "results diverged"),
    "gambles": ("return {'x': random.random()}", VARIES, "results diverged"),
    "times": ("return {'x': time.time_ns()}", VARIES, "results diverged"),
    "seconds": ("return {'x': int(time.time())}", VARIES, "results diverged"),
    "stamps": ("return {'x': time.strftime('%H:%M')}", VARIES, "results diverged"),
    "today": ("return {'x': str(dt.date.today())}", VARIES, "results diverged"),
    "now": ("return {'x': str(dt.datetime.now(dt.UTC).date())}", VARIES, "results diverged"),
    "utcnow": ("return {'x': dt.datetime.utcnow().hour}", VARIES, "results diverged"),
    "logs": ("logging.Formatter('%(asctime)s').format(logging.makeLogRecord({}))", None, None),
    "imports": ("return {'x': BOOT}", VARIES, "results diverged"),
    "hides": ("state['at'] = time.time_ns()", VARIES, "state diverged"),
    "prints": ("print('=1\\n!x', flush=True); os.write(2, b'noise'); input", None, None),
}


@pytest.fixture(scope="module")
def menagerie(tmp_path_factory):
    body = "\n".join(f"if word == {word!r}: {code}" for word, (code, _, _) in MISBEHAVIOUR.items())
    words = ["calm", *MISBEHAVIOUR, "last"]
    top = "import datetime as dt, logging; BOOT = os.urandom(8).hex()"
    project = tiny(tmp_path_factory.mktemp("odd"), top=top, body=body, words=words)
    return project, project.build()


@pytest.mark.parametrize("word", MISBEHAVIOUR)
def test_a_misbehaving_call_loses_its_task_for_the_right_reason(menagerie, word):
    _, reason, detail = MISBEHAVIOUR[word]
    row = replays(menagerie[0])[word]
    assert row["reason"] == reason
    assert row["detail"] is None if detail is None else detail in row["detail"]


def test_the_other_tasks_are_published_and_the_drops_counted(menagerie):
    project, result = menagerie
    assert set(results(project)) == {"calm", "logs", "prints", "last"}
    assert (result.published_rows, result.funnel.drops) == (4, {FAILED: 8, VARIES: 10})


def test_what_varies_is_kept_as_evidence_and_out_of_the_tables(menagerie, tmp_path):
    project, result = menagerie
    with open_store(project.store) as store:
        steps = store.objects.get(store.runs.get(result.run_id).trace)
        (evidence,) = [store.objects.get(step.record.evidence) for step in steps if step.record.evidence]
    of = {word: evidence.get(row["task_id"]) for word, row in replays(project).items()}
    assert "Traceback" in of["raises"]["traceback"]
    assert of["times"]["results"][0] != of["times"]["results"][1]
    assert list(of["hides"]["state"]) == ["state.at"]
    again = project.copy(tmp_path, warm=False)
    again.build()
    assert again.payloads() == project.payloads()


def test_a_hang_costs_its_task_and_is_never_cached(tmp_path):
    flag = tmp_path / "busy"
    flag.touch()
    hang = f"""
    if word == "odd" and os.path.exists({str(flag)!r}):
        import signal
        signal.signal(signal.SIGALRM, signal.SIG_IGN); signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.system("exec sleep 600")
    """
    project = tiny(tmp_path, body=hang)
    result = project.build(overrides=QUICK)
    assert replays(project)["odd"]["detail"] == "act ran past its time limit"
    assert result.published_rows == 1
    assert "Not cached" in result.notes[0]
    assert not mentioning(project.store)
    flag.unlink()
    assert project.build(overrides=QUICK).published_rows == 2


def test_a_child_killed_from_outside_gets_a_second_try(tmp_path):
    # A shell leaves the mark, so that it is no input of the pack.
    body = f"if word == 'odd' and not os.system('mkdir {tmp_path}/once'): os.kill(os.getpid(), 9)"
    result = tiny(tmp_path, body=body).build()
    assert (result.published_rows, result.notes) == (2, [])
    assert (tmp_path / "once").exists()


def test_the_second_try_runs_alone(tmp_path):
    body = f"""
    import fcntl, glob
    (floor,) = glob.glob("{tmp_path}/store/sessions/*/floor")
    try:
        fcntl.flock(os.open(floor, os.O_WRONLY), fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return {{"word": "alone"}}
    os.kill(os.getpid(), 9)
    """
    (project := tiny(tmp_path, body=body, words=["calm"])).build()
    assert results(project) == {"calm": [{"word": "alone"}]}


def test_an_import_that_hangs_or_exits_fails_the_gate(tmp_path):
    hanging = tiny(tmp_path / "a", top="time.sleep(600)").refusal(
        overrides={"oracle_runtime.import_timeout_s": 1}
    )
    assert "importing the pack ran past its time limit" in str(hanging)
    assert "exited with status 4" in str(tiny(tmp_path / "b", top="os._exit(4)").refusal())


@pytest.mark.parametrize("jobs", [1, 8])
def test_state_that_reset_forgets_never_reaches_the_next_episode(tmp_path, jobs):
    top = """
    import store, rules
    class Ledger:
        calls = 0
    """
    body = """
    Ledger.calls += 1
    rate = open(os.path.join(os.path.dirname(__file__), "rate.txt")).read()
    return {"n": Ledger.calls, "helpers": store.NAME + rules.NAME, "rate": rate}
    """
    files = {"store.py": "NAME = 'my store'", "rules.py": "NAME = ', my rules'", "rate.txt": "7"}
    project = tiny(tmp_path, top=top, body=body, words=["calm", "b", "c", "d"], files=files)
    assert project.build(jobs=jobs).published_rows == 4
    assert list(results(project).values()) == [[{"n": 1, "helpers": "my store, my rules", "rate": "7"}]] * 4


def test_the_command_works_from_inside_a_pack_with_a_store_module(tmp_path):
    project = tiny(
        tmp_path, files={"../store.py": "raise SystemExit(9)", "../rules.py": "raise SystemExit(9)"}
    )
    assert project.run("build", "--jobs", 2).returncode == 0


def test_a_script_named_like_a_standard_module_does_not_break_the_server(tmp_path):
    assert tiny(tmp_path, files={"inspect.py": "raise SystemExit"}).build().published_rows == 2


def test_a_standard_module_that_episodes_import_lazily_is_not_shared_state(tmp_path):
    body = "import decimal; decimal.getcontext().prec -= 1; return {'digits': decimal.getcontext().prec}"
    project = tiny(tmp_path, body=body, words=["calm", "b", "c", "d"])
    project.build()
    assert list(results(project).values()) == [[{"digits": 27}]] * 4


def test_a_seed_set_at_import_survives_the_fork(tmp_path):
    project = tiny(tmp_path, top="random.seed(0)", body="return {'x': random.random()}")
    project.build()
    assert results(project) == {word: [{"x": 0.8444218515250481}] for word in ("calm", "odd")}


@pytest.mark.parametrize(
    ("top", "body"),
    [
        ("lines = open(__file__)", "return {'x': lines.readline()[:6]}"),
        (
            "import concurrent.futures as f\npool = f.ThreadPoolExecutor(1)\npool.submit(int).result()",
            "return {'x': pool.submit(str, 'import').result()}",
        ),
        ("import pathlib; pathlib.Path('db').write_text('import')", "return {'x': open('db').read()}"),
    ],
    ids=["open file", "thread", "working file"],
)
def test_what_an_import_leaves_behind_is_fresh_in_each_episode(tmp_path, top, body):
    project = tiny(tmp_path, top=top, body=body)
    project.build()
    assert results(project) == {word: [{"x": "import"}] for word in ("calm", "odd")}


@pytest.mark.parametrize("folder", ["tempfile.mkdtemp()", "tempfile.gettempdir()", "os.path.abspath('.')"])
def test_a_file_whose_path_the_import_chose_is_fresh_in_each_episode(tmp_path, folder):
    body = "with open(LOG, 'a') as log: log.write('x'); word = log.tell()"
    project = tiny(tmp_path, top=f"import tempfile; LOG = {folder} + '/log'", body=body)
    project.build()
    assert results(project) == {word: [{"word": 1}] for word in ("calm", "odd")}


def test_a_database_in_memory_does_not_cost_an_import_an_episode(tmp_path):
    top = "import multiprocessing, sqlite3; db = sqlite3.connect(':memory:'); IMPORTER = os.getpid()"
    project = tiny(tmp_path, top=top, body="word = os.getpid() != IMPORTER", words=["calm"])
    project.build()
    assert results(project) == {"calm": [{"word": True}]}


def test_an_episode_sees_no_secret_no_leftover_and_no_template(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hunter2")
    body = """
    found = {"env": sorted(os.environ), "cwd": os.listdir(), "zone": time.tzname[0]}
    found["clock"] = ctx.clock.isoformat()
    open("scratch", "w").close()
    return found | {"has_templates": "task_templates.yaml" in os.listdir(os.path.dirname(__file__))}
    """
    project = tiny(tmp_path, body=body)
    project.build(overrides={"oracle_runtime.clock": "2030-05-06T07:08:09Z"})
    wanted = {"env": ["LC_ALL", "TMPDIR", "TZ"], "cwd": [], "zone": "UTC", "has_templates": False}
    assert results(project)["odd"] == [wanted | {"clock": "2030-05-06T07:08:09+00:00"}]


def test_a_write_that_python_cannot_see_still_fails_naming_the_file(tmp_path):
    project = tiny(tmp_path, body="os.system(f'echo x > {os.path.dirname(__file__)}/notes.txt')")
    assert "notes.txt: the pack writes into its own tree" in str(project.refusal())
    assert not (project.pack / "notes.txt").exists()


def test_trace_entries_are_snapshots_and_each_assertion_has_its_own_state(tmp_path):
    assertions = """
    def assert_acted(*, state, trace, **_):
        assert trace[0]["result"] == {"thing_id": "T1"} and trace[0]["arguments"], trace
        assert state["things"].pop(0)["seen"]
    """
    project = tiny(
        tmp_path, body="arguments.clear(); return state['things'][0]", files={"assertions.py": assertions}
    )
    project.edit("backend.py", "    return state\n", "    state['things'][0]['seen'] = ready; return state\n")
    project.edit("backend.py", "state = {}", "state = {}; ready = True")
    project.edit("backend.py", "arguments.clear();", "arguments.clear(); state['things'][0].pop('seen', 0);")
    project.edit("task_templates.yaml", "[assert_acted]", "[assert_acted, assert_acted, assert_acted]")
    project.edit("tools.json", '{"type": "function",', '{"type": "function", "x-mutates": false,')
    assert project.build().published_rows == 2


@pytest.mark.parametrize(
    ("second", "reason", "detail"),
    [
        ("return {'status': 'not_applicable', 'detail': 'no price'}", None, None),
        ("assert False, 'wrong shelf'", "assertion_failed", "assert_more: wrong shelf"),
        ("return True", "assertion_failed", "assert_more: returned a bool; a passing assertion returns None"),
    ],
)
def test_a_task_passes_if_one_assertion_passes_and_none_fails(tmp_path, second, reason, detail):
    project = tiny(tmp_path)
    project.append(
        "assertions.py", f"def assert_more(*, task, **_):\n    if task['slots']['word'] == 'odd': {second}"
    )
    project.edit("task_templates.yaml", "[assert_acted]", "[assert_acted, assert_more]")
    project.build()
    assert (replays(project)["odd"]["reason"], replays(project)["odd"]["detail"]) == (reason, detail)


def test_a_cyclic_state_with_its_own_deepcopy_is_read(tmp_path):
    top = """
    import copy
    class Node:
        def __deepcopy__(self, memo):
            twin = memo[id(self)] = Node()
            twin.me = copy.deepcopy(self.me, memo)
            return twin
    node = Node(); node.me = node
    """
    project = tiny(tmp_path, top=top)
    project.edit(
        "backend.py", "    return state\n", "    return {'loops': (twin := copy.deepcopy(node)).me is twin}\n"
    )
    assert project.build().published_rows == 2


def test_a_copy_keeps_sharing_and_exact_types(tmp_path):
    body = """
    import array, copy
    row = []
    plain = copy.deepcopy({"a": row, "b": row, "c": (bytearray(1), {1})})
    odd = copy.deepcopy([array.array("i")])
    word = [plain["a"] is plain["b"], plain["a"] is row, *(type(x).__name__ for x in (*plain["c"], *odd))]
    """
    (project := tiny(tmp_path, body=body, words=["calm"])).build()
    assert results(project) == {"calm": [{"word": [True, False, "bytearray", "set", "array"]}]}


def test_states_are_compared_by_value_down_to_a_fixture_row(tmp_path):
    body = """
    row = state["things"][0]
    if word == "reorders": row.update(dict.fromkeys(set("abcdefgh")))
    if word == "differs": row["letters"] = list(set("abcdefgh"))
    """
    (project := tiny(tmp_path, body=body, words=["calm", "reorders", "differs"])).build()
    assert set(results(project)) == {"calm", "reorders"}


class TestDiscoveredInputs:
    def test_a_lazily_imported_outside_module_is_an_input(self, tmp_path, monkeypatch):
        (tmp_path / "lib").mkdir()
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "lib"), prepend=os.pathsep)
        (tmp_path / "lib/prices.py").write_text("VAT = 19")
        project = tiny(tmp_path, body="if word == 'odd': import prices; return {'vat': prices.VAT}")
        project.build()
        assert project.build().actions.executed == 0
        (tmp_path / "lib/prices.py").write_text("VAT = 21")
        project.build()
        assert results(project)["odd"] == [{"vat": 21}]

    def test_an_outside_data_file_is_an_input_even_while_absent(self, tmp_path):
        data = tmp_path / "rates.json"
        body = f"""
        try:
            return json.load(open({str(data)!r}))
        except OSError:
            return {{}}
        """
        project = tiny(tmp_path, body=body)
        for rates in (None, {"eur": 1}, {"eur": 2}):
            if rates:
                data.write_text(json.dumps(rates))
            project.build()
            assert results(project)["odd"] == [rates or {}]

    def test_an_outside_database_is_an_input_under_a_quoted_uri(self, tmp_path):
        data = tmp_path / "my rates.db"
        connect = f"sqlite3.connect('{data.as_uri()}?mode=ro', uri=True)"
        body = f"(word,) = {connect}.execute('pragma user_version').fetchone()"
        project = tiny(tmp_path, top="import sqlite3", body=body, words=["calm"])
        for version in (1, 2):
            with closing(sqlite3.connect(data)) as database:
                database.execute(f"pragma user_version = {version}")
            project.build()
            assert results(project) == {"calm": [{"word": version}]}

    def test_rows_that_are_still_in_a_write_ahead_log_are_inputs(self, tmp_path):
        data = tmp_path / "rates.db"
        connect = f"sqlite3.connect('{data.as_uri()}?mode=ro', uri=True)"
        body = f"(word,) = {connect}.execute('pragma user_version').fetchone()"
        project = tiny(tmp_path, top="import sqlite3", body=body, words=["calm"])
        with closing(sqlite3.connect(data)) as database:
            database.execute("pragma journal_mode = wal")
            for version in (1, 2):
                database.execute(f"pragma user_version = {version}")
                assert project.run("build").returncode == 0
                assert results(project) == {"calm": [{"word": version}]}

    def test_an_outside_file_edited_in_mid_build_and_reverted_leaves_no_stale_result(self, tmp_path):
        (data := tmp_path / "rate").write_text("old")
        project = tiny(tmp_path, body=f"word = open({str(data)!r}).read()")

        def edit_after_the_gate(stage, *_):
            if stage == "expand":
                data.write_text("new")

        assert "changed while the pack was using it" in project.build(progress=edit_after_the_gate).notes[0]
        data.write_text("old")
        project.build()
        assert results(project)["odd"] == [{"word": "old"}]

    def test_where_a_link_leads_and_that_a_directory_is_there_are_inputs(self, tmp_path):
        link, folder = tmp_path / "current", tmp_path / "folder"
        folder.mkdir()
        body = f"word = [os.path.isdir({str(folder)!r}), os.path.realpath({str(link)!r})[-2:]]"
        project = tiny(tmp_path, body=body, words=["calm"])
        for version in ("v1", "v2"):
            (tmp_path / version).mkdir()
        for is_there, version in [(True, "v1"), (True, "v2"), (False, "v2")]:
            link.unlink(missing_ok=True)
            link.symlink_to(version)
            if not is_there:
                folder.rmdir()
            project.build()
            assert results(project) == {"calm": [{"word": [is_there, version]}]}

    def test_code_that_resolves_its_own_path_discovers_nothing_of_this_machine(self, tmp_path):
        project = tiny(tmp_path, top="import blake3; [*map(os.path.realpath, (__file__, blake3.__file__))]")
        with open_store(project.store) as store:
            steps = store.objects.get(store.runs.get(project.build().run_id).trace)
        kinds = {name.partition(":")[0] for step in steps for name in step.record.discovered}
        assert kinds == {"python", "path"}

    def test_installing_a_missing_module_clears_the_failure(self, tmp_path, monkeypatch):
        (tmp_path / "lib").mkdir()
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "lib"), prepend=os.pathsep)
        project = tiny(tmp_path, top="import prices")
        assert "No module named 'prices'" in str(project.refusal())
        (tmp_path / "lib/prices.py").touch()
        assert project.build().published_rows == 2

    def test_a_backend_outside_the_pack_keeps_its_neighbours(self, tmp_path):
        project = tiny(tmp_path, top="import prices", body="return {'vat': prices.VAT}")
        (project.root / "code").mkdir()
        (project.pack / "backend.py").rename(project.root / "code/desk.py")
        for vat in (19, 21):
            (project.root / "code/prices.py").write_text(f"VAT = {vat}")
            project.build(overrides={"oracle_pack.backend_path": "code/desk.py"})
            assert results(project)["odd"] == [{"vat": vat}]
        assert "declared/backend" in project.json()["pack"]["files"]


@pytest.mark.parametrize("look", ["os.path.exists(%r)", "os.path.lexists(%r)", "os.access(%r, os.R_OK)"])
def test_an_outside_file_that_the_pack_only_looked_for_is_an_input(tmp_path, look):
    flag = tmp_path / "holiday"
    project = tiny(tmp_path, body=f"word = {look % str(flag)}", words=["calm"])
    project.build()
    flag.touch()
    project.build()
    assert results(project) == {"calm": [{"word": True}]}
