"""The charts, as plotly's plain data. Building its objects would take longer than a short run."""

import html
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from dqnkit.kernels import Array
from dqnkit.report.games import KINDS, is_result, pairings
from dqnkit.report.groups import Group
from dqnkit.report.logs import LOG_VALUE, PLAY_CHARTS, are_estimated, have_datasets
from dqnkit.report.statistics import curve
from dqnkit.storage.tables import INFO

Trace: TypeAlias = dict[str, Any]
Chart: TypeAlias = dict[str, Any]

COLOURS = (
    "#2563eb", "#ea580c", "#16a34a", "#9333ea", "#dc2626",
    "#0891b2", "#ca8a04", "#db2777", "#65a30d", "#78350f",
)  # fmt: skip
_ACTIONS = (
    "#94b8d6", "#f2c48d", "#9ccfae", "#d9a3b8", "#b9aedb",
    "#e6dc96", "#8fd0d0", "#d4ab8f", "#c3d99a", "#c5cbd3",
)  # fmt: skip
SHOWN = len(COLOURS)  # groups; the rest wait for a click
MAX_DOTS = 2000
MAX_INFO_CHARTS = 8
_CONSTANT = re.compile("always .*|.* if allowed", re.DOTALL)  # the names of constant baselines
_GREY, _GRID = "#64748b", "#e8ecf1"
_DASHES = ("dash", "dot", "dashdot", "longdash", "longdashdot")


def charts(groups: Sequence[Group]) -> dict[str, Chart]:
    def lines(table: str, y: str, x: str = "step", **style: Any) -> list[Trace]:
        return list(_lines(groups, table, x, y, **style))

    def returns(x: str) -> list[Trace]:
        return _dots(groups, x) + lines("episodes", "return", x)

    evaluations = lines("evaluations", "mean")
    q = lines("evaluations", "predicted_q", note="predicted")
    q += lines("evaluations", "obtained_q", note="obtained", dash="dot")
    names = info_columns(groups, "evaluations", "episodes")
    infos = {
        name: _chart(
            f"{_plain(name.removeprefix(INFO))}: evaluation (solid) and training (dotted)",
            lines("episodes", name, note="training", dash="dot") + lines("evaluations", name),
        )
        for name in [name for name in names if _is_telling(groups, name)][:MAX_INFO_CHARTS]
    }
    results = {
        pairing: _chart(
            f"{_plain(pairing)}: wins (solid), draws (dashed), losses (dotted)",
            [
                trace
                for kind, column, dash in zip(KINDS, columns, ("solid", "dash", "dot"), strict=True)
                for trace in lines("evaluations", column, note=kind, dash=dash)
            ],
            tickformat=".0%",
        )
        for pairing, columns in pairings(groups).items()
    }
    found = {
        "returns": _chart("Training return", returns("step")),
        "evaluations": _chart("Evaluation score", evaluations + _known_scores(groups)),
        **infos,
        **results,
        "returns_by_time": _chart("Training return against time", returns("seconds"), "seconds"),
        "q": _chart("First Q-value: predicted (solid) and obtained (dotted)", q),
        "loss": _chart("Loss", lines("metrics", "loss"), type="log", minorloglabels="complete"),
        "epsilon": _chart("Epsilon", lines("metrics", "epsilon"), rangemode="tozero"),
        "actions": _actions(groups),
        "speed": _chart("Steps a second", lines("metrics", "steps_per_second"), rangemode="tozero"),
    }
    if results:  # a return in self-play says nothing
        del found["returns"], found["returns_by_time"]
    if are_estimated(groups):
        own = lines("evaluations", INFO + LOG_VALUE, note="log", dash="dot")
        title = "Estimated value (solid), and the log's own (dotted)"
        found["evaluations"] = _chart(title, evaluations + own + _known_scores(groups))
        del found["q"]
    is_played = not have_datasets(groups)
    return {name: chart for name, chart in found.items() if is_played or name not in PLAY_CHARTS}


def info_columns(groups: Sequence[Group], *tables: str) -> list[str]:
    """The columns that come from episodes' last `info`. Those about success are first."""
    runs = [run for group in groups for run in group.runs]
    names = dict.fromkeys(name for table in tables for run in runs for name in getattr(run, table))
    infos = (name for name in names if name.startswith(INFO) and not is_result(name))
    return sorted(infos, key=lambda n: "success" not in n)


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def _is_telling(groups: Sequence[Group], column: str) -> bool:
    """A number that never changes needs no chart, unless it is about success."""
    tables = [t for group in groups for run in group.runs for t in (run.episodes, run.evaluations)]
    values = np.concatenate([table[column] for table in tables if column in table])
    values = values[np.isfinite(values)]
    return "success" in column or not np.allclose(values, values[:1], atol=0)


def _chart(title: str, traces: list[Trace], x: str = "steps", **y_axis: Any) -> Chart:
    axis = {"gridcolor": _GRID, "zerolinecolor": _GRID, "automargin": True}
    layout = {
        "title": {"text": title, "x": 0.02, "font": {"size": 15}},
        "xaxis": axis | {"title": {"text": x, "standoff": 6}, "rangemode": "tozero"},
        "yaxis": axis | y_axis,
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#1e293b"},
        "margin": {"l": 56, "r": 16, "t": 44, "b": 44},
        "hoverlabel": {"namelength": -1},
        "plot_bgcolor": "white",
    }
    return {"data": traces, "layout": layout}


