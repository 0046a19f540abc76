"""Reads YAML 1.2 within limits, and writes it."""

import io
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError, events, nodes
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.representer import SafeRepresenter

from dqnkit.errors import SettingError

MAX_BYTES = 64 * 1024
MAX_DEPTH = 16
MAX_VALUES = 10_000  # with aliases expanded

# Text to YAML 1.2, though people who type it without quotes mostly mean something else.
_MEANT = {
    re.compile(r"yes|on", re.I): "true",
    re.compile(r"no|off", re.I): "false",
    re.compile(r"None"): "null",
    re.compile(r"[-+]?(inf|nan)", re.I): ".inf, -.inf or .nan",
    re.compile(r"[-+]?\d+(\.\d{3})*,\d+(e[-+]?\d+)?", re.I): "a number such as 1000 or 0.5",
    re.compile(r"[-+]?\d{1,3}(([,'\u2019\s]\d{3})+(\.\d+)?|(\.\d{3}){2})"): "digits alone",
    re.compile(r"\u2212[\d.]+"): "the number with a plain minus sign",
    re.compile(r"[\u201c\u2018].*[\u201d\u2019]"): "straight quotes",
}
_DOTTED = re.compile(r"[1-9]\d{0,2}\.000")
# In a list, `1,024` is two numbers. `[64,128]` and `[8,200,0,160]` are meant so.
_THOUSANDS = re.compile(r"(?<![\w.])\d+,0\d\d(?![\w.])|(?<![\w.,])[1-9],\d{3}(?![\w.]|,\d)")


class Doubtful(str):
    """A value that may not mean what YAML makes of it: a blank, `no` or `1.000`."""

    @property
    def is_dotted(self) -> bool:
        return _DOTTED.fullmatch(self) is not None

    @property
    def problem(self) -> str | None:
        """The rest of a sentence that starts with its key; None if there is no doubt after all."""
        if not self:
            return "is blank: give it a value, write null for none, or leave the key out"
        if self.is_dotted:
            return f"is {self}, which is ambiguous: write {self[:-4]} or {self[:-4]}000"
        for pattern, meant in _MEANT.items():
            if pattern.fullmatch(self):
                return f'is {self}, which YAML takes for text: write {meant}, or "{self}" for text'
        return None


class _Constructor(SafeConstructor):
    """Leaves dates as text, as YAML 1.2 does."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


class _DoubtingConstructor(_Constructor):
    def construct_object(self, node: Any, deep: bool = False) -> Any:
        is_bare = isinstance(node, nodes.ScalarNode) and not node.style
        if is_bare and Doubtful(node.value).problem:
            return Doubtful(node.value)
        return super().construct_object(node, deep)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        pairs = super().construct_mapping(node, deep).items()
        return {str(key) if isinstance(key, Doubtful) else key: value for key, value in pairs}


class _Representer(SafeRepresenter):
    """Writes numbers as `[64, 64]`, to keep a maze short. Text in that style can be misread."""

    def represent_sequence(self, tag: Any, sequence: Any, flow_style: Any = None) -> Any:
        are_numbers = all(isinstance(item, int | float) for item in sequence)
        return super().represent_sequence(tag, sequence, are_numbers)

    def represent_scalar(self, tag: Any, value: Any, style: Any = None, anchor: Any = None) -> Any:
        is_doubtful = tag.endswith(":str") and Doubtful(value).problem
        return super().represent_scalar(tag, value, "'" if is_doubtful else style, anchor)


def read_file(path: Path, doubt: bool = False) -> Any:
    try:
        with path.open("rb") as file:
            return parse(file.read(MAX_BYTES + 1), str(path), doubt)
    except OSError as error:
        raise SettingError(f"{path} cannot be read: {error.strerror}") from None


def parse(source: bytes | str, name: str, doubt: bool = False) -> Any:
    """`name` says, in errors, where the text came from. `doubt` marks values as `Doubtful`."""
    if len(source) > MAX_BYTES:
        raise SettingError(f"{name} is larger than the limit of {MAX_BYTES // 1024} KiB")
    try:
        text = source if isinstance(source, str) else source.decode(json.detect_encoding(source))
        _inspect(text)
        yaml = YAML(typ="safe", pure=True)
        yaml.Constructor = _DoubtingConstructor if doubt else _Constructor
        return yaml.load(text)
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or " ".join(str(error).split())
        if isinstance(error, YAMLError) and (odd := re.search("(?m)^ *\t|\xa0", text)):
            line = text.count("\n", 0, odd.start()) + 1
            problem += f" (line {line} has a tab or a no-break space; YAML needs plain spaces)"
        raise SettingError(
            f"{name}{f', line {mark.line + 1}' if mark else ''}: {problem}"
        ) from None


def dump(data: Any) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer = _Representer
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.default_flow_style = False
    yaml.dump(data, text)
    return text.getvalue()


@dataclass
class _Open:
    """A list or mapping that is being read."""

    start: Any
    values_before: int
    children: int = 0
    key: str = ""
    keys: set[str] = field(default_factory=set)


def _inspect(source: str) -> None:
    """Check depth, size, repeated keys and commas, before anything is built."""
    stack: list[_Open] = []
    anchor_sizes: dict[str, int] = {}
    values = 0
    for event in YAML(typ="safe", pure=True).parse(source):
        if isinstance(event, events.CollectionEndEvent):
            closed = stack.pop()
            anchor_sizes[closed.start.anchor] = values - closed.values_before
        if not isinstance(event, events.NodeEvent):
            continue
        if stack:
            _count_child(stack, event)
            _check_commas(stack, event, source)
        if isinstance(event, events.CollectionStartEvent):
            stack.append(_Open(event, values))
        is_alias = isinstance(event, events.AliasEvent)
        if is_alias and any(event.anchor == parent.start.anchor for parent in stack):
            raise ValueError(f"the alias *{event.anchor} holds itself")
        values += anchor_sizes.get(event.anchor, 1) if is_alias else 1
        if len(stack) > MAX_DEPTH:
            raise ValueError(f"nested deeper than the limit of {MAX_DEPTH} levels")
        if values > MAX_VALUES:
            raise ValueError(f"more than the limit of {MAX_VALUES:,} values, with aliases expanded")


def _count_child(stack: list[_Open], event: Any) -> None:
    parent = stack[-1]
    parent.children += 1
    if isinstance(parent.start, events.MappingStartEvent) and parent.children % 2:
        parent.key = getattr(event, "value", "?")
        if parent.key in parent.keys:
            raise ValueError(f"{_path(stack)} is repeated, on line {event.start_mark.line + 1}")
        parent.keys.add(parent.key)


def _check_commas(stack: list[_Open], event: Any, source: str) -> None:
    if not (stack[-1].start.flow_style and isinstance(event, events.ScalarEvent)):
        return
    where = _path(stack) or "it"
    if number := _THOUSANDS.match(source, event.start_mark.index):
        raise ValueError(
            f"{where} holds {number[0]}, which YAML reads as two numbers: write "
            f"{number[0].replace(',', '')}, or put a space after the comma"
        )
    if source.startswith("${", event.end_mark.index - 1):
        raise ValueError(f'{where}: in brackets, a variable needs quotes, as in "${{NAME}}"')


def _path(stack: list[_Open]) -> str:
    return ".".join(level.key for level in stack if level.key)
