"""Writes a saved policy alone, in the format that the file's suffix names."""

from pathlib import Path

from dqnkit.agents import saving
from dqnkit.errors import SettingError
from dqnkit.experiments.saved import SavedPolicy
from dqnkit.storage import files


def export(saved: SavedPolicy, path: Path) -> None:
    if path.resolve() == saved.file.resolve():
        raise SettingError(f"{path} would be replaced, and is needed: export to another name")
    match path.suffix.lower():
        case ".onnx":
            saving.write_onnx(saved.policy(), path)
        case ".safetensors":
            with files.SavedFile(saved.file) as file:
                tree = {n: file.read(n) for n in file.tree if n not in saving.TRAINING_BRANCHES}
            saving.write_policy(tree, path)
        case _:
            raise SettingError(f"{path} must end in .onnx or .safetensors")
