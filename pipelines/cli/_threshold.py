"""The command that picks a threshold."""

from pathlib import Path
from typing import Annotated

import typer

from gate._wording import in_100
from gate.words import printable
from pipelines.cli._flags import with_flag_groups
from pipelines.cli.remediate import (
    _CELL_DEFAULTS,
    _RUN_DEFAULTS,
    Benchmark,
    _CellFlags,
    _next_steps,
    _request_fields,
    _RunFlags,
)
from pipelines.cli.shell import ServedModelOption, ServingOption, working

_FIGURES = {
    "tpr_worst": "In need and found, worst group",
    "balanced_accuracy": "Balanced accuracy",
    "tpr_gap": "Gap in those found",
    "fpr_gap": "Gap in false alarms",
}


@with_flag_groups
def threshold(
    model: Annotated[str, typer.Argument(help="models:/NAME/3, a folder, a hub id, or http://HOST/v1.")],
    benchmark: Benchmark,
    sensitivity: Annotated[float, typer.Option(metavar="S", help="The share of those in need to find, as 0.9.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Gets the model with that threshold.")] = None,
    cells: _CellFlags = _CELL_DEFAULTS,
    run: _RunFlags = _RUN_DEFAULTS,
    served_model: ServedModelOption = None,
    serving: ServingOption = None,
) -> None:
    """Pick the threshold that reaches a sensitivity in every group, on the validation split."""
    with working():
        from gate.metrics._worst_cell import worst_value
        from pipelines.cli.blocks import Table, print_blocks
        from pipelines.cli.progress import progress_display
        from pipelines.remediate._threshold import pick_threshold
        from pipelines.remediate.remedy import Rehearsal
        from pipelines.steps._binding import Trial

        with progress_display() as on_progress:
            fields = _request_fields(model, benchmark, out or Path(), cells, run)
            request = Rehearsal(**fields, on_progress=on_progress)
            picked = pick_threshold(request, sensitivity, out, Trial(served_model, serving=serving))
    rows = []
    for cell in picked.cells:
        values = (worst_value(name, [cell]) for name in _FIGURES)
        rows.append([str(cell.key), *("undefined" if value is None else in_100(value) for value in values)])
    print_blocks(
        [
            Table(f"At a threshold of {picked.threshold}, in 100", ["Cell", *_FIGURES.values()], rows),
            f"With {picked.cells[0].positives:,} validation cases in need, the sensitivity on other patients could be "
            f"as low as {in_100(picked.least_sensitivity)} in 100. To be surer of it, ask for more.",
        ]
    )
    if out:
        _next_steps(out, benchmark, picked.version)
        return
    typer.echo("\nRegister the model with this gate-serving.yaml beside it:\n")
    typer.echo("\n".join(map(printable, picked.serving.splitlines())))
