"""The stable-retro side of `RetroEnv`. A process can hold only one of these."""

import difflib
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dqnkit.errors import EnvError, SettingError, require


class Emulator:
    """One game, with its levels and button combinations addressed by index.

    Names are looked up among stable-retro's own and never used as paths, and a ROM must have a
    known hash. Only `integration` brings in a cartridge, state or Lua script from elsewhere.
    """

    def __init__(
        self,
        game: str,
        rom: Path | str | None,
        levels: Sequence[str],
        scenario: str,
        buttons: Sequence[str] | None,
        integration: Path | None,
    ) -> None:
        retro = require("stable_retro", "retro")
        self._data = data = retro.data
        self._search = search = data.Integrations.ALL if integration else data.Integrations.CUSTOM
        if integration is not None:
            data.Integrations.add_custom_path(str(_integration_folder(integration, game)))
        else:
            _choose("game", game, data.list_games(search))
        for level in levels:
            _choose("level", level, data.list_states(game, search))
        _choose("scenario", scenario, data.list_scenarios(game, search))
        self._rom_folder = None if rom is None else self._mount(game, rom)
        try:
            data.get_romfile_path(game, search)
        except FileNotFoundError:
            raise EnvError(
                f"{game} needs your own ROM, which dqnkit cannot ship. "
                "Give its path as rom=PATH, or env.kwargs.rom=PATH on the command line."
            ) from None
        self._env = retro.RetroEnv(
            game,
            levels[0] if levels else retro.State.DEFAULT,
            scenario=scenario,
            use_restricted_actions=retro.Actions.ALL,
            inttype=search,
            render_mode=None,
        )
        # A game with no saved level starts each episode from power-on.
        self._env.initial_state = self._env.initial_state or self._env.em.get_state()
        self._levels = levels
        self._variables = sorted(self._env.data.list_variables())
        self._pad: list[str | None] = self._env.buttons
        self._buttons = list(buttons or self._single_buttons())
        self._masks = [self._mask(combination) for combination in self._buttons]
        self._shape: tuple[int, ...] = self._env.reset()[0].shape

    def describe(self) -> tuple[tuple[int, ...], list[str], float]:
        """The screen's shape, the button combinations, and frames per second."""
        return self._shape, self._buttons, self._env.em.get_screen_rate()

    def reset(self, level: int) -> tuple[np.ndarray, dict[str, Any]]:
        if len(self._levels) > 1:
            self._env.load_state(self._levels[level], self._search)
        self._env.reset()
        return self._observe()

    def play(self, frames: Sequence[int]) -> tuple[np.ndarray, dict[str, Any], float, bool]:
        """Press one combination on each frame. Only the last screen is fetched."""
        core, memory = self._env.em, self._env.data
        reward, done = 0.0, False
        for combination in frames:
            core.set_button_mask(self._masks[combination], 0)
            core.step()
            memory.update_ram()
            reward += memory.current_reward()
            if done := memory.is_done():
                break
        return *self._observe(), reward, done

    def close(self) -> None:
        self._env.close()
        if self._rom_folder is not None:
            self._rom_folder.cleanup()

    def _observe(self) -> tuple[np.ndarray, dict[str, Any]]:
        screen = self._env.get_screen(apply_rotation=True)
        if screen.shape != self._shape:  # consoles switch video modes in mid-game
            rows, columns = (
                np.arange(self._shape[axis]) * screen.shape[axis] // self._shape[axis]
                for axis in (0, 1)
            )
            screen = screen[rows][:, columns]
        return screen, {name: self._env.data[name] for name in self._variables}

    def _single_buttons(self) -> list[str]:
        legal = {bits for group in self._env.button_combos for bits in group}
        return ["NOOP", *(name for i, name in enumerate(self._pad) if name and 1 << i in legal)]

    def _mask(self, combination: str) -> np.ndarray:
        names = combination.split("+")
        for name in names:
            _choose("button", name, ["NOOP", *filter(None, self._pad)])
        return np.array([name in names for name in self._pad], np.uint8)

    def _mount(self, game: str, rom: Path | str) -> tempfile.TemporaryDirectory[str]:
        """Show the ROM to stable-retro as an integration of its own, so nothing is installed."""
        path = Path(rom).expanduser().resolve()
        try:
            with path.open("rb") as file:
                _, digest = self._data.groom_rom(str(path), file)
        except (OSError, ValueError) as error:
            raise EnvError(f"The ROM {path} cannot be read ({error}). Check rom=PATH.") from None
        hashes = self._data.get_file_path(game, "rom.sha", self._search)
        expected = Path(hashes).read_text().split() if hashes else []
        if digest not in expected:
            raise EnvError(
                f"{path} is not the ROM of {game}: its SHA-1 is {digest}, not "
                f"{' or '.join(expected)}. Give that exact release, unzipped. For a cartridge of "
                "your own, use dqnkit.envs.retro:CustomRetroEnv."
            )
        _, extension, _ = self._data.get_known_hashes()[digest]
        folder = tempfile.TemporaryDirectory(prefix="dqnkit-rom-")
        Path(folder.name, game).mkdir()
        Path(folder.name, game, f"rom{extension}").symlink_to(path)
        self._data.Integrations.add_custom_path(folder.name)
        return folder


def _integration_folder(integration: Path, game: str) -> Path:
    folder = integration.expanduser().resolve()
    if not (folder / game).is_dir():
        raise EnvError(f"There is no folder {folder / game}. Put the game's ROM and states in it.")
    return folder


def _choose(kind: str, name: str, names: Sequence[str]) -> None:
    if name not in names:
        near = names if len(names) <= 20 else difflib.get_close_matches(name, names, 5, cutoff=0)
        raise SettingError(f"There is no {kind} {name!r}. Try one of: {', '.join(near)}.")
