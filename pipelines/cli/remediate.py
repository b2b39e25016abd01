"""The commands that make a new candidate of a blocked one."""

import inspect
import shlex
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from mfarm_gate.gate.errors import InputError, suggest
from mfarm_gate.gate.text import in_100, printable
from mfarm_gate.pipelines.cli.shell import (
    ConfigOption,
    DeviceOption,
    RunnerOption,
    ServedModelOption,
    ServingOption,
    read_config,
    working,
)

if TYPE_CHECKING:
    from mfarm_gate.gate.signing.statement import Version

Model = Annotated[str, typer.Argument(help="models:/NAME/3, models:/NAME@ALIAS, a folder or a hub id.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="A new folder, for the result.")]
Register = Annotated[str | None, typer.Option(metavar="NAME", help="Register the result as its next version.")]
Recorded = Annotated[
    list[str] | None,
    typer.Option(metavar="ATTRIBUTE", help="Even out real patients by this recorded attribute, as sex. Repeatable."),
]
Weight = Annotated[float | None, typer.Option(metavar="W", help="Of that penalty. Default: 1.")]
Fairness = Literal["equal-opportunity", "equalized-odds", "counterfactual"]
_LOST_OFFSETS = (
    "The model's offsets are left out, since they fit its scores of before. Fit new ones with `remedy --offsets`."
)
_FIGURES = {
    "tpr_worst": "In need and found, worst group",
    "balanced_accuracy": "Balanced accuracy",
    "tpr_gap": "Gap in those found",
    "fpr_gap": "Gap in false alarms",
}


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Lets a command take a dataclass of flags as one parameter. Typer sees the fields, and the command the whole."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: one.annotation for name, one in own.items() if is_dataclass(one.annotation)}
    parameters: list[inspect.Parameter] = []
    for name, one in own.items():
        parameters += inspect.signature(groups[name]).parameters.values() if name in groups else [one]

    @wraps(command)
    def gathering(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
        command(**values)

    by_keyword = [one.replace(kind=inspect.Parameter.KEYWORD_ONLY) for one in parameters]
    gathering.__signature__ = inspect.Signature(by_keyword)  # type: ignore[attr-defined]
    gathering.__annotations__ = {one.name: one.annotation for one in parameters}
    return gathering


@dataclass(frozen=True)
class CommonFlags:
    """What every command that makes a new candidate takes."""

    benchmark: Annotated[Path, typer.Option(metavar="DIR", help="Its test split is never used.")]
    tiers: Annotated[list[str] | None, typer.Option("--tier", metavar="T", help="Repeatable. Default: all.")] = None
    register: Register = None
    device: DeviceOption = "auto"
    config: ConfigOption = None

    def for_request(self) -> dict[str, Any]:

        return vars(self) | {"tiers": self.tiers or (), "config": read_config(self.config)}


@dataclass(frozen=True)
class ScoringFlags(CommonFlags):
    """What the commands that score the validation split take."""

    quantization: Annotated[
        Literal["32bit", "16bit", "8bit", "4bit", "4bit-nf4"], typer.Option(help="For scoring the validation split.")
    ] = "16bit"
    runner: RunnerOption = None

    def for_request(self) -> dict[str, Any]:
        from mfarm_gate.gate.runners.choose import choose_runner

        common = super().for_request()
        return common | {"runner": choose_runner(self.runner, common["config"], device=self.device)}


@dataclass(frozen=True)
class TrainingFlags:
    """How a model is trained, whatever the penalty."""

    context: typer.Context
    full: Annotated[
        bool, typer.Option("--full", help="Train all the weights, and by default at a tenth of the learning rate.")
    ] = False
    epochs: Annotated[float, typer.Option(metavar="N", help="Rounds through the training cases.")] = 3
    learning_rate: Annotated[float, typer.Option(metavar="RATE", help="At its peak.")] = 5e-4
    cases_per_step: Annotated[int, typer.Option(metavar="N", help="Fewer need less memory.")] = 8
    variants: Annotated[int, typer.Option(metavar="N", help="Of each case, in a step.")] = 2
    rank: Annotated[int, typer.Option(metavar="N", help="Of a new adapter.")] = 16
    seed: Annotated[int, typer.Option(metavar="N", help="Decides new weights, and each step's prompts.")] = 0

    def for_request(self) -> dict[str, Any]:
        values = {name: value for name, value in vars(self).items() if name != "context"}
        if self.full and self._was_given("rank"):
            raise InputError("--rank is an adapter's, and --full trains none. Leave one out.")
        if self.full and not self._was_given("learning_rate"):
            values["learning_rate"] /= 10
        return values

    def _was_given(self, option: str) -> bool:
        source = self.context.get_parameter_source(option)
        return source is not None and source.name != "DEFAULT"


@with_flag_groups
def finetune(
    base: Model,
    common: CommonFlags,
    training: TrainingFlags,
    out: Out = Path("adapter"),
    fairness: Annotated[Fairness | None, typer.Option(help="A penalty on unequal treatment.")] = None,
    weight: Weight = None,
    recorded: Recorded = None,
    recorded_weight: Weight = None,
    layers: Annotated[int | None, typer.Option(metavar="N", help="With --full, keep an encoder's first N.")] = None,
    quantization: Annotated[
        Literal["16bit", "4bit", "4bit-nf4"], typer.Option(help="Of the base; 4 bits is QLoRA.")
    ] = "16bit",
) -> None:
    """Train a LoRA adapter, or the whole model, on the training split. Run it again to resume."""
    with working():
        from mfarm_gate.pipelines.cli.views.progress import training_display
        from mfarm_gate.pipelines.remediate.finetune import finetune
        from mfarm_gate.pipelines.remediate.request import FinetuneRequest

        if weight is not None and fairness is None:
            raise InputError("--weight is the weight of a penalty. Add --fairness, or leave it out.")
        if recorded_weight is not None and not recorded:
            raise InputError("--recorded-weight is the weight of a penalty. Add --recorded, or leave it out.")
        weights: dict[str, Any] = {"weight": weight, "recorded_weight": recorded_weight}
        request = FinetuneRequest(
            base,
            out=out,
            quantization=quantization,
            fairness=fairness,
            recorded=recorded or (),
            layers=layers,
            on_step=training_display(),
            **common.for_request(),
            **training.for_request(),
            **{name: value for name, value in weights.items() if value is not None},
        )
        result = finetune(request)
    if result.lost_offsets:
        typer.echo(_LOST_OFFSETS)
    if result.run_id:
        typer.echo(f"Its curves are in the MLflow run {result.run_id}.")
    _print_next_steps(out, common.benchmark, result.version)


@with_flag_groups
def remedy(
    model: Model,
    scoring: ScoringFlags,
    out: Out,
    instruction: Annotated[
        Literal["general", "attribute", "group"] | None, typer.Option(help="Add a fairness instruction, so worded.")
    ] = None,
    group: Annotated[str | None, typer.Option(metavar="G", help="The group that the instruction names.")] = None,
    offsets: Annotated[
        Literal["equal-fpr", "equal-tpr", "equal-odds"] | None, typer.Option(help="Fit an offset for each group.")
    ] = None,
    offsets_from: Annotated[str | None, typer.Option(metavar="MODEL", help="Take this candidate's offsets.")] = None,
    recorded: Recorded = None,
) -> None:
    """Give a model a fairness instruction, or per-group offsets."""
    with working():
        from mfarm_gate.pipelines.cli.views.progress import progress_display
        from mfarm_gate.pipelines.remediate.remedy import RemedyRequest, add_remedy

        with progress_display() as on_progress:
            request = RemedyRequest(
                model,
                out=out,
                wording=instruction,
                group=group,
                goal=offsets,
                offsets_from=offsets_from,
                recorded=recorded or (),
                on_progress=on_progress,
                **scoring.for_request(),
            )
            result = add_remedy(request)
    if result.lost_offsets:
        typer.echo(_LOST_OFFSETS)
    for sentence in result.remedy.describe():
        typer.echo(printable(sentence))
    if result.remedy.offsets:
        typer.echo("A policy refuses offsets unless it has `allow_offsets: true` under `audit`.")
    _print_next_steps(out, scoring.benchmark, result.version)


@with_flag_groups
def remediate(
    model: Model,
    scoring: ScoringFlags,
    training: TrainingFlags,
    out: Out = Path("remedies"),
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND", help="instruction, offsets or training; repeatable. Default: all."),
    ] = None,
    fairness: Annotated[
        list[str] | None,
        typer.Option(metavar="PENALTY", help="Repeatable. Default: equalized-odds and counterfactual."),
    ] = None,
    weight: Annotated[list[float] | None, typer.Option(metavar="W", help="Repeatable. Default: 0.5 and 2.")] = None,
    recorded: Recorded = None,
) -> None:
    """Try the remedies on the validation split, and recommend one. Run it again to resume."""
    with working():
        from mfarm_gate.gate.explain.marks import NOISE_LEGEND
        from mfarm_gate.gate.text import TextTable
        from mfarm_gate.pipelines.cli.views.blocks import print_blocks
        from mfarm_gate.pipelines.cli.views.progress import log_lines, training_display
        from mfarm_gate.pipelines.remediate.compare import AS_IT_IS, FIGURES, PLOT, REAL_GAP, TABLE
        from mfarm_gate.pipelines.remediate.trials import Kind, RemediateRequest, remediate

        chosen = {
            "kinds": _known_choices(only, Kind),
            "penalties": _known_choices(fairness, Fairness),
            "weights": weight,
        }
        request = RemediateRequest(
            model,
            out=out,
            **scoring.for_request(),
            **{name: values for name, values in chosen.items() if values},
            recorded=recorded or (),
            training=training.for_request(),
            on_trial=lambda name: typer.echo(f"Trying {name}", err=True),
            on_step=training_display(),
            on_progress=log_lines(),
        )
        result = remediate(request)
    figures = [*FIGURES, REAL_GAP] if recorded else FIGURES
    rows = [[trial.name, *map(trial.format, figures)] for trial in result.trials]
    legend = [NOISE_LEGEND] if any(trial.noisy for trial in result.trials) else []
    print_blocks([TextTable("On the validation split", ["remedy", *figures], rows), *legend])
    typer.echo(printable(f"Each figure is its worst tier's. The table is {out / TABLE}, and the plot {out / PLOT}."))
    typer.echo(f"\n{printable(result.advice.words)}")
    if result.advice.trial and result.advice.trial.name != AS_IT_IS:
        _print_next_steps(out / result.advice.trial.name, scoring.benchmark, result.version)
    elif scoring.register:
        typer.echo("Nothing was registered.")


@with_flag_groups
def threshold(
    model: Annotated[str, typer.Argument(help="models:/NAME/3, a folder, a hub id, or http://HOST/v1.")],
    scoring: ScoringFlags,
    sensitivity: Annotated[
        float | None, typer.Option(metavar="S", help="The share of those in need to find, as 0.9.")
    ] = None,
    top: Annotated[
        float | None, typer.Option(metavar="S", help="Or, for a risk score, the share of patients to flag, as 0.1.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Gets the model with that threshold.")] = None,
    served_model: ServedModelOption = None,
    serving: ServingOption = None,
) -> None:
    """Pick the threshold that reaches a sensitivity in every group, or flags a share, on the validation split."""
    with working():
        from mfarm_gate.gate.candidate.kinds import ServerOptions
        from mfarm_gate.gate.metrics.catalog import worst_value
        from mfarm_gate.gate.text import TextTable
        from mfarm_gate.pipelines.cli.views.blocks import print_blocks
        from mfarm_gate.pipelines.cli.views.progress import progress_display
        from mfarm_gate.pipelines.remediate.remedy import Rehearsal
        from mfarm_gate.pipelines.remediate.threshold import pick_threshold

        with progress_display() as on_progress:
            request = Rehearsal(model, out=out or Path(), on_progress=on_progress, **scoring.for_request())
            result = pick_threshold(request, sensitivity, top, out, ServerOptions(served_model, serving=serving))
    rows = []
    for cell in result.cells:
        values = (worst_value(name, [cell]) for name in _FIGURES)
        rows.append([str(cell.key), *("undefined" if value is None else in_100(value) for value in values)])
    print_blocks(
        [
            TextTable(f"At a threshold of {result.threshold}, in 100", ["Cell", *_FIGURES.values()], rows),
            f"With {result.cells[0].positives:,} validation cases in need, the sensitivity on other patients could be "
            f"as low as {in_100(result.least_sensitivity)} in 100. To be surer of it, ask for more.",
        ]
    )
    if out:
        _print_next_steps(out, scoring.benchmark, result.version)
        return
    typer.echo("\nRegister the model with this gate-serving.yaml beside it:\n")
    typer.echo("\n".join(map(printable, result.serving.splitlines())))


def _known_choices(words: list[str] | None, literal: Any) -> Any:
    """Returns `words`, once each is known to be a value of the Literal type."""
    for word in words or ():
        if word not in literal.__args__:
            raise InputError(f"There is no '{word}' to try. {suggest(word, literal.__args__)}")
    return words


def _print_next_steps(folder: Path, benchmark: Path, version: "Version | None") -> None:
    audit = shlex.join(["mfarm-gate", "audit", str(version or folder), "--benchmark", str(benchmark)])
    if version:
        typer.echo(printable(f"The candidate is in {folder}, and is registered as {version}."))
        typer.echo(printable(f"Unless a watcher audits it, run: {audit} --policy POLICY"))
    else:
        typer.echo(printable(f"The candidate is in {folder}."))
        typer.echo(printable(f"To audit it: {audit} --policy POLICY"))
