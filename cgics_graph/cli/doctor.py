"""`cgics doctor`."""

from typing import Annotated

from typer import Exit, Option

from cgics_graph.cli import options as o


def doctor(
    verify: Annotated[bool, Option("--verify", help="Compare the tuned SAM3 with the stock forward pass.")] = False,
    backend: o.Backend = None,
    base_url: o.BaseUrl = None,
    model: o.Model = None,
    config: o.Config = None,
    set_: o.Set = None,
) -> None:
    """Check the device, the back ends, the weights and the endpoint, and say how to fix each."""
    from cgics_graph.cli.console import say
    from cgics_graph.cli.diagnosis import diagnose

    failed = False
    for check in diagnose(o.settings_from(config, backend, base_url, model, set_), verify):
        say(f"{'ok' if check.ok else 'FAIL' if check.needed else 'note':4}  {check.name}: {check.detail}")
        failed |= check.needed and not check.ok
    raise Exit(int(failed))
