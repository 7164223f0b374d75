"""Files in S3, or in a store that speaks its protocol: an object, a folder or a pattern."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import cache, partial
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, TypeVar

from purerec.data.io.files import File, ScratchFolder, disk_file, refuse_table_formats, visible_files
from purerec.data.io.urls import without_secrets
from purerec.runtime.errors import InputError

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import S3Store

SCHEMES = ("s3", "s3a")
_SET_KEYS = (
    "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and AWS_REGION or AWS_ENDPOINT_URL. For a profile or a role, "
    '`eval "$(aws configure export-credentials --format env)"` sets the keys. For a public bucket, set '
    "AWS_SKIP_SIGNATURE=true."
)
_WILDCARDS = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]", "[!": "[^", "[": "[", "]": "]", "-": "-"}

_Answer = TypeVar("_Answer")


class _Missing(InputError):
    pass


def s3_files(place: str, is_part: bool) -> list[File]:
    """`place` is the URL after "s3://". A file is fetched when it is first opened."""
    name = without_secrets(f"s3://{place}")
    bucket, _, key = place.partition("/")
    if not re.fullmatch(r"[\w.-]+", bucket):
        raise InputError(f"An S3 URL is s3://bucket/path, with no keys in it. {_SET_KEYS}")
    store, scratch, path = _store(bucket, name), ScratchFolder(), PurePosixPath(key)

    def file(key: PurePosixPath, about: "ObjectMeta", number: int) -> File:
        name = f"s3://{bucket}/{key}"
        fetch = partial(_answer, name, partial(_download, store, str(key), scratch, number))
        return disk_file(name, cache(fetch), about["size"], about["last_modified"].timestamp())

    if path.parts and not key.endswith("/"):
        with suppress(_Missing):
            about = _answer(name, lambda: store.head(str(path)))
            if is_part:
                refuse_table_formats(_markers_above(store, path, name), name)
            return [replace(file(path, about, 0), folders=path.parts[:-1] if is_part else ())]
    root = PurePosixPath(*takewhile(lambda part: not re.search(r"[*?\[]", part), path.parts))
    objects = _answer(name, partial(_list, store, root))
    pattern = re.sub(r"\*\*/?|\[!|.", lambda sign: _WILDCARDS.get(sign[0], re.escape(sign[0])), str(path))
    matches = [key.relative_to(root) for key in objects if root == path or re.fullmatch(f"{pattern}(/.*)?", str(key))]
    if not matches:
        raise InputError(f"{name}: there is no such file. Check the path.")
    above = {folder for match in matches for folder in (root / match).parents}
    refuse_table_formats((key for key in objects if key.parent.parent in above), name)
    refuse_table_formats(_markers_above(store, root, name), name)
    return [
        replace(file(root / match, objects[root / match], number), folders=match.parts[:-1], named=False)
        for number, match in enumerate(visible_files(matches, name))
    ]


def _store(bucket: str, name: str) -> "S3Store":
    """With the environment's keys alone. Left to itself, the client would spend minutes asking the network for some."""
    from obstore.store import S3Store

    keys = {key: os.environ.get(f"AWS_{key.upper()}") for key in ("access_key_id", "secret_access_key")}
    if not all(keys.values()) and os.environ.get("AWS_SKIP_SIGNATURE", "").lower() != "true":
        raise InputError(f"{name} cannot be read without credentials. {_SET_KEYS}")
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or ""
    return _answer(
        name,
        lambda: S3Store(
            bucket,
            config={"endpoint": endpoint} if endpoint else {},
            client_options={"allow_http": endpoint.startswith("http://"), "timeout": "1h", "read_timeout": "30s"},
            retry_config={"max_retries": 3, "retry_timeout": timedelta(hours=1)},
        ),
    )


def _list(store: "S3Store", folder: PurePosixPath) -> dict[PurePosixPath, "ObjectMeta"]:
    """The objects below a folder. Empty ones, which some programs write for folders, are left out."""
    objects = (entry for page in store.list("/".join(folder.parts), chunk_size=1000) for entry in page)
    return {PurePosixPath(entry["path"]): entry for entry in objects if entry["size"]}


def _markers_above(store: "S3Store", path: PurePosixPath, name: str) -> Iterator[PurePosixPath]:
    for folder in path.parents:
        for marker in ("_delta_log", "metadata", ".hoodie"):
            with suppress(InputError):  # The keys may open nothing but the path itself.
                yield from _answer(name, partial(_list, store, folder / marker))


def _download(store: "S3Store", key: str, scratch: ScratchFolder, number: int) -> Path:
    path = scratch.path / str(number)
    with path.open("wb") as file:
        file.writelines(store.get(key))
    return path


def _answer(name: str, ask: Callable[[], _Answer]) -> _Answer:
    """S3's refusals quote the key's id and the session's token, so only their code is passed on."""
    from obstore.exceptions import BaseError

    try:
        return ask()
    except FileNotFoundError:
        refusal: InputError = _Missing(f"{name}: there is no such file. Check the path.")
    except (BaseError, ValueError) as error:
        code = re.search(r"<Code>(\w+)</Code>", str(error)) or re.search(r"status code: (\d+[\w ]*)", str(error))
        reason = f"S3 answers {code[1]}" if code else "the connection failed"
        refusal = InputError(f"{name} cannot be read: {reason}. Check the keys, AWS_REGION and AWS_ENDPOINT_URL.")
    raise refusal
