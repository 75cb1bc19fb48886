"""Traces in the terminal: one as a tree, two side by side."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text
from rich.tree import Tree

from cgics_graph.method.records import Node, Search
from cgics_graph.tracing import wording
from cgics_graph.tracing.schema import Trace

_STYLES = {"winner": "bold green", "pruned": "dim", "skipped": "dim", "rejected": "red"}
_SCORES_WIDTH = len("RF 0.00  QM 0.00  S 0.00  expanded")
_LONGEST_UNWRAPPED = 30
_INDENT = 4  # of each level of a rich tree


def plain(text: object, style: str = "") -> Text:
    """Text that cannot act as markup or as an escape sequence."""
    return Text("".join(c if c.isprintable() or c == "\n" else "?" for c in str(text)), style)


def table(title: str, headings: Sequence[str], rows: Sequence[Iterable[object]]) -> Group:
    """A titled table whose cells wrap and are never cut."""
    columns = (Column(plain(heading), overflow="fold") for heading in headings)
    grid = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        grid.add_row(*map(plain, row))
    return Group(plain(title, "bold"), grid if rows else plain("none"), "")


def _scores(node: Node) -> str:
    qm, score = ("   -" if value is None else f"{value:.2f}" for value in (node.qm, node.score))
    return f"RF {node.rf:.2f}  QM {qm}  S {score}  {node.fate}"


def search_tree(search: Search, name: str | None = None, trace: Trace | None = None) -> Tree:
    """With its `trace`, a winner is green only if it led to a mask."""
    root = Tree(plain(f"{name or f'reference {search.reference + 1}'}: {wording.stop(search, trace)}"))
    branches: dict[int | None, Tree] = {None: root}
    width = max((len(node.phrase) + _INDENT * node.depth for node in search.nodes), default=0)
    fits = width <= _LONGEST_UNWRAPPED  # then only the reasons wrap
    for node in search.nodes:
        unused = node.fate == "winner" and trace is not None and not wording.led_to_mask(trace, node.phrase)
        style = "bold" if unused else _STYLES.get(node.fate, "")
        line = plain(f"{node.phrase:{width - _INDENT * node.depth}}  {_scores(node):{_SCORES_WIDTH}}", style)
        remarks = filter(None, (wording.reason(search, node, trace), wording.origin(search, node)))
        row = Table.grid(Column(no_wrap=fits, overflow="fold"), Column(overflow="fold"), padding=(0, 2))
        row.add_row(line, plain("; ".join(remarks), "dim"))
        branches[node.id] = branches[node.parent].add(row)
    return root


def show(trace: Trace) -> Group:
    lines: list[RenderableType] = [plain(wording.models(trace), "dim")]
    lines += [search_tree(search, trace.references[search.reference].name, trace) for search in trace.searches]
    if any(search.nodes for search in trace.searches):
        lines.append(plain("RF: a name's fit to the reference. QM: its match in the query. S: their product.", "dim"))
    counts = f"MLLM requests: {len(trace.mllm_requests)}. Exemplars: {len(trace.exemplars)}."
    lines.append(plain(f"{counts} Tiles: {len(trace.tiles)}." if trace.tiles else counts, "dim"))
    lines += [plain(f"Your node {node.function} {wording.place(node)}.", "dim") for node in trace.user_nodes]
    lines.append(plain(wording.headline(trace), "bold"))
    if trace.outcome and not trace.outcome.present:
        lines.append(plain(wording.explanation(trace)))
    if trace.error:
        lines.append(plain(trace.error, "red"))
    return Group(*lines)


def diff(first: Trace, second: Trace) -> Table:
    """Rows that differ are highlighted; settings are listed only where they differ."""
    grid = Table("", "first", "second")
    facts = (_facts(first), _facts(second))
    settings = (wording.flattened(first.settings), wording.flattened(second.settings))
    for sides, always in ((settings, False), (facts, True)):
        for key in sides[0] | sides[1]:
            values = [side.get(key, "-") for side in sides]
            if always or values[0] != values[1]:
                grid.add_row(plain(key), *map(plain, values), style="yellow" if values[0] != values[1] else "")
    return grid


def _facts(trace: Trace) -> dict[str, object]:
    facts: dict[str, object] = {
        "MLLM": wording.model_name(trace.mllm),
        "segmenter": wording.model_name(trace.segmenter),
        "query": trace.query and trace.query.sha256[:12],
        "references": " ".join(f"{r.sha256[:6]}/{r.mask_sha256[:6]}" for r in trace.references),
        "answer": wording.headline(trace),
        "mask": trace.outcome and f"{trace.outcome.area:,} px, {trace.outcome.mask_sha256[:12]}",
        "requests": len(trace.mllm_requests),
        "tokens": trace.mllm_tokens,
        "exemplars": len(trace.exemplars),
        "seconds": f"{trace.seconds:.1f}",
    }
    for search in trace.searches:
        facts[f"search {search.reference + 1}"] = search.stop
        facts |= {f"{search.reference + 1}: {n.phrase}": _scores(n) for n in wording.in_tree_order(search)}
    return facts
