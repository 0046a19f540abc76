"""Brings the trees of older files up to the present format.

The numbers and layouts here are those of the formats, and must not follow the rest of the code.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dqnkit.kernels import Array

Tree = dict[str, Any]
Read = Callable[..., Any]  # a node of the file, with its arrays; optionally read into room

_STEPPED, _OVER, _OFF_POLICY = 1, 2 | 4, 64
_ROW_1 = np.dtype(
    [("reward", "f4"), ("action", "i4"), ("age", "i2"), ("events", "u1"), ("span", "u1")]
)
_ROW_2 = np.dtype(
    [
        ("reward", "f4"), ("action", "i4"), ("before", "i4"), ("after", "i4"),
        ("events", "u1"), ("span", "u1"), ("change", "u2"),
    ]
)  # fmt: skip


def from_format_1(tree: Tree) -> Tree:
    """A checkpoint's state is large, so it becomes a function that converts it when it is read."""
    _add_input_limit(tree["weights"])
    if tree["kind"] == "dqn":
        tree["settings"] |= {
            "encoding": "plain", "munchausen": False, "weight_decay": 0.0, "td_lambda": 1.0,
            "random_shift": 0, "budget": None, "memory": None, "sequence_length": 128,
            "late_credit": False, "actors": 0, "ray": None, "actor_cpus": 0.0,
        }  # fmt: skip
        tree["settings"] |= {
            "dataset": None, "conservatism": 4.0, "imitate": False, "held_out": 0.1,
            "demonstrations": None,
            "guidance": {
                "kind": "linear", "start": 1.0, "end": 0.0, "steps": 50_000, "per": "step",
            },
        }  # fmt: skip
    tree["settings"] |= {"start_from": None, "eval_env": None, "break_loops": False}
    tree["settings"] |= {
        "opponents": ["self", "past"], "eval_opponents": ["random"], "past_selves": 10,
        "snapshot_every": 10_000, "random_openings": 0.85,
    }  # fmt: skip
    tree["statistics"] = {}
    if "method" in tree:
        old = {name: tree.pop(name) for name in ("method", "loop", "budget")}
        tree["state"] = functools.partial(_state, old, tree["settings"])
        tree |= {"subclass": None, "task": None}
        tree.get("run", {}).pop("table_sizes", None)  # tables are now cut back by step
    return tree


def _add_input_limit(weights: Tree) -> None:
    if {"rescale.gain", "head.scale"} <= weights.keys():
        weights["rescale.limit"] = np.full(1, np.finfo(np.float32).max)


def _state(old: Tree, settings: Tree, read: Read, into: Tree | None) -> Tree:
    room = (into or {}).get("core", {}).get("replay", {}).get("ring", {})
    core = read(old["method"], {"replay": {"ring": room | {"rows": None}}})
    loop = read(old["loop"])
    board, held = loop["board"], core["explorer"].pop("held")
    heads = np.tile([-1, 0], (len(held), 1))
    core["explorer"] |= {"last": [np.nan, np.nan], "novelty": None}
    core["scoreboard"] = board | {"recent_infos": []}
    stacks = loop["history"] and loop["history"]["stacks"]
    if "replay" in core:
        core["updates"], pending, counted = core.pop("counts")
        core["timetable"] = {"counted": counted, "pending_updates": pending}
        gain, next_check = core.pop("gain"), -(-core["updates"] // 512) * 512
        core["scaler"] = {
            "next_check": next_check, "gradient_gain": gain or 1.0, "largest_reward": np.inf,
            "has_seen_rewards": gain is not None, "first_weights": None, "is_pretrained": False,
        }  # fmt: skip
        _add_input_limit(core["backend"]["target"] or {})
        depth = (
            1 if stacks is None else stacks.shape[1] // core["replay"]["ring"]["frames"].shape[1]
        )
        n_step = 3 if settings["n_step"] == "auto" else settings["n_step"]
        _link_ring(core["replay"], heads, depth, n_step)
    actor = {"stacks": stacks, "actions": held[:, 0], "off_policy": True, "held": held[:, 1]}
    actor |= {"memories": None, "cells": 0}
    episodes = {"actor": actor, "totals": board["open"], "heads": heads}
    manager: Tree = {"fingerprint": None, "assigned": {}, "numbers": None, "statistics": {}}
    for env in loop["envs"] if isinstance(loop["envs"], list) else ():
        env["began_with"] = {}
    return {
        "budget": old["budget"],
        "core": core,
        "loop": {
            "manager": manager,
            "episodes": episodes,
            "batch": loop["tick"],
            "envs": loop["envs"],
        },
        "ask_tell": {"open": [], "spare": []},
    }


def _link_ring(replay: Tree, heads: Array, depth: int, n_step: int) -> None:
    """Format 1 gave each env every n-th row, and a cursor of its own. Now there is one cursor.

    So in a ring that has gone round, each env's rows are turned until their newest ones line up.
    """
    ring, sampler, n_envs = replay["ring"], replay["sampler"], len(heads)
    cursors, old = ring.pop("cursors"), ring["rows"].view(_ROW_1)[:, 0]
    length, newest = len(old) // n_envs, int(cursors[:, 0].max())
    columns = [ring["frames"], ring["masks"], old]
    if "masses" in sampler:
        sampler["masses"] = np.pad(sampler["masses"], (0, len(old) - len(sampler["masses"])))
        columns.append(sampler["masses"])
    rows, changed = np.zeros(len(old), _ROW_2), [np.zeros(0, np.int64)]
    for env, (written, settled, _) in enumerate(cursors.tolist() if length else []):
        turn = newest - written if newest > length else 0
        for column in columns if turn else ():
            column[env::n_envs] = np.roll(column[env::n_envs], turn, axis=0)
        positions = np.arange(max(written - length, 0), written)
        places = (positions + turn) % length * n_envs + env
        own, new = old[places], rows[places]
        spans = _spans(own["events"], n_step)
        heads[env] = (written - 1 + turn) * n_envs + env, (spans[:-1] < 0).sum()
        spans[: depth - 1 if written > length else 0] = 0  # their stacks are not whole
        for name in ("reward", "action", "events"):
            new[name] = own[name]
        new["before"], new["after"] = n_envs * (own["age"] > 0), n_envs * (own["events"] > 0)
        new["span"] = spans.clip(0)
        is_news = (positions >= settled) | (new["span"] != own["span"])  # to the sampler
        new["change"] = is_news * np.where(own["span"], 1, 2)
        rows[places] = new
        changed.append(places[is_news])
    ring["rows"] = rows.view(np.uint8).reshape(len(rows), _ROW_2.itemsize)
    ring |= {"written": newest * n_envs, "changed": np.concatenate(changed)}
    replay["stream"] = 0
    replay["own"] = {"heads": np.tile([-1, 0], (n_envs, 1)), "open": False}


def _spans(events: Array, n_step: int) -> Array:
    """The steps in each of one env's transitions, or −1 where that is not known yet."""
    spans, first = np.full(len(events), n_step), np.arange(len(events))
    for step in reversed(range(n_step)):  # the earliest reason to stop is written last
        event = events[np.minimum(first + step, len(events) - 1)]
        spans[event & _OVER != 0] = step + 1
        spans[(event & _STEPPED == 0) | (event & _OFF_POLICY * (step > 0) != 0)] = step
        spans[first + step == len(events) - 1] = -1
    return spans
