"""Reads run folders, and draws them."""

from typing import Any

from dqnkit.report.charts import charts
from dqnkit.report.groups import group
from dqnkit.report.page import write
from dqnkit.report.records import Metric, Places, Record, read

__all__ = ["Record", "figures", "group", "read", "write"]


def figures(*places: Places, metric: Metric = "final") -> dict[str, Any]:
    """The report's plotly figures by name, for run folders or folders that hold runs."""
    from plotly.graph_objects import Figure

    return {name: Figure(chart) for name, chart in charts(group(read(*places), metric)).items()}
