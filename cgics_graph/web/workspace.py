"""All that one server holds."""

import threading
from collections.abc import Callable
from typing import Annotated

from fastapi import Depends, Request

from cgics_graph.batch.edits import take_in_edits
from cgics_graph.batch.folder import ResultFolder
from cgics_graph.batch.following import follow
from cgics_graph.batch.publishing import publish
from cgics_graph.batch.records import search_trace
from cgics_graph.errors import CgicsError
from cgics_graph.io.files import confined_to
from cgics_graph.web.background import Background, Setup
from cgics_graph.web.downloads import Downloads
from cgics_graph.web.outlining import OutlineModel, Outlining
from cgics_graph.web.pictures import Pictures


class Workspace:
    def __init__(self, setup: Setup, make_outliner: Callable[[], OutlineModel]) -> None:
        self.setup = setup
        self.folder = ResultFolder(setup.out, create=True)
        if setup.settings.photos.bands:
            self.folder.use_bands(setup.settings.photos.bands)
        self.pictures = Pictures(self.folder)
        self.outlining = Outlining(make_outliner)
        self.background = Background(setup)
        self.downloads = Downloads()
        self.notices: list[str] = []
        self.listed = threading.Event()
        self._scanning = threading.Lock()
        self._total = 0

    def scan_in_background(self) -> None:
        threading.Thread(target=self.scan, name="cgics-scan", daemon=True).start()

    def note_total(self, total: int) -> None:
        """A job that sets results aside leaves their photos without a record, and only a scan lists those again."""
        if total < self._total:
            self.scan_in_background()
        self._total = total

    def scan(self) -> None:
        """Catch up with the disk: photos that came, went or moved, and labels that were edited elsewhere."""
        # A photo that may not be served is still there, and must not be taken for a missing one.
        with self._scanning, confined_to(None):
            try:
                self.notices = follow(self.folder, [self.setup.photos])
                self.notices += take_in_edits(self.folder)
            except CgicsError as error:
                self.notices = [str(error)]
            finally:
                self.listed.set()

    def searches(self) -> dict[str, str]:
        """The trace of each class's search for concepts, if it has had one."""
        paths = {label: search_trace(number) for number, label in enumerate(self.folder.labels, 1)}
        return {label: path for label, path in paths.items() if (self.folder.path / path).exists()}

    def close(self) -> None:
        self.background.close()
        publish(self.folder)


async def _workspace(request: Request) -> Workspace:
    return request.app.state.workspace


Here = Annotated[Workspace, Depends(_workspace)]
"""A route's parameter of this type gets the server's workspace."""
