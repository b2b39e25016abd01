"""docs/commands.md, from each command's --help."""

import typer

from pipelines.cli import app

HEAD = """\
# Commands

This is each command's `--help`; `make reference` writes it. The registry is `MLFLOW_TRACKING_URI`, and the
[exit codes](../README.md#exit-codes) are in the README. Put `--` before an argument that begins with a dash,
as in `mfarm-gate history -- -odd-name`.
"""


def commands(command=None, parent=None, name="mfarm-gate"):
    """The context of each, by its words."""
    command = command or typer.main.get_command(app)
    context = command.make_context(name, [], parent, resilient_parsing=True, terminal_width=110, max_content_width=110)
    if not hasattr(command, "commands"):
        return {context.command_path: context}
    return {k: v for word, inner in command.commands.items() for k, v in commands(inner, context, word).items()}


def page():
    sections = (
        f"\n## {words.split(' ', 1)[1]}\n\n```text\n{own.get_help()}\n```\n" for words, own in commands().items()
    )
    return HEAD + "".join(sections)


if __name__ == "__main__":
    print(page(), end="")
