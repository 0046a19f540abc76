"""Writes a policy as ONNX: raw observations in, Q-values and actions out."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dqnkit.agents.policy import Policy
from dqnkit.envs.lifecycle.attributes import FIELDS
from dqnkit.errors import SettingError, require
from dqnkit.export.onnx_graph import PolicyGraph
from dqnkit.export.onnx_masks import MASK, make_optional
from dqnkit.settings.describe import describe
from dqnkit.settings.sharing import shareable
from dqnkit.storage.atomic import replacing

OPSET = 18
SETTINGS = ("env", "env_kwargs", "wrappers", "preprocess")  # that the metadata holds
OUTPUTS = ("q_values", "action", "next_state")


def export_onnx(policy: Policy, path: Path) -> None:
    """The batch size is free. The metadata says what the caller must still do."""
    onnx, _ = require("onnx", "onnx"), require("onnxscript", "onnx")
    graph = PolicyGraph(policy).eval()
    batch = torch.export.Dim("batch")
    try:
        with _quietly():
            program: Any = torch.onnx.export(
                graph,
                (list(graph.examples.values()), torch.ones(1, policy.actions.count).bool()),
                input_names=[*graph.examples, MASK],
                output_names=OUTPUTS[: 2 + graph.has_memory],
                dynamic_shapes=([{0: batch}] * len(graph.examples), None),
                opset_version=OPSET,
                custom_translation_table={torch.ops.aten.squeeze.dim: _squeeze},
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise SettingError(f"torch cannot turn this network into ONNX: {cause}") from error
    model = program.model_proto
    make_optional(onnx, model, policy.actions.count)
    if not all(each.type.tensor_type.shape.dim[0].dim_param for each in model.graph.input):
        raise SettingError("this network's forward takes one batch size only: let it take any")
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this machine
    settings = shareable({name: describe(policy.settings[name]) for name in SETTINGS})
    facts = {name: settings[name] for name in SETTINGS} | {
        "before": graph.before,
        "statistics": _as_json(policy.statistics),
        "frames": policy.encoder.depth,
        "actions": graph.choices.tolist(),
    }
    onnx.helper.set_model_props(model, {key: json.dumps(fact) for key, fact in facts.items()})
    with replacing(path) as partial:
        partial.write_bytes(model.SerializeToString())


def is_exported_policy(path: Path) -> bool:
    """Whether `export_onnx` wrote this file."""
    onnx, protobuf = require("onnx", "onnx"), require("google.protobuf.message", "onnx")
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except (OSError, protobuf.DecodeError):
        return False
    return {*SETTINGS, "before", "frames"} <= {entry.key for entry in model.metadata_props}


def _as_json(node: Any) -> Any:
    """Wrappers' statistics, in which an object is the dict of its fields."""
    if isinstance(node, dict):
        return {str(key): _as_json(item) for key, item in node.get(FIELDS, node).items()}
    if isinstance(node, list | tuple):
        return [_as_json(item) for item in node]
    return node.tolist() if isinstance(node, np.ndarray | np.generic) else node


def _squeeze(tensor: Any, dim: int) -> Any:
    """Torch leaves a longer axis alone, but its own translation does not, and fails to load."""
    op = require("onnxscript", "onnx").opset18

    return op.Squeeze(tensor, [dim]) if tensor.shape[dim] == 1 else op.Identity(tensor)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns about its own insides."""
    log = logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        log.setLevel(level)
