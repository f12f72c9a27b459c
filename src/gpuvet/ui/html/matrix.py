"""Square tables of GPU against GPU: the topology, and heat maps of what was measured."""

from collections.abc import Callable, Sequence

from gpuvet.model.finding import Verdict
from gpuvet.model.pairs import ROUTES, pair_label
from gpuvet.model.result import Measurement, PairResult, Result
from gpuvet.model.text import UNKNOWN
from gpuvet.model.topology import PCIE_PATHS, Topology, nvlink_count
from gpuvet.model.units import format_number
from gpuvet.ui.html.markup import Html, join, tag
from gpuvet.ui.html.parts import card, folded
from gpuvet.ui.html.translation import translate
from gpuvet.ui.terminal.pairs import CAPTION, TITLE, cell_words, footnote, link_views, main_figure
from gpuvet.ui.terminal.topology import meanings

_DIAGONAL = tag("td.self")


def links_view(topology: Topology) -> Html:
    if len(topology.gpus) < 2:
        return Html()
    most = max(nvlink_count(link) for row in topology.links for link in row)

    def cell(row: int, column: int) -> Html:
        link = topology.links[row][column]
        if count := nvlink_count(link):
            return _shaded(link, 0.5 + 0.5 * count / most)
        steps = list(PCIE_PATHS).index(link) if link in PCIE_PATHS else len(PCIE_PATHS)
        return _shaded(link or UNKNOWN, 0.4 - 0.08 * steps)

    labels = [str(gpu.index) for gpu in topology.gpus]
    return _matrix("Links", "", labels, cell, "; ".join(map(": ".join, meanings(topology))))


def pairs_view(result: Result) -> Html:
    """The route that programs take, as in the terminal, and folded, a heat map for each figure."""
    if not result.pairs:
        return Html()
    main = _heat_map(result, TITLE, CAPTION, main_figure, cell_words, footnote(result.pairs))
    units = {each.name: each.unit for pair in result.pairs for each in pair.measurements}
    each = [_figure_map(result, name, unit) for name, unit in units.items()]
    return join(
        tag("div.matrices", main, links_view(result.topology) if result.topology else None),
        card(tag("div.part", translate(view)) for view in link_views(result.pairs)),
        bool(each) and folded("Every figure, pair by pair", tag("div.matrices", each)),
    )


def _figure_map(result: Result, name: str, unit: str) -> Html:
    def figure(pair: PairResult) -> Measurement | None:
        return pair.measurement(name)

    def words(pair: PairResult) -> str:
        return format_number(found.value) if (found := figure(pair)) else UNKNOWN

    route = ROUTES.get(name.removeprefix("p2p.").partition(".")[0], "")
    return _heat_map(result, name, f"{unit} {route}, from row to column", figure, words)


def _heat_map(
    result: Result,
    title: str,
    remark: str,
    figure: Callable[[PairResult], Measurement | None],
    words: Callable[[PairResult], str],
    key: str | None = None,
) -> Html:
    pairs = {(pair.source, pair.target): pair for pair in result.pairs}
    ids = list(dict.fromkeys(end for ends in pairs for end in ends))
    values = {ends: found.value for ends, pair in pairs.items() if (found := figure(pair))}
    most = max(values.values(), default=0) or 1

    def cell(row: int, column: int) -> Html:
        if (pair := pairs.get(ends := (ids[row], ids[column]))) is None:
            return tag("td.quiet", UNKNOWN)
        about = ", ".join(filter(None, [pair_label(*ends), pair.link, pair.verdict]))
        flag = pair.verdict if pair.verdict in (Verdict.WARN, Verdict.FAIL) else ""
        return _shaded(words(pair), values.get(ends, 0) / most, flag, about)

    return _matrix(title, remark, [each.removeprefix("cuda:") for each in ids], cell, key)


def _shaded(text: str | None, depth: float, flag: str = "", title: str | None = None) -> Html:
    shade = f"background-color:rgba(59, 130, 246, {0.04 + 0.5 * max(0, depth):.2f})"
    return tag(f"td.{flag}", text, style=None if flag else shade, title=title)


def _matrix(
    title: str,
    remark: str,
    labels: Sequence[str],
    cell: Callable[[int, int], Html],
    key: str | None,
) -> Html:
    places = range(len(labels))
    head = tag("tr", tag("th", "GPU"), (tag("th", label) for label in labels))
    rows = (
        tag("tr", tag("th", label), (_DIAGONAL if at == row else cell(row, at) for at in places))
        for row, label in enumerate(labels)
    )
    caption = tag("figcaption", tag("strong", title), " ", tag("span.quiet", remark))
    grid = tag("table.matrix", head, rows, style=f"max-width:{70 * (len(labels) + 1)}px")
    return tag("figure.card", caption, tag("div.scrolls", grid), key and tag("div.remark", key))
