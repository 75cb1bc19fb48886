"""`cgics demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from cgics_graph.cli import options as o

COIN_BOX = (128, 28, 184, 80)
ENLARGEMENT = 2  # the photograph is small
GUTTER = 12


@o.grouped
def demo(
    options: o.SettingsOptions,
    out: Annotated[Path, Option(help="Where to save the photo, the picture and the trace.")] = Path("cgics-demo"),
) -> None:
    """Box one coin in a photograph, and find and count them all."""
    import numpy as np
    from skimage import data

    from cgics_graph.cli import console
    from cgics_graph.io import drawing
    from cgics_graph.io.files import write
    from cgics_graph.io.images import load_photo
    from cgics_graph.pages.trace import trace_page
    from cgics_graph.topology import build_graph
    from cgics_graph.tracing.terminal import show

    settings = options.load().merged({"trace": {"thumbnails": True}})
    write(out / "coins.png", drawing.encode(data.coins(), "png"))
    photo = load_photo(out / "coins.png")
    with console.progress("Searching (a first run downloads the models)"):
        answer = build_graph(settings).invoke({"references": [{"image": photo, "box": COIN_BOX}], "query": photo})
    console.out.print(show(answer["trace"]))

    height, width = photo.size_hw
    found = drawing.resize(photo.pixels, (height * ENLARGEMENT, width * ENLARGEMENT))
    left, top, right, bottom = COIN_BOX
    box = np.zeros(photo.size_hw, bool)
    box[top:bottom, left:right] = True
    marked = drawing.overlay(found, box, drawing.COLOURS[4], alpha=0.1)
    for number, instance in enumerate(answer["instances"]):
        found = drawing.overlay(found, instance.mask, drawing.COLOURS[number % len(drawing.COLOURS)])
    picture = np.hstack([marked, np.full_like(marked[:, :GUTTER], 255), found])
    write(out / "demo.png", drawing.encode(picture, "png"))
    write(out / "demo-trace.html", trace_page(answer["trace"]))
    answer["trace"].save(out / "demo-trace.json")
    console.say(f"Marked 1 coin, and found {len(answer['instances'])}.")
    console.say(f"Saved {out / 'demo.png'} and {out / 'demo-trace.html'}.")
