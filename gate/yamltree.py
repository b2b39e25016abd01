"""Parses a YAML file into a tree of bounded size, and says what is wrong with one that does not parse."""

import re
from itertools import chain
from pathlib import Path

import yaml
from yaml.reader import ReaderError

from gate import limits
from gate.errors import InputError


def compose(path: Path) -> yaml.Node:
    """Parses the file into a tree, and raises unless that is within the limits with its aliases written out."""
    try:
        with path.open("rb") as file:
            raw = file.read(limits.YAML_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(raw) > limits.YAML_BYTES:
        raise InputError(f"{path} is over {limits.YAML_BYTES:,} bytes. Check that it is the right file.")
    try:
        node: yaml.Node | None = yaml.compose(raw, yaml.SafeLoader)
    except ReaderError as error:
        if error.encoding == "unicode":  # it was decoded, but holds a control character
            raise InputError(f"{path} is not a YAML text file. Check that it is the right file.") from None
        line = raw.count(b"\n", 0, error.position) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, path) from None
    except RecursionError:
        raise InputError(f"{path} is too deep: it may have {limits.YAML_DEPTH} levels. Close its brackets.") from None
    except (ValueError, OverflowError):  # for an escape that is no character
        raise InputError(f"{path} is not a YAML text file. Check that it is the right file.") from None
    if node is None:
        raise InputError(f"{path} is empty. Check that it is the right file, and that it was saved.")
    _require_bounded(node, path)
    return node


def _syntax_error(error: yaml.MarkedYAMLError, path: Path) -> InputError:
    """Puts PyYAML's complaint in words for someone who does not program."""
    text = (error.problem_mark and error.problem_mark.buffer) or ""
    if pasted := re.search(r"^[ \w-]*:?\u00a0", text, re.MULTILINE):
        line = text.count("\n", 0, pasted.start()) + 1
        return InputError(f"{path}, line {line}: this has a no-break space. Type its spaces again.")
    mark = error.context_mark if "simple key" in (error.context or "") else error.problem_mark
    line = mark.line + 1 if mark else 1
    problem = error.problem or ""
    is_misaligned = "expected <block end>" in problem and "<block" in problem.split("found")[-1]
    if mark and is_misaligned:
        return InputError(
            f"{path}, line {line}: this starts with too many or too few spaces. Line it up with its like."
        )
    return InputError(
        f"{path}, line {line}: this is not valid YAML ({error.problem}). Write "
        "'key: value' with a space, indent with spaces and not tabs, and put quotes around text that has a colon."
    )


def _require_bounded(root: yaml.Node, path: Path) -> None:
    waiting = [(root, 0)]
    values = characters = 0
    while waiting:
        node, depth = waiting.pop()
        if isinstance(node, yaml.ScalarNode):
            characters += len(node.value)
        else:
            inner = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
            waiting += [(item, depth + 1) for item in inner]
            values += len(node.value)
        if values > limits.YAML_VALUES or characters > limits.YAML_CHARACTERS or depth > limits.YAML_DEPTH:
            raise InputError(
                f"{path}, line {node.start_mark.line + 1}: the file is too large or too deep. It may hold "
                f"{limits.YAML_VALUES:,} values of {limits.YAML_CHARACTERS:,} characters in all, "
                f"{limits.YAML_DEPTH} levels deep. Remove the aliases that repeat it."
            )