def _lines(
    groups: Sequence[Group], table: str, x: str, y: str, note: str = "", dash: str = "solid"
) -> Iterator[Trace]:
    for index, group in reversed(list(enumerate(groups))):  # the best is drawn on top
        tables = [getattr(run, table) for run in group.runs]
        if not (found := curve([(each[x], each[y]) for each in tables if y in each])):
            continue
        grid, (middle, low, high) = found
        common = {
            "type": "scatter",
            "legendgroup": str(index),
            "legendrank": index,
            "visible": index < SHOWN or "legendonly",
        }
        if len(tables) > 1:
            red, green, blue = bytes.fromhex(colour(index)[1:])
            yield common | {
                "x": _numbers(np.r_[grid, grid[::-1]]),
                "y": _numbers(np.r_[low, high[::-1]]),
                "mode": "none",
                "fill": "toself",
                "fillcolor": f"rgba({red},{green},{blue},0.14)",
                "hoverinfo": "skip",
                "showlegend": False,
            }
        yield common | {
            "x": _numbers(grid),
            "y": _numbers(middle),
            "name": _plain(f"{group.label} {note}".rstrip()),
            "mode": "lines+markers" if len(grid) <= 12 else "lines",
            "line": {"color": colour(index), "width": 2, "dash": dash},
            "marker": {"symbol": "circle" if dash == "solid" else "circle-open"},
        }


def _dots(groups: Sequence[Group], x: str) -> list[Trace]:
    """A lone run's episodes themselves, or an even sample of them."""
    if len(groups) > 1 or len(groups[0].runs) > 1:
        return []
    episodes = groups[0].runs[0].episodes
    some = slice(None, None, len(episodes[x]) // MAX_DOTS + 1)
    dots = {"x": _numbers(episodes[x][some]), "y": _numbers(episodes["return"][some])}
    marker = {"color": colour(0), "size": 4, "opacity": 0.2}
    style = {"type": "scatter", "mode": "markers", "marker": marker}
    return [dots | style | {"name": "episodes", "legendgroup": "0"}]


def known_scores(groups: Sequence[Group]) -> tuple[dict[str, float], dict[str, float]]:
    """The baselines, averaged over runs, and the other quoted scores; for the best group's game."""
    runs = [run for group in groups if group.game == groups[0].game for run in group.runs]
    names = dict.fromkeys(name for run in runs for name in run.baselines)
    baselines = {
        name: float(np.mean([run.baselines[name] for run in runs if name in run.baselines]))
        for name in names
    }
    quoted = {name: score for run in runs for name, score in run.reference.items()}
    return baselines, {name: score for name, score in quoted.items() if name not in baselines}


def _known_scores(groups: Sequence[Group]) -> list[Trace]:
    """Level lines. Of the constant actions, only the best gets one."""
    baselines, quoted = known_scores(groups)
    constants = sorted(filter(_CONSTANT.fullmatch, baselines), key=lambda n: (baselines[n], n))
    levels = {name: score for name, score in baselines.items() if name not in constants[:-1]}
    end = max(run.last("step") for group in groups for run in group.runs)
    return [
        {
            "type": "scatter",
            "x": [0, end],
            "y": _numbers(np.array([score, score])),
            "name": _plain(name),
            "mode": "lines",
            "line": {"color": _GREY, "width": 1.2, "dash": _DASHES[index % len(_DASHES)]},
        }
        for index, (name, score) in enumerate(
            sorted((levels | quoted).items(), key=lambda item: -item[1])
        )
    ]


def _actions(groups: Sequence[Group]) -> Chart:
    """Through training for a lone run; otherwise each group's, as training ended."""
    logs = {
        f"{index + 1}. {_plain(group.label)}": found
        for index, group in enumerate(groups[:SHOWN])
        if (found := [run.metrics for run in group.runs if run.metrics["action_shares"].ndim == 2])
    }
    if not logs:
        return _chart("Action shares in training", [])
    first, *others = (log for found in logs.values() for log in found)
    if not others:
        style = {
            "type": "scatter",
            "stackgroup": "all",
            "mode": "none",
            "x": _numbers(first["step"]),
        }
        traces: list[Trace] = [
            style | {"y": shares, "name": name, "fillcolor": _ACTIONS[index]}
            for index, (name, shares) in enumerate(_by_action(first["action_shares"]))
        ]
        return _chart("Action shares in training", traces, tickformat=".0%", range=[0, 1])

    width = max(log["action_shares"].shape[1] for log in (first, *others))
    rows = np.zeros((len(logs), width))
    for row, found in zip(rows, logs.values(), strict=True):
        for shares in (log["action_shares"] for log in found):
            last_tenth = shares[-math.ceil(len(shares) / 10) :]
            row[: shares.shape[1]] += last_tenth.mean(axis=0) / len(found)
    style = {"type": "bar", "orientation": "h", "y": list(logs)}
    traces = [
        style | {"x": shares, "name": name, "marker": {"color": _ACTIONS[index]}}
        for index, (name, shares) in enumerate(_by_action(rows))
    ]
    title = "Action shares in the last tenth of training"
    chart = _chart(title, traces, "share", type="category", autorange="reversed")
    chart["layout"]["barmode"] = "stack"
    return chart


def _by_action(shares: Array) -> Iterator[tuple[str, list[float | None]]]:
    """Each action's column. Where there are too many, the rarest are added up."""
    by_use = np.argsort(-shares.sum(axis=0), kind="stable")
    named = len(by_use) if len(by_use) <= len(_ACTIONS) else len(_ACTIONS) - 1
    for action in np.sort(by_use[:named]):
        yield f"action {action}", _numbers(shares[:, action])
    if named < len(by_use):
        yield "others", _numbers(shares[:, by_use[named:]].sum(axis=1))


def _numbers(values: Array) -> list[float | None]:
    return [float(f"{value:.6g}") if math.isfinite(value) else None for value in values.tolist()]


def _plain(text: str) -> str:
    """Plotly reads tags and entities in every text that it shows."""
    return html.escape(text, quote=False)
