"""Reads and writes local Minari datasets. Nothing is downloaded, and no env is made."""

import json
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from dqnkit.errors import FileError, require
from dqnkit.processes.memory import require_room
from dqnkit.spaces.labels import Labels
from dqnkit.spaces.layout import leaves
from dqnkit.spaces.masks import MASK_KEYS
from dqnkit.spaces.saved import space_to_data
from dqnkit.storage.datasets.dataset import Dataset
from dqnkit.storage.datasets.episodes import from_episodes
from dqnkit.storage.datasets.trees import mapped, row_count

LABELS = "dqnkit_labels"  # in the metadata, since Minari has no space for them


def read_minari(source: Any) -> Dataset:
    minari = require("minari", "minari")
    require("h5py", "minari")
    try:
        is_open = isinstance(source, minari.MinariDataset)
        dataset = source if is_open else minari.MinariDataset(_data_folder(source))
        space = dataset.observation_space
        frame = sum(np.empty(leaf.shape or (), leaf.dtype).nbytes for _, leaf in leaves(space))
        # Episodes are held one by one, and then again end to end.
        require_room(2 * dataset.total_steps * (frame + 12), f"the Minari dataset {dataset.id}")
        saved = dataset.storage.metadata.get(LABELS)
        labels = Labels(saved["labels"], saved["numbered"]) if saved else None
        episodes = (_arrays(episode, labels) for episode in dataset.iterate_episodes())
        return from_episodes(episodes, space, labels or dataset.action_space)
    except (OSError, KeyError, AssertionError, json.JSONDecodeError) as error:
        raise FileError(f"{source} is not a whole Minari dataset: {error!r}") from error


def write_minari(data: Dataset, folder: Path) -> None:
    """The folder appears only once it is whole."""
    minari = require("minari", "minari")
    require("h5py", "minari")
    from minari.dataset.minari_storage import MinariStorage

    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise FileError(f"{folder} exists already: save to a new folder")
    name = re.sub(r"[^-\w]", "_", folder.resolve().name)
    metadata = {
        "dataset_id": name if re.search(r".-v\d+$", name) else f"{name}-v0",
        "minari_version": minari.__version__,
    }
    action_space = data.action_space
    if isinstance(action_space, Labels):
        metadata[LABELS] = space_to_data(action_space)
        action_space = spaces.Discrete(data.choices.count)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
            storage = MinariStorage.new(
                Path(scratch, "data"), data.observation_space, action_space, jpeg_encoding=False
            )
            storage.update_metadata(metadata)
            storage.update_episodes(_buffers(data))
            folder.mkdir(exist_ok=True)
            Path(scratch, "data").rename(folder / "data")
    except OSError as error:
        raise FileError(f"{folder} could not be written: {error}") from error


def _data_folder(source: str | os.PathLike[str]) -> Path:
    home = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    given = Path(source).expanduser()
    for folder in (given / "data", given, home / given / "data"):
        if (folder / "metadata.json").is_file():
            metadata = json.loads((folder / "metadata.json").read_bytes())
            if not {"observation_space", "action_space"} <= metadata.keys():
                raise FileError(
                    f"{source} does not hold its spaces, so Minari would run the code of its env. "
                    "If you trust it, open it with Minari, and pass that to Dataset.from_minari"
                )
            return folder.absolute()
    raise FileError(f"{source} is neither a Minari dataset's folder nor the id of one in {home}")


def _arrays(episode: Any, labels: Labels | None) -> dict[str, Any]:
    infos, count = episode.infos or {}, len(episode.rewards) + 1
    masks = [infos[key] for key in MASK_KEYS if len(infos.get(key, ())) == count]
    return {
        "observations": episode.observations,
        "actions": np.array(labels.labels)[episode.actions] if labels else episode.actions,
        "rewards": episode.rewards,
        "terminated": episode.terminations[-1:].any(),
        "masks": masks[0] if masks else None,
    }


def _buffers(data: Dataset) -> Iterator[Any]:
    """Minari has no place for a step whose outcome is unknown, so such a last step is left out."""
    from minari.data_collector import EpisodeBuffer

    for start, episode in zip(data.starts, data, strict=True):
        if not (steps := row_count(episode["observations"]) - 1):
            continue
        is_labelled, is_last = isinstance(data.action_space, Labels), np.arange(steps) == steps - 1
        actions = data.action_indices[start:][:steps].astype(int) if is_labelled else None
        observations = mapped(
            lambda array: array.tolist() if array.dtype.kind == "U" else array,
            episode["observations"],
        )
        arrays: dict[str, Any] = {
            "observations": observations,
            "actions": episode["actions"][:steps] if actions is None else actions,
            "rewards": episode["rewards"][:steps],
            "terminations": is_last & episode["terminated"],
            "truncations": is_last & (not episode["terminated"]),
            "infos": {MASK_KEYS[0]: episode["masks"]} if "masks" in episode else {},
        }
        yield EpisodeBuffer(**arrays)
