"""Reads a YAML file into a pydantic model. Every complaint names the file and the line."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable, Collection, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast, get_args

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic_core import ErrorDetails
from yaml.reader import ReaderError

from mfarm_gate.gate import limits
from mfarm_gate.gate.errors import InputError, suggest

Place = tuple[str | int, ...]  # the keys and list positions that lead to a value
Model = TypeVar("Model", bound=BaseModel)
# What follows a value where its # is a sign, and was not meant to start a comment.
_NUMBER_SIGN = re.compile(r" #[\w-]*\d.*")
_SIGN_IN_PROSE = re.compile(r"(?: #[^\s#]| # (?:\d|of )| +#\d|\r?\n +#\d).*")
_ANY_COMMENT = re.compile(r" +#.*")
_UNFINISHED = re.compile(r"(?:\b(?:a|an|the|of|with|for|and|or|in|to|by)|,)$")


def compose(path: Path) -> yaml.Node:
    """Parses the file into a tree, and raises unless that is within the limits with its aliases written out."""
    return _parse(_read(path), path)


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            raw = file.read(limits.YAML_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(raw) > limits.YAML_BYTES:
        raise InputError(f"{path} is over {limits.YAML_BYTES:,} bytes. Check that it is the right file.")
    return raw


def _parse(raw: bytes, path: Path) -> yaml.Node:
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
    """Gives PyYAML's complaint, with its line. A no-break space is named instead, as nobody can see one."""
    text = (error.problem_mark and error.problem_mark.buffer) or ""
    if pasted := re.search(r"^[ \w-]*:?\u00a0", text, re.MULTILINE):
        line = text.count("\n", 0, pasted.start()) + 1
        return InputError(f"{path}, line {line}: this has a no-break space. Type its spaces again.")
    # A key without its colon is noticed only at the next key.
    mark = error.context_mark if "simple key" in (error.context or "") else error.problem_mark
    return InputError(
        f"{path}, line {mark.line + 1 if mark else 1}: this is not valid YAML ({error.problem}). Write 'key: value' "
        "with a space, line it up with its like, indent with spaces and not tabs, and put quotes around text that has "
        "a colon."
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


class Section(BaseModel):
    """A mapping in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def _format_one(value: object) -> int:
    if str(value) != "1":
        raise ValueError(f"this release reads format 1, not '{value}'. Correct it, or upgrade mfarm-gate.")
    return 1


def _plain_name(value: str) -> str:
    # These names become parts of MLflow metric keys.
    if not re.fullmatch(r"\w[\w.-]{0,59}", value):
        raise ValueError(f"'{value}' cannot be a name. Use up to 60 letters, digits, dots and dashes.")
    return value


Format = Annotated[int, BeforeValidator(_format_one)]
Name = Annotated[str, AfterValidator(_plain_name)]


@dataclass(frozen=True)
class Lines:
    """A file's text, and where each value stands in it."""

    path: Path
    text: str = field(default="", repr=False)
    of: dict[Place, int] = field(default_factory=lambda: {(): 1})
    cut: dict[Place, str] = field(default_factory=dict)  # what is read of a stored file's texts that a # cuts short

    def error(self, place: Place, message: str) -> InputError:
        """Makes an error that names the file, and the line of `place` or of the nearest value that holds it."""
        while place not in self.of:
            place = place[:-1]
        return InputError(f"{self.path}, line {self.of[place]}: {message}")


def read_yaml(
    path: Path,
    model: type[Model],
    tidy: Callable[[str], str] = str,
    *,
    stored: bool = False,
    keep_whole: Collection[str] = (),
    text: str | None = None,
) -> tuple[Model, Lines]:
    """Reads a file into `model`, and notes each value's line. `tidy` is applied to each key and value.

    Text that YAML would cut short is refused, unless the file is `stored`: approvals rest on such a file, so it must
    open with the digest that it had, and the cut is only noted. Under the keys in `keep_whole`, a # stays in the text.
    A `text` that is given is read in place of the file, which `path` then only names.
    """
    raw = _read(path) if text is None else text.encode()
    root = _parse(raw, path)
    lines = Lines(path, raw.decode("utf-16" if raw.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8-sig"))
    data, unquoted = _to_python(root, lines, tidy)
    try:
        content = model.model_validate(data)
    except ValidationError as invalid:
        # A misspelt key also shows as a missing one, and the misspelling is the cause.
        first = min(invalid.errors(), key=lambda e: e["type"] != "extra_forbidden")
        raise lines.error(first["loc"], explain_error(first, model)) from None
    for place, node in unquoted.items():
        if node.tag.startswith("!") and not stored:
            raise lines.error(
                place, f"YAML drops a first word that starts with !. Put quotes around {_subject(place)}."
            )
        rest = _rest_of_sentence(node, place)
        if not rest:
            continue
        whole = _replaced(data, place, tidy(f"{node.value} {rest.strip()}"))
        try:
            whole_content = model.model_validate(whole)
        except ValidationError:
            if place[-1] != "name":  # it is a number, a date or one of a few words, so that is a comment
                continue
        if place[-1] in keep_whole:
            content, data = whole_content, whole
        elif stored:
            lines.cut[place] = node.value
        else:
            raise lines.error(
                place,
                f"a # starts a comment, so {_subject(place)} would be cut short there. Put quotes around the whole "
                "text; or, if that is a comment, around the text before it.",
            )
    return content, lines


def _rest_of_sentence(node: yaml.Node, place: Place) -> str:
    """Gives the comment after a value if it reads as the value's own end, as in `Not for ward #3`."""
    text, end = node.end_mark.buffer or "", node.end_mark.pointer
    is_prose = len(place) == 1 or " " in node.value
    if not is_prose:
        pattern = _NUMBER_SIGN
    elif _UNFINISHED.search(node.value):
        pattern = _ANY_COMMENT
    else:
        pattern = _SIGN_IN_PROSE
    found = pattern.match(text, end)
    return found[0] if found else ""


def _replaced(data: object, place: Place, text: str) -> object:
    """Copies the data, with this text at `place`."""
    changed = holder = cast(Any, deepcopy(data))
    for key in place[:-1]:
        holder = holder[key]
    holder[place[-1]] = text
    return changed


def _to_python(root: yaml.Node, lines: Lines, tidy: Callable[[str], str]) -> tuple[object, dict[Place, yaml.Node]]:
    """Turns a tree into lists and dicts, and notes their `lines`. Also gives the values that have no quotes.

    Scalars stay text, so that `no` and `010` mean what they say.
    """
    unquoted: dict[Place, yaml.Node] = {}

    def convert(node: yaml.Node, place: Place) -> object:
        if isinstance(node, yaml.SequenceNode):
            lines.of.update({(*place, i): item.start_mark.line + 1 for i, item in enumerate(node.value)})
            return [convert(item, (*place, i)) for i, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            mapping: dict[str, object] = {}
            for key_node, value in node.value:
                if not isinstance(key_node, yaml.ScalarNode):
                    raise lines.error(place, "a key must be a plain word. Put quotes around text with {{ }}.")
                key = tidy(key_node.value)
                lines.of[(*place, key)] = key_node.start_mark.line + 1
                if key in mapping:
                    raise lines.error((*place, key), f"'{key}' is given twice. Keep one.")
                mapping[key] = convert(value, (*place, key))
            return mapping
        if node.tag.endswith(":null") and place:
            if re.fullmatch(r"\d+%?", str(place[-1])) and isinstance(place[-1], str):
                raise lines.error(place, "between { and }, a comma ends the number. Write it with a point, as 0.8.")
            raise lines.error(place, f"{_subject(place)} has no value. Give it one, or remove the line.")
        if isinstance(node, yaml.ScalarNode) and node.style is None:
            unquoted[place] = node
        return tidy(node.value)

    return convert(root, ()), unquoted


def _subject(place: Place) -> str:
    """Names a place, to begin a complaint."""
    keys = [part for part in place if isinstance(part, str)]
    if not keys:
        return "the file"
    return f"an entry of '{keys[-1]}'" if isinstance(place[-1], int) else f"'{keys[-1]}'"


_EXPECTED = {
    "tuple_type": "a list, such as [a, b]",
    "model_type": "a set of 'key: value' lines",
    "dict_type": "a set of 'key: value' lines",
    "string_type": "plain text",
    "float_parsing": "a number with a decimal point, such as 0.8",
    "float_type": "a number",
    "finite_number": "a number",
    "int_parsing": "a whole number, such as 90",
    "bool_parsing": "true or false",
}


def explain_error(error: ErrorDetails, model: type[BaseModel]) -> str:
    """Words one of pydantic's complaints about `model` for someone who edits the file."""
    place, kind = error["loc"], error["type"]
    if kind == "extra_forbidden":
        return f"unknown key '{place[-1]}'. {suggest(str(place[-1]), _keys_at(model, place[:-1]))}"
    if kind == "missing":
        return f"'{place[-1]}' is missing. Add it."
    if kind == "value_error":
        return str(error["ctx"]["error"])
    if kind == "literal_error":
        valid = re.findall(r"'([^']*)'", error["ctx"]["expected"])
        return f"{_subject(place)} cannot be '{error['input']}'. {suggest(str(error['input']), valid)}"
    if kind in ("too_short", "string_too_short"):
        return f"{_subject(place)} is empty or too short. Fill it in."
    if kind == "too_long":
        return f"{_subject(place)} has over {error['ctx']['max_length']:,} entries. Remove some."
    if kind == "string_too_long":
        return f"{_subject(place)} is over {error['ctx']['max_length']:,} characters. Shorten it."
    if kind in _EXPECTED:
        return f"{_subject(place)} must be {_EXPECTED[kind]}."
    return f"{_subject(place)} {error['msg'].removeprefix('Input ')}."


def _keys_at(model: type[BaseModel], place: Place) -> list[str]:
    for key in place:
        if key in model.model_fields:
            model = next(_models_in(model.model_fields[str(key)].annotation), model)
    return list(model.model_fields)


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
