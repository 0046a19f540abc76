"""Writes a saved policy alone, in the format that the file's suffix names."""

from pathlib import Path

from dqnkit.errors import SettingError
from dqnkit.experiments.saved import SavedPolicy
from dqnkit.storage import files
from dqnkit.storage.run_folder import BEST, CHECKPOINT

POLICY_BRANCHES = ("kind", "settings", "spaces", "steps", "weights")


def export(saved: SavedPolicy, path: Path) -> None:
    if path.resolve() == saved.file.resolve() or _is_a_runs(path):
        raise SettingError(f"{path} would be replaced, and is needed: export to another name")
    match path.suffix.lower():
        case ".onnx":
            from dqnkit.export.onnx_file import export_onnx

            export_onnx(saved.policy(), path)
        case ".safetensors":
            with files.SavedFile(saved.file) as file:
                files.write(path, {name: file.read(name) for name in POLICY_BRANCHES})
        case _:
            raise SettingError(f"{path} must end in .onnx or .safetensors")


def _is_a_runs(path: Path) -> bool:
    return path.name in (BEST, CHECKPOINT) and (path.parent / CHECKPOINT).exists()
