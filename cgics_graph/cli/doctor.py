"""`cgics doctor`."""

from typing import Annotated

from typer import Exit, Option

from cgics_graph.cli import options as o


@o.grouped
def doctor(
    options: o.SettingsOptions,
    verify: Annotated[bool, Option("--verify", help="Compare the tuned SAM3 with the stock forward pass.")] = False,
) -> None:
    """Check the device, the back ends, the weights and the endpoint, and say how to fix each."""
    from cgics_graph.cli.console import say
    from cgics_graph.cli.diagnosis import diagnose

    failed = False
    for check in diagnose(options.load(), verify):
        say(f"{check.verdict:4}  {check.name}: {check.detail}")
        failed |= check.verdict == "FAIL"
    raise Exit(int(failed))
