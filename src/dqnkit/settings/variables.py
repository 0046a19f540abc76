"""Values from environment variables, written `${NAME}`. They are saved nowhere."""

import os
import re
from typing import Self

from dqnkit.errors import SettingError

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)\}")  # `$${NAME}` is the text `${NAME}`


class Secret(str):
    """Text that came from variables. Files and messages get its `template` instead."""

    template: str

    @classmethod
    def of(cls, text: str, template: str) -> Self:
        secret = cls(text)
        secret.template = template
        return secret

    def __repr__(self) -> str:
        return repr(self.template)


def names_in(value: object) -> list[str]:
    """The variables that a value names, at any depth."""
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [name for item in items for name in names_in(item)]
    matches = _VARIABLE.findall(value) if isinstance(value, str) else []
    return [name for is_escaped, name in matches if not is_escaped]


def filled(template: str, path: str) -> str:
    """`template` with the values of its variables. Errors name `path`."""

    def value_of(match: re.Match[str]) -> str:
        if match[1]:
            return match[0][1:]
        if not os.environ.get(match[2]):
            raise SettingError(f"{path}: the environment variable {match[2]} is not set")
        return os.environ[match[2]]

    text = _VARIABLE.sub(value_of, template)
    return Secret.of(text, template) if names_in(template) else text


def censored(message: str, names: list[str]) -> str:
    """`message` without the values of these variables."""
    for name in names:
        if value := os.environ.get(name):
            message = message.replace(value, f"${{{name}}}")
    return message
