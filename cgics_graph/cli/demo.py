"""`cgics demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from cgics_graph.cli import options as o

ASTRONAUT_BOX = (20, 15, 365, 512)


def demo(
    out: Annotated[Path, Option(help="Where to save the picture and the trace.")] = Path("cgics-demo"),
    backend: o.Backend = None,
    base_url: o.BaseUrl = None,
    model: o.Model = None,
    config: o.Config = None,
    set_: o.Set = None,
) -> None:
    """Box the person in one photograph, and find the person in another."""
    import numpy as np
    from skimage import data

    from cgics_graph.cli import console
    from cgics_graph.io import drawing
    from cgics_graph.io.files import write
    from cgics_graph.io.images import load_photo
    from cgics_graph.pages.trace import trace_page
    from cgics_graph.topology import build_graph
    from cgics_graph.tracing.terminal import show

    settings = o.settings_from(config, backend, base_url, model, set_).merged({"trace": {"thumbnails": True}})
    reference, query = load_photo(data.astronaut()), load_photo(data.camera())
    with console.progress("Searching (a first run downloads the models)"):
        answer = build_graph(settings).invoke(
            {"references": [{"image": reference, "box": ASTRONAUT_BOX}], "query": query}
        )
    console.out.print(show(answer["trace"]))

    (x0, y0, x1, y1), box = ASTRONAUT_BOX, np.zeros(reference.size_hw, bool)
    box[y0:y1, x0:x1] = True
    left = drawing.overlay(reference.pixels, box, drawing.COLOURS[4], alpha=0.1)
    picture = np.hstack([left, np.full_like(left[:, :12], 255), drawing.overlay(query.pixels, answer["mask"])])
    write(out / "demo.png", drawing.encode(picture, "png"))
    write(out / "demo-trace.html", trace_page(answer["trace"]))
    answer["trace"].save(out / "demo-trace.json")
    console.say(f"Saved {out / 'demo.png'} and {out / 'demo-trace.html'}.")
