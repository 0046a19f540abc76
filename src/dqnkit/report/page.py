"""The report: one HTML file that holds all that it needs."""

import html
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from string import Template

import numpy as np

from dqnkit.errors import FileError
from dqnkit.report.charts import SHOWN, charts, colour, info_columns, known_scores
from dqnkit.report.games import KINDS, pairings
from dqnkit.report.groups import Group, as_text, group, mean_last, number
from dqnkit.report.logs import CAVEAT, are_estimated
from dqnkit.report.records import Metric, Places, Record, read
from dqnkit.report.shown import short_names, shown_settings
from dqnkit.report.statistics import interquartile_mean
from dqnkit.storage.atomic import write_text
from dqnkit.storage.tables import INFO

_TEMPLATE = Path(__file__).with_name("page.html")
MAX_INFO_COLUMNS = 4


class _Html(str):
    """Markup. Any other text is escaped on its way into a tag."""


def write(runs: Places, out: str | os.PathLike[str], metric: Metric = "final") -> Path:
    """Write the report of run folders, or of folders that hold runs, to the file `out`."""
    from plotly.offline import get_plotlyjs

    records, out = read(runs), Path(out)
    if out.exists() and not _is_replaceable(out):
        raise FileError(f"{out} exists, and is not a report to replace: choose another name")
    by_env: dict[str, list[Record]] = {}
    for record, shown in zip(records, shown_settings(records), strict=True):
        by_env.setdefault(as_text(shown.get("env.id") or "No env"), []).append(record)
    sections = {env: group(alike, metric) for env, alike in by_env.items()}
    title = records[0].folder.resolve().name if len(records) == 1 else f"{len(records)} runs"
    figures = json.dumps([charts(groups) for groups in sections.values()], separators=(",", ":"))
    page = Template(_TEMPLATE.read_text("utf-8")).substitute(
        title=html.escape(title),
        sections="".join(_section(env, groups, metric) for env, groups in sections.items()),
        figures=figures.replace("<", "\\u003c"),
        plotly=get_plotlyjs(),
    )
    write_text(out.absolute(), page, spare=True)
    return out


def _is_replaceable(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        start = opened.read(4096)
    return not start or b"dqnkit</title>" in start


def _section(env: str, groups: Sequence[Group], metric: Metric) -> str:
    known = [
        _tag(
            "p", _tag("b", title), " · ".join(f"{name}: {number(s)}" for name, s in scores.items())
        )
        for title, scores in zip(("Baselines", "Known scores"), known_scores(groups), strict=True)
        if scores
    ]
    shared = [item for item in groups[0].settings.items() if item[0] not in groups[0].differences]
    return _tag(
        "section",
        _tag("h2", env),
        *[_tag("p", CAVEAT)] * are_estimated(groups),
        _ranking(groups, metric),
        *_results(groups),
        *known,
        _Html('<div class="charts"></div>'),
        _tag("details", _tag("summary", "Every run"), _runs(groups)),
        _tag("details", _tag("summary", "Shared settings"), _table(("setting", "value"), shared)),
    )


def _ranking(groups: Sequence[Group], metric: Metric) -> _Html:
    keys = list(dict.fromkeys(key for each in groups for key in each.differences))
    infos = info_columns(groups, "evaluations")[:MAX_INFO_COLUMNS]
    titles = ["", "config", "seeds", f"{metric} score", "95% interval"]
    titles += [*(f"final {name.removeprefix(INFO)}" for name in infos), "steps", "seconds", *keys]
    rows = [
        (
            _Html(
                f'<label><input type="checkbox" value="{index}" autocomplete="off"'
                f'{" checked" * (index < SHOWN)} style="accent-color:{colour(index)}">'
                f" {index + 1}</label>"
            ),
            each.name,
            str(len(each.runs)),
            _tag("b", number(each.score.middle)),
            f"{number(each.score.low)} to {number(each.score.high)}" if each.runs[1:] else "-",
            *(number(_final(each.runs, name)) for name in infos),
            number(mean_last(each.runs, "step")),
            number(mean_last(each.runs, "seconds")),
            *(each.differences.get(key, "-") for key in keys),
        )
        for index, each in enumerate(groups)
    ]
    return _table(titles, rows)


def _results(groups: Sequence[Group]) -> list[_Html]:
    """In a game, the shares of wins, draws and losses in the last evaluations."""
    rows = [
        (str(index + 1), pairing, *(f"{_final(each.runs, name):.1%}" for name in columns))
        for index, each in enumerate(groups)
        for pairing, columns in pairings([each]).items()
    ]
    return [_table(("config", "final evaluation", *KINDS), rows)] if rows else []


def _final(runs: Sequence[Record], column: str) -> float:
    """Of the runs' last evaluations."""
    lasts = np.concatenate([run.evaluations.get(column, np.zeros(0))[-1:] for run in runs])
    lasts = lasts[np.isfinite(lasts)]
    return float(interquartile_mean(lasts)) if len(lasts) else np.nan


def _runs(groups: Sequence[Group]) -> _Html:
    titles = ("config", "folder", "seed", "final", "best", "average", "steps", "seconds")
    names = iter(short_names([run.folder for each in groups for run in each.runs]))
    rows = [
        (
            str(index + 1),
            next(names),
            as_text(run.settings.get("seed")),
            *map(number, (run.score("final"), run.score("best"), run.score("average"))),
            *map(number, (run.last("step"), run.last("seconds"))),
        )
        for index, each in enumerate(groups)
        for run in each.runs
    ]
    return _table(titles, rows)


def _table(titles: Iterable[str], rows: Iterable[Iterable[str]]) -> _Html:
    head = _tag("tr", *(_tag("th", title) for title in titles))
    body = (_tag("tr", *(_tag("td", cell) for cell in row)) for row in rows)
    return _tag("figure", _tag("table", head, *body))


def _tag(name: str, *children: str) -> _Html:
    inside = "".join(each if isinstance(each, _Html) else html.escape(each) for each in children)
    return _Html(f"<{name}>{inside}</{name}>")
