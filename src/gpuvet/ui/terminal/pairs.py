"""What was measured between GPUs: each figure's range over each kind of link, and a matrix."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from gpuvet.model.devices import device_label
from gpuvet.model.finding import Verdict
from gpuvet.model.pairs import ENGINE, ROUTES, STAGED, figure_name
from gpuvet.model.result import Measurement, PairResult, Result
from gpuvet.model.text import UNKNOWN, plural, printable
from gpuvet.model.topology import SELF
from gpuvet.model.units import format_number
from gpuvet.ui.terminal.findings import findings_view
from gpuvet.ui.words import expected_range

TITLE, CAPTION = "GPU to GPU", "GB/s written from row to column"
_COLUMNS = {
    "write": "write GB/s",
    "read": "read GB/s",
    "both": "both ways",
    "latency": "write µs",
    "read_latency": "read µs",
    "enqueue": "CPU µs",
}


def pairs_view(result: Result) -> RenderableType:
    parts: list[RenderableType] = [
        Text.assemble((TITLE, "heading"), (f"  {CAPTION}", "quiet")),
        _matrix(result.pairs),
    ]
    if note := footnote(result.pairs):
        parts.append(Text(note, "quiet"))
    parts += [part for view in link_views(result.pairs) for part in ("", view)]
    passed = [x for x in result.findings if x.test == "p2p" and x.verdict is Verdict.PASS]
    return Group(*parts, *["", findings_view(("", each) for each in passed)] * bool(passed))


def footnote(pairs: Sequence[PairResult]) -> str | None:
    is_marked = any(main_figure(pair) and not pair.peer_access for pair in pairs)
    return "* staged: there is no peer access" if is_marked else None


def link_views(pairs: Sequence[PairResult]) -> Iterator[RenderableType]:
    """For each kind of link, what was expected and the range of every figure."""
    by_link = defaultdict(list)
    for pair in pairs:
        by_link[pair.link].append(pair)
    for link, alike in by_link.items():
        if any(pair.measurements for pair in alike):
            yield Group(_link_heading(link, alike), _ranges(alike))


def _table(*headings: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="quiet", padding=(0, 1))
    table.add_column(no_wrap=True)
    for heading in headings:
        table.add_column(Text(heading), justify="right", overflow="fold")
    return table


def _matrix(pairs: Sequence[PairResult]) -> Table:
    cells = {(pair.source, pair.target): _cell(pair) for pair in pairs}
    ids = list(dict.fromkeys(end for ends in cells for end in ends))
    table = _table(*(printable(each.rpartition(":")[2]) for each in ids))
    if len(ids) > 10:
        table.padding = (0, 0, 0, 1)
    for source in ids:
        row = (cells.get((source, target), Text("·", "quiet")) for target in ids)
        table.add_row(printable(device_label(source)), *row)
    return table


def main_figure(pair: PairResult) -> Measurement | None:
    """The figure of the route that programs will take."""
    return pair.measurement(figure_name(ENGINE if pair.peer_access else STAGED, "write"))


def cell_words(pair: PairResult) -> str:
    """The main figure, unless a fault on any route has spoilt it."""
    faults = [incident.kind for incident in pair.incidents if incident.kind != "skipped"]
    figure = main_figure(pair)
    if faults or not figure:
        return faults[0] if faults else UNKNOWN
    return format_number(figure.value) + "*" * (not pair.peer_access)


def _cell(pair: PairResult) -> Text:
    words = cell_words(pair)
    needs_mark = words[0].isdigit() and pair.verdict is not Verdict.PASS  # colour may be off
    return Text("!" * needs_mark + words, pair.verdict.value)


def _link_heading(link: str | None, pairs: Sequence[PairResult]) -> Text:
    name = {None: "Unknown link", SELF: "One GPU, two contexts"}.get(link) or str(link)
    facts = [plural(len(pairs), "pair")]
    ranges = {
        figure.expected for pair in pairs if (figure := main_figure(pair)) and figure.expected
    }
    facts += sorted(
        f"writes expected at {expected_range(each)} from {each.basis}" for each in ranges
    )
    return Text.assemble(
        (printable(name), "heading"), (printable(f"  {', '.join(facts)}"), "quiet")
    )


def _ranges(pairs: Sequence[PairResult]) -> Table:
    values = defaultdict(list)
    for figure in (each for pair in pairs for each in pair.measurements):
        values[figure.name].append(figure.value)

    shown = [each for each in _COLUMNS if any(values[figure_name(x, each)] for x in ROUTES)]
    table = _table(*(_COLUMNS[each] for each in shown))
    for route in ROUTES:
        if any(cells := [_span(values[figure_name(route, each)]) for each in shown]):
            table.add_row(route, *cells)
    return table


def _span(values: Sequence[float]) -> str:
    """`364–394`, or one number if the ends read the same."""
    ends = (format_number(choose(values)) for choose in (min, max) if values)
    return "–".join(dict.fromkeys(ends))
