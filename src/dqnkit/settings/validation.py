"""Settings: checked against the signature that declares them, and turned to and from plain data."""

import dataclasses
import difflib
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Annotated, Any, ClassVar, get_args, get_type_hints

import numpy as np
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from dqnkit.errors import SettingError

Count = Annotated[int, Field(ge=1)]
Whole = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]

USER_CODE = "user_code"  # marks, in saved settings, a value that only its author can supply
_type_hints: Any = functools.cache(get_type_hints)
_PYDANTIC = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)


@dataclasses.dataclass
class Component:
    """A setting with settings of its own. In a config: `{kind: linear, start: 1, ...}`."""

    kind: ClassVar[str]

    def __post_init__(self) -> None:
        vars(self).update(check(type(self), self.settings(), f"{type(self).__name__}."))

    def settings(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @classmethod
    def kinds(cls) -> dict[str, type["Component"]]:
        """The built-in members of this family, by name."""
        found = {cls.kind: cls} if "kind" in vars(cls) and _is_ours(cls) else {}
        for child in cls.__subclasses__():
            found |= child.kinds()
        return found


def check(owner: Callable[..., Any], values: Mapping[str, Any], path: str = "") -> dict[str, Any]:
    """`values`, converted to the types that `owner` declares. Errors name `path` and the key."""
    declared = parameters(owner)
    reject_unknown(values, declared, path)
    for name, parameter in declared.items():
        if parameter.default is parameter.empty and name not in values:
            raise SettingError(f"{path}{name} is required")
    return {
        name: convert(value, declared[name].annotation, path + name)
        for name, value in values.items()
    }


def parameters(owner: Any) -> dict[str, inspect.Parameter]:
    """The parameters of a class, with their annotations evaluated."""
    annotated = owner if dataclasses.is_dataclass(owner) else vars(owner)["__init__"]
    hints = _type_hints(annotated, include_extras=True)
    return {
        name: parameter.replace(annotation=hints[name])
        for name, parameter in inspect.signature(owner).parameters.items()
    }


def reject_unknown(names: Iterable[Any], known: Iterable[str], path: str) -> None:
    for name in names:
        if name not in known:
            raise SettingError(f"{path}{name} is not a setting; {suggest(name, known)}")


def suggest(name: Any, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(str(name), list(known), n=1)
    return f"did you mean {nearest[0]}?" if nearest else f"choose from {', '.join(known)}"


def convert(value: Any, annotation: Any, path: str) -> Any:
    """One value as the type that `annotation` asks for."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if type(value).__name__ == "device":  # torch's, which we must not import to ask
        value = str(value)
    members = list(_members(annotation))
    families = [each for each in members if inspect.isclass(each) and issubclass(each, Component)]
    for family in families:
        if isinstance(value, family):
            return value
        takes_text = str in members or float in members
        if isinstance(value, dict) or (
            isinstance(value, str) and (value in family.kinds() or not takes_text)
        ):
            return _build(value, family.kinds(), path)
        if annotation is family:
            raise SettingError(f"{path} cannot be {value!r:.60}; {suggest('', family.kinds())}")
    if isinstance(value, bool) and bool not in members and annotation is not Any:
        raise SettingError(f"{path} cannot be {str(value).lower()}")
    try:
        return _adapter(annotation).validate_python(value)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Input ")
        raise SettingError(f"{path}: {reason} (got {value!r:.60})") from None


def build_steps(entries: Any, family: type[Component], path: str) -> list[Any]:
    """A list such as `[grey, {resize: [80, 80]}, my_function]`, with its parts built."""
    if not isinstance(entries, list | tuple):
        entries = [] if entries is None else [entries]
    kinds = family.kinds()
    steps = []
    for index, entry in enumerate(entries):
        if isinstance(entry, dict) and len(entry) == 1 and "kind" not in entry:
            ((kind, arguments),) = entry.items()
            if not isinstance(arguments, dict):
                given = arguments if isinstance(arguments, list | tuple) else [arguments]
                names = parameters(kinds[kind]) if kind in kinds else {}
                if kind in kinds and len(given) > len(names):
                    raise SettingError(f"{path}.{kind} takes [{', '.join(names)}], not {given}")
                arguments = dict(zip(names, given, strict=False))
            entry = {"kind": kind, **arguments}
        if isinstance(entry, str | dict):
            entry = _build(entry, kinds, f"{path}[{index}]")
        elif not (callable(entry) or isinstance(entry, family)):
            raise SettingError(f"{path}[{index}]: {entry!r} is not a step; {suggest('', kinds)}")
        steps.append(entry)
    return steps


def describe(value: Any) -> Any:
    """`value` as plain data. What a user wrote is only named, under the key `USER_CODE`."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return (tuple if isinstance(value, tuple) else list)(map(describe, value))
    if isinstance(value, dict) and all(isinstance(key, str | int | float) for key in value):
        return {key: describe(item) for key, item in value.items()}
    if isinstance(value, Component) and _is_ours(type(value)):
        return {"kind": value.kind, **describe(value.settings())}
    return {USER_CODE: getattr(value, "__name__", type(value).__name__)}


def has_user_code(described: Any) -> bool:
    if isinstance(described, dict):
        return USER_CODE in described or any(map(has_user_code, described.values()))
    return isinstance(described, list | tuple) and any(map(has_user_code, described))


def _build(value: str | dict[str, Any], kinds: dict[str, type[Component]], path: str) -> Component:
    settings = {"kind": value} if isinstance(value, str) else dict(value)
    kind = settings.pop("kind", None)
    if not isinstance(kind, str) or kind not in kinds:
        raise SettingError(f"{path}.kind cannot be {kind!r}; {suggest(kind, kinds)}")
    checked = check(kinds[kind], settings, f"{path}.")
    try:
        return kinds[kind](**checked)
    except SettingError as error:
        raise SettingError(f"{path}: {error}") from None


def _members(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        if not isinstance(argument, list):
            yield from _members(argument)


@functools.cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation, config=_PYDANTIC)


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("dqnkit.")
