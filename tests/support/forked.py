"""The real command in a process of its own, forked from one that has done the imports.

That makes a run ten times as quick, and puts a random kill in the audit rather than in an import.
"""

import gc
import multiprocessing
import os
import sys

from mfarm_gate.gate.registry import client
from mfarm_gate.gate.runners import choose as runners
from mfarm_gate.pipelines import cli

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        __name__,
        *("mfarm_gate.pipelines.watch.watcher", "mfarm_gate.pipelines.cli.views.audit"),
        *("mfarm_gate.gate.backends.causal.backend", "tests.support.jobs"),
        *("transformers.models.llama.modeling_llama", "mlflow.tracking._model_registry.client"),
    ]
)


def start(args, log, env, runner=None, after_scoring=None, silence=None):
    """With no `runner`, the real engine scores within that process. `after_scoring` gets the answers' folder.

    `silence` is the seconds after which a server counts as down there, in place of the gate's own.
    """
    arguments = [*map(str, args), *["--runner", runner or "local"] * (args[0] in ("audit", "watch"))]
    process = _context.Process(
        target=_main, args=(arguments, log, {**os.environ, **env}, runner, after_scoring, silence), daemon=True
    )
    process.start()
    return process


def _main(args, log, env, runner, after_scoring, silence):
    from tests.support.jobs import in_process

    gc.freeze()  # or each collection would copy the pages of every module
    os.environ.clear()
    os.environ.update(env)
    os.chdir(log.parent)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    if silence is not None:
        client.SILENCE = silence
    choose = runners.choose_runner

    def choose_runner(*arguments, **options):
        def run(job, answers, on_progress):
            where = (choose(*arguments, **options) if runner else in_process)(job, answers, on_progress)
            if after_scoring:
                after_scoring(answers)
            return where

        return run

    runners.choose_runner = choose_runner
    sys.argv = ["mfarm-gate", *args]
    cli.main()
