"""Runs workflows and composite actions much as GitHub does. A checkout is a step that does nothing."""

import os
import re
import subprocess
from dataclasses import dataclass, field

import yaml

from tests.support import ROOT

SOURCE = f"hospital/mfarm-gate@{'0123456789' * 4}"
ON_MAIN = "github.ref == format('refs/heads/{0}', github.event.repository.default_branch)"


def evaluate(expression, context):
    """Takes names, quoted text, `||` and `!=`."""
    if " != " in expression:
        left, right = (evaluate(side, context) for side in expression.split(" != "))
        return str(left != right).lower()
    for term in expression.split(" || "):
        assert re.fullmatch(r"'[^']*'|[\w.-]+", term), f"this runner cannot evaluate {expression}"
        if value := term.strip("'") if term.startswith("'") else context.get(term):
            return str(value)
    return ""


def expand(mapping, context):
    def one(text):
        return re.sub(r"\$\{\{ (.+?) \}\}", lambda found: evaluate(found[1], context), text)

    return {name: one(text) for name, text in mapping.items()}


@dataclass
class Runner:
    """`context` has what GitHub knows, such as `vars.NAME`. `installed` spares each action its own installation."""

    temp: object
    context: dict = field(default_factory=dict)
    installed: str = ""
    log: str = ""

    @property
    def summary(self):
        return (self.temp / "summary.md").read_text()

    def workflow(self, path, **inputs):
        """Gives each job's exit code, or None if it was skipped."""
        context = self.context | {f"inputs.{name}": value for name, value in inputs.items()}
        context |= {"runner.temp": self.temp, "github.run_id": 7}
        codes = {}
        for name, job in yaml.safe_load(path.read_text())["jobs"].items():
            assert job.get("if", ON_MAIN) == ON_MAIN
            codes[name] = None
            if "needs" not in job or codes[job["needs"]] == 0:
                env = expand(job.get("env", {}), context)
                own = context | {f"env.{name}": value for name, value in env.items()}
                codes[name] = self._steps(job["steps"], own, env)
                context |= {f"needs.{name}.outputs.{k}": v for k, v in expand(job.get("outputs", {}), own).items()}
        return codes

    def action(self, path, env=None, **inputs):
        """Gives the exit code and the outputs."""
        action = yaml.safe_load((ROOT / path / "action.yml").read_text())
        assert inputs.keys() <= action["inputs"].keys()
        given = {name: spec.get("default") for name, spec in action["inputs"].items()} | {"command": self.installed}
        context = self.context | {f"inputs.{name}": value for name, value in (given | inputs).items()}
        code = self._steps(action["runs"]["steps"], context, (env or {}) | {"GITHUB_ACTION_PATH": ROOT / path})
        return code, expand({name: spec["value"] for name, spec in action.get("outputs", {}).items()}, context)

    def _steps(self, steps, context, env):
        failure = 0
        for step in steps:
            if failure and step.get("if") != "${{ !cancelled() }}":
                continue
            code, outputs = self._step(step, context, env | expand(step.get("env", {}), context))
            context |= {f"steps.{step.get('id')}.outputs.{name}": value for name, value in outputs.items()}
            failure = failure or code
        return failure

    def _step(self, step, context, env):
        if "run" in step:
            return self._shell(step["run"], env)
        if step["uses"].startswith("actions/checkout@"):
            return 0, {}
        repository, commit = SOURCE.split("@")
        path = re.fullmatch(f"{repository}/(.+)@{commit}", step["uses"])[1]
        return self.action(path, env, **expand(step.get("with", {}), context))

    def _shell(self, script, env):
        assert "${{" not in script
        output = self.temp / "output"
        output.write_text("")
        files = {"RUNNER_TEMP": self.temp, "GITHUB_OUTPUT": output, "GITHUB_STEP_SUMMARY": self.temp / "summary.md"}
        # A job has only the registry and the keys that its workflow gives it.
        inherited = {name: value for name, value in os.environ.items() if not re.match("MLFLOW_|GATE_(?!WORK)", name)}
        result = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script],
            env=inherited | files | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.log += result.stdout
        return result.returncode, dict(line.split("=", 1) for line in output.read_text().splitlines())
