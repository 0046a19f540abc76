"""Settings: checked against the dataclass that declares their types and defaults."""

import dataclasses
import difflib
import functools
import importlib
import inspect
import operator
import pkgutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import (
    Annotated,
    Any,
    ClassVar,
    Concatenate,
    ParamSpec,
    Self,
    TypeVar,
    cast,
    get_args,
    get_type_hints,
)

import numpy as np
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from dqnkit.errors import SettingError

Count = Annotated[int, Field(ge=1)]
Whole = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Function = Callable[..., Any]
# A component as a config writes it: "adam", or {"kind": "adam", "eps": 1e-5}. Checking builds it.
Written = Annotated[str | dict[str, Any], "written"]

_PYDANTIC = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)
Keywords = ParamSpec("Keywords")
Owner = TypeVar("Owner")
Checked = TypeVar("Checked", bound="Settings")


class UnknownSetting(SettingError, TypeError):
    """A keyword or key that nothing declares."""


@dataclasses.dataclass
class Settings:
    """A dataclass whose values are checked, and converted to their types, when it is made."""

    given = frozenset[str]()  # the keywords that the user passed to `takes`

    def __post_init__(self) -> None:
        vars(self).update(check(type(self), self.settings()))

    def settings(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


@dataclasses.dataclass
class Component(Settings):
    """A setting with settings of its own. In a config: `{kind: linear, start: 1, ...}`."""

    kind: ClassVar[str]
    homes: ClassVar[tuple[str, ...]] = ()  # other modules, or whole packages, with kinds of it

    def __post_init__(self) -> None:
        vars(self).update(check(type(self), self.settings(), f"{type(self).__name__}."))

    @classmethod
    def of(cls, value: Any) -> Self:
        """`value` as a member of this family, whether it is one already or is `Written`."""
        return cast(Self, convert(value, cls, cls.__name__.lower()))

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.startswith("dqnkit.")

    @classmethod
    def kinds(cls) -> dict[str, type["Component"]]:
        """The built-in members of this family, by name."""
        for home in cls.homes:
            _import_all(home)
        found = {cls.kind: cls} if "kind" in vars(cls) and cls.is_built_in() else {}
        for child in cls.__subclasses__():
            found |= child.kinds()
        return cast(dict[str, type[Component]], found)


def takes(
    declared: Callable[Keywords, Checked],
) -> Callable[[Callable[[Owner, Checked], None]], Callable[Concatenate[Owner, Keywords], None]]:
    """Give an `__init__` the fields of a `Settings` class as its keywords, and their docs.

    It then gets them as one checked object. So classes can share settings that are declared once.
    """

    def decorate(initialise: Callable[[Owner, Checked], None]) -> Any:
        def __init__(self: Owner, /, *args: Keywords.args, **kwargs: Keywords.kwargs) -> None:
            reject_unknown(kwargs, parameters(declared), "")
            settings = declared(*args, **kwargs)
            vars(settings)["given"] = frozenset(kwargs)
            initialise(self, settings)

        itself = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
        signature = inspect.Signature([itself, *parameters(declared).values()])
        docs = (inspect.cleandoc(base.__doc__ or "") for base in cast(type, declared).__mro__[::-1])
        summary = "Check the settings, and start.\n\nArgs:"
        __init__.__doc__ = summary + "".join(doc.partition("Args:")[2] for doc in docs)
        vars(__init__).update(__signature__=signature, declared=declared)
        return __init__

    return decorate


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
    """What a class takes, with the types evaluated and the defaults made."""
    return _fields(getattr(owner.__init__, "declared", owner))


@functools.cache
def _fields(owner: Any) -> dict[str, inspect.Parameter]:
    fields = dataclasses.fields(owner) if dataclasses.is_dataclass(owner) else ()
    hints = get_type_hints(owner if fields else owner.__init__, include_extras=True)
    factories = {field.name: field.default_factory for field in fields}
    found = {}
    for name, parameter in inspect.signature(owner).parameters.items():
        annotation, factory = hints[name], factories.get(name, dataclasses.MISSING)
        if Written in (members := get_args(annotation)):
            annotation = functools.reduce(operator.or_, (m for m in members if m != Written))
        default = parameter.default if factory is dataclasses.MISSING else factory()
        found[name] = parameter.replace(annotation=annotation, default=default)
    return found


def reject_unknown(names: Iterable[Any], known: Iterable[str], path: str) -> None:
    for name in names:
        if name not in known:
            raise UnknownSetting(f"{path}{name} is not a setting; {suggest(name, known)}")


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


def _build(value: str | dict[str, Any], kinds: dict[str, type[Component]], path: str) -> Component:
    settings = {"kind": value} if isinstance(value, str) else dict(value)
    kind = settings.pop("kind", next(iter(kinds)) if len(kinds) == 1 else None)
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


@functools.cache
def _import_all(name: str) -> None:
    for child in pkgutil.iter_modules(getattr(importlib.import_module(name), "__path__", [])):
        importlib.import_module(f"{name}.{child.name}")
