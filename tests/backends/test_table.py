"""A back end is one folder and one entry, and the cache's key covers its code."""

import json
import shutil
import subprocess
import sys
from functools import partial, wraps
from pathlib import Path

import grimp
import pytest

from mfarm_gate.gate.backends import BACKENDS
from mfarm_gate.gate.config import DockerSettings
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.runners.choose import is_sandboxed
from mfarm_gate.gate.runners.container import ContainerRunner
from mfarm_gate.gate.runners.local import run_local
from mfarm_gate.gate.runners.output import read_answers
from mfarm_gate.gate.scoring import sweep
from mfarm_gate.gate.scoring.job import Job, Prompt, write_job
from tests.support import ROOT

PROMPTS = [Prompt("a", "", "chest pain"), Prompt("b", "", "a cough"), Prompt("a", "", "pain and more pain")]
EXPECTED = [1 / 2, 0, 2 / 3]
KEYWORD_BACKEND = """
from mfarm_gate.gate.backends import Backend
from mfarm_gate.gate.backends.keyword.rules.count import p_yes
from mfarm_gate.gate.scoring.shards import Answer, ShardResult
from mfarm_gate.gate.scoring.sweep import Setting


class KeywordScorer:
    def __init__(self, candidate, prompts, device, require_answers, words):
        self.word, self.prompts = (candidate / "word.txt").read_text(), prompts

    def setting(self, quantization):
        return Setting(quantization, "cpu", "float64", {})

    def score(self, quantization, shards, advance):
        for shard in shards:
            texts = [self.prompts[row].user for case in shard for row in case]
            answers = [Answer(p_yes(self.word, text), 1.0, None, len(text)) for text in texts]
            yield shard, ShardResult(answers, "cpu", "counting", "plain text")


BACKEND = Backend(make_scorer=KeywordScorer, load_predictor=None)
"""
AS_A_RAY_WORKER = """
from pathlib import Path
from mfarm_gate.gate.runners.worker import ScoringActor
from mfarm_gate.gate.scoring.job import read_job

job, prompts = read_job(Path("job"))
worker = ScoringActor(Path("job/candidate"), prompts, job)
print([answer.p_yes for answer in worker.ask("score", "16bit", [[0], [1], [2]]).answers])
"""


@pytest.fixture
def gate(tmp_path):
    """A copy of the package with one more back end, under two names. Importing torch beside it fails."""
    package, ignore = tmp_path / "site/mfarm_gate", shutil.ignore_patterns("__pycache__")
    gate = shutil.copytree(ROOT / "mfarm_gate", package, ignore=ignore) / "gate"
    (package.parent / "torch.py").write_text("raise ImportError(name='torch')")
    (gate / "backends/keyword/rules").mkdir(parents=True)
    (gate / "backends/keyword/__init__.py").write_text(KEYWORD_BACKEND)
    (gate / "backends/keyword/rules/count.py").write_text("p_yes = lambda w, t: t.count(w) / (t.count(w) + 1)\n")
    entries = '"keyword": "mfarm_gate.gate.backends.keyword", "twin": "mfarm_gate.gate.backends.keyword",'
    table = gate / "backends/__init__.py"
    table.write_text(table.read_text().replace("BACKENDS = {", "BACKENDS = {" + entries))
    Path("job/candidate").mkdir(parents=True)
    Path("job/candidate/word.txt").write_text("pain")
    Path("answers").mkdir()
    return gate


@pytest.fixture
def score(gate, monkeypatch):
    """Scores in the real child process, from the copy. Earlier shards stay in the answers folder."""
    monkeypatch.setenv("PYTHONPATH", str(gate.parents[1]))

    def run(**settings):
        write_job(Path("job"), Job(("16bit",), require_answers=False, **settings), PROMPTS)
        run_local(Path("job"), Path("answers"), lambda _: None)
        return read_answers(Path("answers"), "16bit", len(PROMPTS))

    return run


def test_a_new_back_end_scores_in_the_child_and_in_a_ray_worker_without_torch(score):
    answers, facts = score(backend="keyword")
    assert answers["p_yes"].tolist() == EXPECTED and facts.method == "counting"
    printed = subprocess.run([sys.executable, "-c", AS_A_RAY_WORKER], capture_output=True, check=True).stdout
    assert json.loads(printed) == EXPECTED


def test_the_default_is_causal_and_an_unknown_name_is_an_error(score):
    with pytest.raises(AuditError, match="Scoring needs the package 'torch'"):
        score()
    with pytest.raises(AuditError, match=r"Unknown back end 'casual'\. Did you mean 'causal'\?"):
        score(backend="casual")


def test_another_name_or_a_change_deep_in_the_folder_ends_the_cached_answers(score, gate):
    assert [score(backend=name)[1].reused for name in ("keyword", "keyword", "twin")] == [0, len(PROMPTS), 0]
    (gate / "backends/keyword/rules/count.py").write_text("p_yes = lambda word, text: 0.25\n")
    assert score(backend="keyword")[0]["p_yes"].tolist() == [0.25] * len(PROMPTS)


def test_the_key_covers_every_module_that_the_causal_back_end_imports(gate, monkeypatch):
    graph = grimp.build_graph("mfarm_gate", cache_dir=None)
    needed = {BACKENDS["causal"], *graph.find_upstream_modules(BACKENDS["causal"])}
    assert {"mfarm_gate.gate.backends.quantization", "mfarm_gate.gate.scoring.driver"} <= needed
    covered = ("mfarm_gate.gate.backends", "mfarm_gate.gate.scoring")
    assert {name for name in needed if not name.startswith(covered)} == {
        "mfarm_gate.gate.errors",  # words messages
        "mfarm_gate.gate.files",  # writes and digests files
    }, "code that makes an answer belongs where the key covers it"
    monkeypatch.setattr(sweep, "_GATE", gate)
    for name in sorted(needed - {"mfarm_gate.gate.errors", "mfarm_gate.gate.files"}):
        path = gate.parents[1] / name.replace(".", "/")
        path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
        before = sweep.code_digest()
        path.write_text(path.read_text() + "# changed\n")
        assert sweep.code_digest() != before, name


def test_only_a_runner_that_must_reach_the_container_is_sandboxed():
    container = ContainerRunner(DockerSettings())

    @wraps(container)
    def elsewhere(*arguments):
        return run_local(*arguments)

    runners = [container, partial(container), run_local, partial(run_local, gpu="0"), elsewhere, partial(elsewhere)]
    assert list(map(is_sandboxed, runners)) == [True, True, False, False, False, False]
