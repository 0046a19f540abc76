"""Errors that a user can act on. The command line prints them without a traceback."""

import importlib
from types import ModuleType


class DqnkitError(Exception):
    """The base of every error that dqnkit raises on purpose."""


class SettingError(DqnkitError, ValueError):
    """A keyword, config key or argument is wrong."""


class EnvError(DqnkitError, ValueError):
    """An env cannot be made, broke its contract, died or hung."""


class FileError(DqnkitError, ValueError):
    """A saved file or a run folder cannot be used."""


class FileInUse(FileError):
    """Another program has a file open, and Windows will not replace it."""


class DivergenceError(DqnkitError, FloatingPointError):
    """The loss or its gradient stopped being finite."""


class UntrustedCode(DqnkitError):
    """A run's config names code, and the user has not agreed to run it."""


class MissingExtra(DqnkitError, ImportError):
    """An optional dependency is not installed."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtra(  # pip reads the extra from the dqnkit that is installed
            f'{module} cannot be imported ({error}). Run: pip install "dqnkit[{extra}]"'
        ) from error


def opencv() -> ModuleType:
    """Import OpenCV, whose wheel needs system libraries that servers often lack."""
    try:
        return importlib.import_module("cv2")
    except ImportError as error:
        raise MissingExtra(
            f"OpenCV cannot be imported ({error}). "
            "On Debian or Ubuntu, run: apt-get install libgl1 libglib2.0-0"
        ) from error
