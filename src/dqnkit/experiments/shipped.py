"""The configs that come with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def shipped_configs() -> dict[str, Path]:
    """By name. A wheel holds them inside the package, and a checkout at its top."""
    folder = _PACKAGE / "configs"
    files = (folder if folder.is_dir() else _PACKAGE.parents[1] / "configs").glob("*.yaml")
    return dict(sorted((file.stem, file) for file in files))
