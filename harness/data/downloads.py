"""Open datasets, fetched once into the user's cache and checked against their hash."""

import logging
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from harness.config.datasets import DatasetConfig
from harness.support.errors import InputError
from harness.support.progress import say

_TIMEOUT = 60
_CAUSES = {"ChunkedEncodingError": "the transfer was cut short", "ConnectionError": "there is no connection"}


def local_copy(name: str, entry: DatasetConfig) -> DatasetConfig:
    """The entry with a path: the one given, or else that of the download."""
    file = PurePosixPath(urlsplit(entry.url or "").path).name
    if not entry.url or entry.files or (entry.path and not entry.location.is_dir()):
        return entry
    if entry.path:
        return entry.model_copy(update={"path": str(entry.location / file)})
    import pooch

    pooch.get_logger().setLevel(logging.ERROR)
    folder, advice = pooch.os_cache("meme-harness") / str(entry.sha256)[:16], "Try again, or give a copy with --data."
    if not (folder / file).exists():
        say(f"Downloading {entry.url}")
    try:
        path = pooch.retrieve(entry.url, entry.sha256, file, folder, downloader=pooch.HTTPDownloader(timeout=_TIMEOUT))
    except OSError as error:
        cause = _CAUSES.get(type(error).__name__, str(error))
        raise InputError(f"Dataset '{name}' could not be downloaded from {entry.url}: {cause}. {advice}") from None
    except ValueError:
        raise InputError(
            f"What {entry.url} gave does not have the checksum of dataset '{name}', and was not kept. {advice}"
        ) from None
    return entry.model_copy(update={"path": str(Path(path))})
