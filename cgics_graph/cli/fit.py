"""`cgics fit`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from cgics_graph.cli import options as o
from cgics_graph.errors import InputError, OutputError


@o.grouped
def fit(
    marks: o.ReferenceOptions,
    out: Annotated[Path, Option(help="The profile to write.")],
    label: o.Labels = None,
    concept: o.Concepts = None,
    counterexample: o.Counter = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a profile that is there.")] = False,
    *,
    options: o.SettingsOptions,
) -> None:
    """Search once and save a profile, so that queries need no MLLM."""
    from cgics_graph.cli.console import complain, progress, say
    from cgics_graph.cli.console import out as console
    from cgics_graph.profiles import fitting
    from cgics_graph.profiles.profile import Profile
    from cgics_graph.tracing.terminal import search_tree

    if not marks.ref:
        raise InputError("Give at least one reference: --ref IMAGE MARKS.")
    if out.exists():
        if not overwrite:
            raise OutputError(f"{out} exists, and may hold corrections. Choose another name, or pass --overwrite.")
        Profile.load(out)  # only a profile is ever replaced
    settings = options.load()
    with progress("Searching"):
        profile = fitting.fit(
            marks.load(), settings, labels=label or (), concepts=concept, counterexamples=counterexample or ()
        )
    profile.save(out)
    for target, trace in zip(profile.targets, profile.traces, strict=True):
        for search in trace.searches:
            console.print(search_tree(search, trace.references[search.reference].name))
        concepts = ", ".join(f"{c.phrase} (RF {c.rf:.2f})" for c in target.concepts)
        say(f"{target.label}: {concepts or 'no concept; exemplars will carry it'}")
    if profile.degraded:
        complain("An MLLM request failed, so the search was cut short.")
    say(f"Saved {out}.")
