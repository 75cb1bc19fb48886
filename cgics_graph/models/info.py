"""Which models gave an answer."""

from pydantic import BaseModel, Field


class ModelInfo(BaseModel):
    backend: str
    models: dict[str, str | None] = Field(default={}, description="Each model's name, and its revision if known.")
    recipe: int = Field(default=1, description="Rises when a release changes the answers that these models give.")
    device: str | None = None
    dtype: str | None = None
    reason: str | None = Field(default=None, description="Why `auto` chose this back end.")
