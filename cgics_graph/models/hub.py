"""Model files from a folder or the Hugging Face hub. What is on disk is used without asking the network."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx2
import huggingface_hub as hub
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, OfflineModeIsEnabled

from cgics_graph.errors import SetupError

WEIGHTS = "model.safetensors"
_SMALL_FILES = ["*.json", "*.txt", "*.jinja"]


class HubUnreachableError(SetupError):
    """The hub said neither yes nor no."""


def cached(name: str, file: str = WEIGHTS) -> Path | None:
    """The folder or file on disk that holds `name`, if there is one."""
    if (path := Path(name).expanduser()).exists():
        return path
    try:
        found = hub.try_to_load_from_cache(name, file)
    except HFValidationError:
        raise SetupError(f"There are no weights at {name}.") from None
    return Path(found).parent if isinstance(found, str) else None


@contextmanager
def _asking(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, httpx2.HTTPError, OfflineModeIsEnabled) as error:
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
            hub.get_hf_file_metadata(hub.hf_hub_url(name, file), timeout=20)


def fetch(name: str, file: str = WEIGHTS) -> Path:
    if found := cached(name, file):
        return found
    check_access(name, file)
    with _asking(name):
        # The weights come last, so that having them means having everything.
        folder = Path(hub.snapshot_download(name, allow_patterns=_SMALL_FILES, ignore_patterns=["*/*"]))
        hub.hf_hub_download(name, file)
    return folder


def revision(folder: Path) -> str | None:
    return folder.name if folder.parent.name == "snapshots" else None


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
