"""Model files from a folder or the Hugging Face hub. What is on disk is used without asking the network."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub.errors import HfHubHTTPError, HFValidationError

from cgics_graph.errors import SetupError

WEIGHTS = "model.safetensors"
_SMALL_FILES = ["*.json", "*.txt", "*.jinja"]
# lite's fitted numbers hold for these very weights, so a later upload must not take their place.
REVISIONS = {
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/sam2.1-hiera-tiny": "de431c4043854a71d8101e17995dfe596bf101a5",
    "google/siglip2-base-patch16-224": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "HuggingFaceTB/SmolVLM-500M-Instruct": "753c1752602b5e739af7a7fa6947a635051897a3",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
}


class HubUnreachableError(SetupError):
    """The hub said neither yes nor no."""


def cached(name: str, file: str = WEIGHTS) -> Path | None:
    """The folder or file on disk that holds `name`, if there is one."""
    if (path := Path(name).expanduser()).exists():
        return path
    try:
        found = hub.try_to_load_from_cache(name, file, revision=REVISIONS.get(name))
    except HFValidationError:
        raise SetupError(f"There are no weights at {name}.") from None
    return Path(found).parent if isinstance(found, str) else None


@contextmanager
def _asking(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's HTTP library, and so its errors, differ between releases
        status = error.response.status_code if isinstance(error, HfHubHTTPError) else None
        if status in (401, 403, 404):
            raise SetupError(
                f"The hub refused {name} (HTTP {status}), and there is no such folder. If the model is gated, "
                f"request access at https://huggingface.co/{name} and then run `hf auth login`."
            ) from error
        raise HubUnreachableError(f"{name} is not on disk, and downloading it failed: {error}") from error


def check_access(name: str, file: str = WEIGHTS) -> None:
    if cached(name, file) is None:
        with _asking(name):
            hub.get_hf_file_metadata(hub.hf_hub_url(name, file, revision=REVISIONS.get(name)), timeout=20)


def fetch(name: str, file: str = WEIGHTS) -> Path:
    if found := cached(name, file):
        return found
    check_access(name, file)
    with _asking(name):
        # The weights come last, so that having them means having everything.
        pinned = REVISIONS.get(name)
        folder = hub.snapshot_download(name, revision=pinned, allow_patterns=_SMALL_FILES, ignore_patterns=["*/*"])
        hub.hf_hub_download(name, file, revision=pinned)
    return Path(folder)


def revision(folder: Path) -> str | None:
    return folder.name if folder.parent.name == "snapshots" else None


def release_file(model: Any) -> Any:
    """Copy the tensors that still lie in the mapped file of weights.

    While one does, the whole file stays in memory, beside the narrower copies that were made of the rest.
    """
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.data = tensor.data.clone()
    return model


def load_model(kind: Any, folder: Path, **options: Any) -> Any:
    """A transformers model. A weight that is missing is an error, never a random value."""
    from transformers.utils import logging

    level = logging.get_verbosity()
    logging.set_verbosity_error()  # its load report lists heads that we do not use
    try:
        model, report = kind.from_pretrained(folder, output_loading_info=True, **options)
    except Exception as error:  # transformers and safetensors share no narrower base
        raise SetupError(f"Cannot load the model in {folder}: {error}") from error
    finally:
        logging.set_verbosity(level)
    if missing := sorted(report["missing_keys"]):
        raise SetupError(f"The weights in {folder} lack {len(missing)} tensors, such as {missing[0]}.")
    return model.eval().requires_grad_(False)
