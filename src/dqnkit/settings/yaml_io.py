"""Reads YAML 1.2 within limits, and writes it."""

import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError, events
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.representer import SafeRepresenter

from dqnkit.errors import SettingError

MAX_BYTES = 64 * 1024
MAX_DEPTH = 16
MAX_VALUES = 10_000  # with aliases expanded


class _Constructor(SafeConstructor):
    """Leaves dates as text, as YAML 1.2 does."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


class _Representer(SafeRepresenter):
    """Writes numbers as `[64, 64]`, to keep a maze short. Text in that style can be misread."""

    def represent_sequence(self, tag: Any, sequence: Any, flow_style: Any = None) -> Any:
        are_numbers = all(isinstance(item, int | float) for item in sequence)
        return super().represent_sequence(tag, sequence, are_numbers)


def read_file(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return parse(file.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        raise SettingError(f"{path} cannot be read: {error.strerror}") from None


def parse(source: bytes | str, name: str) -> Any:
    """`name` says, in errors, where the text came from."""
    if len(source) > MAX_BYTES:
        raise SettingError(f"{name} is larger than the limit of {MAX_BYTES // 1024} KiB")
    try:
        _inspect(source)
        yaml = YAML(typ="safe", pure=True)
        yaml.Constructor = _Constructor
        return yaml.load(source)
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or " ".join(str(error).split())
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


def _inspect(source: bytes | str) -> None:
    """Check depth, size and repeated keys on the stream of events, before anything is built."""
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
            path = ".".join(level.key for level in stack if level.key)
            raise ValueError(f"{path} is repeated, on line {event.start_mark.line + 1}")
        parent.keys.add(parent.key)
