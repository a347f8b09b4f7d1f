"""Lays the dashboards out: where each panel goes, where each link leads, and which files each dashboard has."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from fleetgen import names
from fleetgen.dataclass import dataclass
from fleetgen.durations import DAY, HOUR, YEAR, format_duration
from fleetgen.model import Dashboard
from fleetgen.model.dashboards import Panel, Text, Variable
from fleetgen.model.rollups import Tier
from fleetgen.model.storage import Store, stores
from fleetgen.plan.dashboards.model import PlannedDashboard, PlannedPanel
from fleetgen.plan.dashboards.team_links import team_uid
from fleetgen.plan.model import Plan
from fleetgen.promql.text import quote
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.sections.alerts import LINKS

WIDTH = 24
_ONLY_SOURCE = "datasource"


@dataclass(frozen=True)
class Placed:
    """A panel or a row's title, with its position on Grafana's grid."""

    content: PlannedPanel | Text | str  # a string is the title of a row
    x: int
    y: int
    width: int
    height: int
    inside: tuple[Placed, ...] = ()  # the panels of a collapsed row, where they are once it is opened


@dataclass(frozen=True)
class DataSource:
    """A data source variable, and the store that it starts on."""

    variable: str
    title: str
    store: Store


@dataclass(frozen=True)
class Link:
    """A link to a dashboard. Its variables are set from the series that was clicked, or keep their current values."""

    title: str
    uid: str | None  # None: the same file, as on a team's dashboard
    from_labels: Mapping[str, str]  # variable: label
    kept: tuple[str, ...]  # the variables that keep their values
    free_text: bool = False  # a value may hold `&`, `+` or `#`


@dataclass(frozen=True)
class DashboardFile:
    """One file of a dashboard. The teams' dashboard has one for each team, and they differ only in these."""

    path: str
    uid: str
    title: str
    folder: str  # in Grafana
    team_matcher: str = ""  # what stands for `$team`


@dataclass(frozen=True)
class DashboardLayout:
    """A planned dashboard with its panels' positions, its links and its files."""

    fleet: Fleet
    dashboard: PlannedDashboard
    peers: tuple[PlannedDashboard, ...]  # the dashboards that its readers can open, itself among them
    files: tuple[DashboardFile, ...]

    @cached_property
    def sources(self) -> dict[Tier, DataSource]:
        return _sources(self.fleet, self.dashboard)

    @property
    def _heading(self) -> Text:
        """A text panel with the dashboard's question, and how far back its data goes."""
        declared = self.dashboard.declared
        (_, first), *others = ((tier, _in_words(source.store.retention)) for tier, source in self.sources.items())
        text = f"**{declared.question}** These figures reach back {first}"
        text += "".join(f", and those from the {tier} tier {retention}" for tier, retention in others)
        long_term = [peer.declared.title for peer in self.peers if "live" not in peer.tiers]
        if long_term and "live" in self.sources:
            text += f". For earlier times, open {' and '.join(long_term)}"
        return Text("", declared.name, f"{text}. {declared.note}".rstrip(), height=2)

    @property
    def placed(self) -> Iterator[Placed]:
        sections: dict[str, list[PlannedPanel | Text]] = {name: [] for name in ("", *self.dashboard.declared.sections)}
        for content in (self._heading, *self.dashboard.contents):
            sections.setdefault(_declared(content).section, []).append(content)
        y, opened = 0, self.dashboard.declared.open_sections
        for title, panels in sections.items():
            if not panels:
                continue
            placed = tuple(_stacked(panels, y + bool(title)))
            collapsed = bool(title) and opened is not None and title not in opened
            if title:
                yield Placed(title, 0, y, WIDTH, 1, placed if collapsed else ())
            yield from () if collapsed else placed
            y = y + 1 if collapsed else placed[-1].y + placed[-1].height

    @property
    def menu(self) -> list[Link]:
        """A link to each other dashboard, with a title short enough for all to fit one line."""
        peers = sorted(self.peers, key=lambda peer: (peer.declared.audience != "Everyone", _short(peer.declared.title)))
        links = (self._link(peer, peer.declared.variables, ()) for peer in peers if peer is not self.dashboard)
        return [replace(link, title=_short(link.title)) for link in links]

    @property
    def runbooks(self) -> str | None:
        """The URL of the runbooks' folder, if the spec gives one. Grafana does not serve them."""
        url = LINKS.of(self.fleet).runbooks
        return url if "://" in url else None

    def link(self, label: str, labels: Collection[str]) -> Link | None:
        """The link for a click on this label's value, in a series that has `labels`.

        A cluster leads to the whole cluster, whichever node's row it is in, so only the variables up to the label's own
        are set. A card's index leads where its UUID does.
        """
        label = "UUID" if label == "gpu" and "UUID" in labels else label
        for peer in (peer for peer in self.peers if label in peer.declared.explains):
            variables = peer.declared.variables
            last = next(index for index, variable in enumerate(variables) if variable.label == label)
            return self._link(peer, variables[: last + 1], labels)
        return None

    def _link(self, target: PlannedDashboard, wanted: Sequence[Variable], labels: Collection[str]) -> Link:
        single = {variable.name for variable in wanted if not variable.many}  # these cannot take "All"
        here = {v.name for v in self.dashboard.declared.variables if not (v.many and v.name in single)}
        from_labels = {variable.name: variable.label for variable in wanted if variable.label in labels}
        kept = tuple(variable.name for variable in wanted if variable.name in here - from_labels.keys())
        if (store := _only_store(self.sources)) and store == _only_store(_sources(self.fleet, target)):
            kept += (_ONLY_SOURCE,)
        uid = None if target.declared.per_team else names.dashboard_uid(self.fleet.name, target.declared.name)
        free_text = any(variable.free_text and variable.name in (*from_labels, *kept) for variable in wanted)
        return Link(target.declared.title, uid, from_labels, kept, free_text)


