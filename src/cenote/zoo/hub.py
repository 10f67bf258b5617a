"""Pretrained weights from Hugging Face."""

import os
import warnings
from pathlib import Path

from cenote.errors import ArgumentError, DownloadError
from cenote.zoo.catalog import find

_FILE = "model.safetensors"


def fetch(repository: str) -> Path:
    """The repository's weights, from Hugging Face's own cache if they are there."""
    return _cached(repository) or _download(repository)


def _cached(repository: str) -> Path | None:
    # The cache's layout is documented, and importing its client would double a short run's time.
    home = os.getenv(
        "HF_HOME", os.path.join(os.getenv("XDG_CACHE_HOME", "~/.cache"), "huggingface")
    )
    cache = os.getenv("HF_HUB_CACHE", os.getenv("HUGGINGFACE_HUB_CACHE", os.path.join(home, "hub")))
    folder = Path(os.path.expandvars(os.path.expanduser(cache)))
    folder /= "--".join(["models", *repository.split("/")])
    try:
        path = folder / "snapshots" / (folder / "refs/main").read_text().strip() / _FILE
        return path if path.is_file() else None
    except (OSError, ValueError):
        return None


def _download(repository: str) -> Path:
    import huggingface_hub as hub

    url = hub.hf_hub_url(repository, _FILE)
    try:
        try:
            hub.get_hf_file_metadata(url, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
        except Exception as error:
            # The client would retry for half a minute, which helps only where a hub can be reached.
            if type(error).__name__ == "ConnectError":
                raise
        with warnings.catch_warnings():
            # Most users of Windows may make no links, and one file takes no more room without.
            warnings.filterwarnings("ignore", ".*cache-system uses symlinks")
            return Path(hub.hf_hub_download(repository, _FILE))
    except Exception as error:  # its own, its HTTP client's and the disk's share no base
        problem = "HF_HUB_OFFLINE is set. Unset it" if hub.constants.HF_HUB_OFFLINE else _why(error)
        raise DownloadError(
            f"cannot download the weights of {repository}: {problem}, or fetch {url} elsewhere "
            "and pass the file as weights= (or --weights)"
        ) from error


def _why(error: BaseException) -> str:
    """What went wrong, and what to do about it."""
    for cause in (error, error.__cause__):
        if status := getattr(getattr(cause, "response", None), "status_code", None):
            if status in (401, 403):
                return f"the hub refused with {status}. Set HF_TOKEN to a token that it accepts"
            busy = status in (408, 429) or status >= 500
            return (
                f"the hub answered {status}. {'Try again later' if busy else 'Check HF_ENDPOINT'}"
            )
    reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    if isinstance(error, OSError) and error.errno:
        return f"{reason}. Set HF_HOME to a writable folder with room"
    return f"{reason}. Try again with a network connection"


def locate(name: str, weights: object) -> str | os.PathLike[str]:
    """The file that `weights` stands for, downloaded if need be."""
    repository = find(name).repository
    if not isinstance(weights, str | os.PathLike):
        raise ArgumentError(
            f"weights is a {type(weights).__name__}; use 'pretrained', a safetensors file or None"
        )
    if weights != "pretrained":
        return weights
    if repository:
        return fetch(repository)
    raise ArgumentError(
        f"{name} has no pretrained weights on Hugging Face. Save torchvision's with\n"
        f"  safetensors.torch.save_file(torchvision.models.{name}(weights='DEFAULT').state_dict(), "
        f"'{name}.safetensors')\nand pass that file as weights= (or --weights)"
    )
