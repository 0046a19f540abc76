"""Settings as plain data, for saved files and configs."""

from typing import Any

import numpy as np

from dqnkit.settings.validation import Component
from dqnkit.settings.variables import Secret

USER_CODE = "user_code"  # marks, in saved settings, a value that only its author can supply


def describe(value: Any) -> Any:
    """`value` as plain data. What a user wrote is only named, under the key `USER_CODE`."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Secret):
        return {USER_CODE: value.template}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return (tuple if isinstance(value, tuple) else list)(map(describe, value))
    if isinstance(value, dict) and all(isinstance(key, str | int | float) for key in value):
        return {key: describe(item) for key, item in value.items()}
    if isinstance(value, Component) and value.is_built_in():
        return {"kind": value.kind, **describe(value.settings())}
    return {USER_CODE: getattr(value, "__name__", type(value).__name__)}


def has_user_code(described: Any) -> bool:
    if isinstance(described, dict):
        return USER_CODE in described or any(map(has_user_code, described.values()))
    return isinstance(described, list | tuple) and any(map(has_user_code, described))
