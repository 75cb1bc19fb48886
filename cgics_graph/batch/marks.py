"""`marks.json`: the references that were marked in the folder or learnt from reviews, and the concepts."""

from pydantic import BaseModel

from cgics_graph.batch.folder import Edit, ResultFolder
from cgics_graph.batch.records import MARKS, LabelledInstance, short_digest
from cgics_graph.io.files import read_model


class Marks(BaseModel):
    """One photo as a reference. Complete marks with no object make it a counter-example."""

    id: str
    name: str
    photo: str
    """Its copy in the folder, so that it stays a reference if the photo is deleted."""
    objects: list[LabelledInstance]
    exclude: list[tuple[float, float, float, float]] = []
    """Boxes around things that are not the target, in pixels."""
    complete: bool = False
    """Whether every object in the photo is marked."""
    learnt: list[str] = []
    """The classes for which `improve` made this reviewed photo a reference. Empty if a person marked it."""

    @property
    def digest(self) -> str:
        return short_digest(self.model_dump(exclude={"id", "name"}))


class Searched(BaseModel):
    references: str
    """A digest of the references that were searched."""
    phrases: list[str]
    degraded: bool = False


class Guidance(BaseModel):
    marks: list[Marks] = []
    concepts: dict[str, list[str]] = {}
    """A person's, by class. They take the place of the search."""
    renamed: dict[str, str] = {}
    """The present names of classes that the job's own references call otherwise."""
    searched: dict[str, Searched] = {}

    @property
    def digest(self) -> str:
        """Of all that changes a prediction."""
        if not (self.marks or self.concepts or self.renamed):
            return ""
        return short_digest([marks.digest for marks in self.marks], sorted(self.concepts.items()), self.renamed)

    def on(self, photo_id: str) -> Marks | None:
        return next((marks for marks in self.marks if marks.id == photo_id), None)

    def replace(self, photo_id: str, new: Marks | None) -> None:
        """Change, add or remove a photo's marks. The others keep their order."""
        by_id = {marks.id: marks for marks in self.marks} | {photo_id: new}
        self.marks = [marks for marks in by_id.values() if marks]


def read_guidance(folder: ResultFolder) -> Guidance:
    with folder.locked():
        path = folder.path / MARKS
        return read_model(path, Guidance) if path.exists() else Guidance()


def save_guidance(edit: Edit, guidance: Guidance) -> None:
    """Predictions made with other guidance are stale from now on."""
    in_use = {marks.photo for marks in guidance.marks}
    for marks in read_guidance(edit.folder).marks:
        if marks.photo not in in_use:
            edit.remove(marks.photo)
    edit.put(MARKS, guidance.model_dump_json(indent=1))
    edit.update_job(guidance=guidance.digest)
