"""The few kinds of panel that the dashboards are made of, and the frame around them."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, statetimeline, table, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

DATASOURCE = options.DataSourceRef(type_val="prometheus", uid="${datasource}")
CONSOLE = "http://127.0.0.1:4319"
COLOURS = {
    "nudge": "blue",
    "degrade": "yellow",
    "block": "orange",
    "pause": "purple",
    "stop": "red",
    "enforce": "orange",
    "shadow": "blue",
    "blocked": "purple",
    "stopped": "red",
    "success": "green",
    "failure": "red",
    "ok": "green",
    "failed": "red",
    "refused": "orange",
}

Panel = Any  # the SDK's builders share their methods, but no base class
Queries = Mapping[str, str]  # by legend


def board(uid: str, title: str, purpose: str, rows: Mapping[str, Sequence[Panel]], hours: int) -> dashboard.Dashboard:
    made = (
        dashboard.Dashboard(f"tripcoil / {title}")
        .uid(f"tripcoil-{uid}")
        .description(purpose)
        .tags(["tripcoil"])
        .readonly()
        .annotations([])
        .refresh("30s")
        .time(f"now-{hours}h", "now")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(_variable("job", "tripcoil_info"))
        .with_variable(_variable("instance", 'tripcoil_info{job=~"$job"}'))
        .link(_link("Console", model.DashboardLinkType.LINK).url("${console:raw}").target_blank(True))
        .link(_link("Dashboards", model.DashboardLinkType.DASHBOARDS).tags(["tripcoil"]).include_vars(True))
    )
    if uid != "pipeline":
        made.with_variable(_variable("workflow", 'tripcoil_steps_total{job=~"$job"}'))
    console = dashboard.TextBoxVariable("console").label("Console").default_value(CONSOLE)
    made.with_variable(console.current(model.VariableOption(text=CONSOLE, value=CONSOLE)))
    ids = count(1)
    for heading, panels in rows.items():
        made.with_row(dashboard.Row(heading).id(next(ids)))
        for panel in panels:
            made.with_panel(panel.id(next(ids)))
    return made


def number(
    title: str, meaning: str, query: str, unit: str = "short", *, alarm: float | None = None, empty: str = "0"
) -> Panel:
    """It turns red at `alarm`. `empty` is shown while there is no series."""
    steps = [("text", None)] if alarm is None else [("green", None), ("red", alarm)]
    panel = _framed(stat.Panel(), title, meaning, unit, width=4, height=4).no_value(empty)
    panel.thresholds(_thresholds(steps)).graph_mode(options.BigValueGraphMode.NONE)
    panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    return (panel.decimals(0) if unit == "short" else panel).with_target(_query(query).instant())


def lines(title: str, meaning: str, queries: Queries, unit: str, width: int = 8) -> Panel:
    panel = _framed(timeseries.Panel(), title, meaning, unit, width).min(0).fill_opacity(8).no_value("None")
    panel.legend(common.VizLegendOptions().show_legend(True).placement(options.LegendPlacement.BOTTOM))
    panel.tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI).sort(options.SortOrder.DESCENDING))
    for (legend, query), name in zip(queries.items(), "ABCD", strict=False):
        panel.with_target(_query(query, name).legend_format(legend).range())
    for name, colour in COLOURS.items():
        if any(legend in (name, "{{action}}", "{{mode}}", "{{outcome}}", "{{status}}") for legend in queries):
            panel.override_by_name(name, [model.DynamicConfigValue("color", {"mode": "fixed", "fixedColor": colour})])
    return panel


def bars(title: str, meaning: str, queries: Queries, unit: str = "short", width: int = 8) -> Panel:
    """For queries over BAR: each bar is what happened in its own stretch of time."""
    panel = lines(title, meaning, queries, unit, width).draw_style(options.GraphDrawStyle.BARS).fill_opacity(80)
    panel.stacking(common.StackingConfig().mode(options.StackingMode.NORMAL))
    return panel.interval("1m").max_data_points(90)


def ranking(title: str, meaning: str, columns: Mapping[str, tuple[str, str]], width: int = 12) -> Panel:
    """A table with a row for each set of labels. A column is a query and its unit; the first one sorts."""
    panel = _framed(table.Panel(), title, meaning, "short", width)
    renamed = {}
    for (heading, (query, unit)), name in zip(columns.items(), "ABCDEF", strict=False):
        panel.with_target(_query(query, name).instant().format(PromQueryFormat.TABLE))
        renamed["Value" if len(columns) == 1 else f"Value #{name}"] = heading
        whole = [model.DynamicConfigValue("decimals", 0)] if unit == "short" else []
        panel.override_by_name(heading, [model.DynamicConfigValue("unit", unit), *whole])
    tidy = {"excludeByName": {"Time": True}, "renameByName": renamed}
    panel.with_transformation(model.DataTransformerConfig(id_val="merge", options={}))
    panel.with_transformation(model.DataTransformerConfig(id_val="organize", options=tidy))
    return panel.sort_by([common.TableSortByFieldState().display_name(next(iter(columns))).desc(True)])


def states(title: str, meaning: str, legend: str, query: str, names: Sequence[tuple[str, str]], width: int) -> Panel:
    """`names` gives the text and colour of the values 0, 1 and so on."""
    results = {str(n): model.ValueMappingResult(text=text, color=colour) for n, (text, colour) in enumerate(names)}
    panel = _framed(statetimeline.Panel(), title, meaning, "none", width).mappings([model.ValueMap(options=results)])
    panel.color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED)).merge_values(True)
    panel.legend(common.VizLegendOptions().show_legend(False))
    return panel.with_target(_query(query).legend_format(legend).range())


def _framed(panel: Panel, title: str, meaning: str, unit: str, width: int, height: int = 8) -> Panel:
    return panel.title(title).description(meaning).unit(unit).datasource(DATASOURCE).span(width).height(height)


def _query(expression: str, name: str = "A") -> prometheus.Dataquery:
    return prometheus.Dataquery().expr(expression).ref_id(name).datasource(DATASOURCE)


def _thresholds(steps: Sequence[tuple[str, float | None]]) -> dashboard.ThresholdsConfig:
    made = [model.Threshold(color=colour, value=value) for colour, value in steps]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(made)


def _link(title: str, kind: model.DashboardLinkType) -> dashboard.DashboardLink:
    link = dashboard.DashboardLink(title).type(kind).keep_time(kind is model.DashboardLinkType.DASHBOARDS)
    return link.placement("")  # the SDK's default hides it in a menu


def _variable(label: str, selector: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(DATASOURCE)
        .query(f"label_values({selector}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".+")
        .current(model.VariableOption(text="All", value="$__all"))
    )