def layouts(plan: Plan) -> Iterator[DashboardLayout]:
    """The layout of each dashboard that has a panel."""
    fleet = plan.fleet
    shown = [dashboard for dashboard in plan.dashboards if dashboard.panels]
    common = tuple(dashboard for dashboard in shown if not dashboard.declared.per_team)
    for dashboard in shown:
        declared = dashboard.declared
        if declared.per_team:
            files = (_team_file(fleet, declared, team, folder) for team, folder in _team_folders(fleet).items())
            yield DashboardLayout(fleet, dashboard, (dashboard,), tuple(files))
        else:
            uid, folder = names.dashboard_uid(fleet.name, declared.name), f"GPUs of {fleet.name} - {declared.audience}"
            file = DashboardFile(f"dashboards/{declared.name}.json", uid, declared.title, folder)
            yield DashboardLayout(fleet, dashboard, common, (file,))


def team_path(slug: str) -> str:
    return f"dashboards/teams/{slug}.json"


def _sources(fleet: Fleet, dashboard: PlannedDashboard) -> dict[Tier, DataSource]:
    queried = [store for store in stores(fleet) if store.tier in dashboard.tiers]
    if len({store.uid for store in queried}) == 1:
        return {store.tier: DataSource(_ONLY_SOURCE, "Data source", store) for store in queried}
    return {
        store.tier: DataSource("prometheus_datasource", "Prometheus data source", store)
        if store.tier == "live"
        else DataSource(f"prometheus_{store.tier}_datasource", f"Prometheus {store.tier} data source", store)
        for store in queried
    }


def _only_store(sources: Mapping[Tier, DataSource]) -> str | None:
    return next((source.store.uid for source in sources.values() if source.variable == _ONLY_SOURCE), None)


def _short(title: str) -> str:
    return title.removeprefix("GPU ").capitalize()


def _in_words(duration: int) -> str:
    for word, size in (("year", YEAR), ("day", DAY), ("hour", HOUR)):
        if duration % size == 0:
            return f"{duration // size} {word if duration == size else word + 's'}"
    return format_duration(duration)


def _team_folders(fleet: Fleet) -> dict[str, str]:
    """Each team's name in its folder's: the name itself, or its slug where that would not do.

    Grafana's sidecar makes a directory of the name, and Grafana's database may not tell capitals from small letters.
    """
    alike = Counter(team.name.casefold() for team in fleet.teams)
    return {
        team.name: team.name
        if re.fullmatch(r"\w([\w &+,()-]{0,58}[\w+)])?", team.name) and alike[team.name.casefold()] == 1
        else names.slug(team.name)
        for team in fleet.teams
    }


def _team_file(fleet: Fleet, dashboard: Dashboard, team: str, in_folder: str) -> DashboardFile:
    slug = names.slug(team)
    # Grafana would expand `$name` and `[[name]]` even inside a string, so PromQL's own escapes spell them.
    literal = re.sub(r"[$\[]", lambda match: f"\\x{ord(match[0]):02x}", quote(team))
    title, folder = f"{dashboard.title}: {team}", f"GPUs of {fleet.name} - Team {in_folder}"
    return DashboardFile(team_path(slug), team_uid(fleet, slug), title, folder, f"team={literal}")


def _declared(content: PlannedPanel | Text) -> Panel | Text:
    return content if isinstance(content, Text) else content.declared


def _lines(panels: Iterable[PlannedPanel | Text]) -> list[list[PlannedPanel | Text]]:
    """Breaks a row's panels into lines. The panels of a line have one height, and fit the grid's width."""
    lines: list[list[PlannedPanel | Text]] = []
    for content in panels:
        declared, last = _declared(content), [_declared(other) for other in lines[-1]] if lines else []
        if last and last[0].height == declared.height and sum(other.width for other in last) + declared.width <= WIDTH:
            lines[-1].append(content)
        else:
            lines.append([content])
    return lines


def _stacked(panels: Iterable[PlannedPanel | Text], y: int) -> Iterator[Placed]:
    for line in _lines(panels):
        yield from _spread(line, y)
        y += _declared(line[0]).height


def _spread(line: list[PlannedPanel | Text], y: int) -> Iterator[Placed]:
    """Widens a line's panels to the grid's width, so that a panel that was left out leaves no gap."""
    total, before = sum(_declared(content).width for content in line), 0
    for content in line:
        left, before = before * WIDTH // total, before + _declared(content).width
        yield Placed(content, left, y, before * WIDTH // total - left, _declared(content).height)
