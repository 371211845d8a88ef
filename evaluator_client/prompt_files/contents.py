"""A file's bytes, unpacked within a bound on their size and decoded to text."""

import contextlib
import gzip
import io
import zlib

import chardet

from evaluator_client.prompt_files.records import unix_lines
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.limits import MIB

UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# What editors and spreadsheets still save. Each rarer encoding is one more wrong guess to make.
LEGACY = (
    *(f"cp{page}" for page in (874, 932, 949, *range(1250, 1259))),
    *("iso8859-1", "iso8859-2", "gb18030", "big5", "euc-jp"),
)

# Below this, no language fits the bytes, as when UTF-8 is damaged.
_LEAST_CONFIDENCE = 0.02

GZIP_START = b"\x1f\x8b"
LARGEST = 512 * MIB


def check_size(size: int, file: str) -> None:
    if size > LARGEST:
        raise BadInput(
            "file_too_large",
            f"{file} holds more than {LARGEST // MIB} MiB once it is unpacked",
            "Remove the columns that are not needed, or split it into a folder of files.",
        )


def gunzip(data: bytes, file: str) -> bytes:
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as stream:
            # Measured first, so that a file that is too large is never held.
            size = 0
            while piece := stream.read(MIB):
                check_size(size := size + len(piece), file)
            stream.seek(0)
            return stream.read()
    except (OSError, EOFError, zlib.error):
        raise BadInput(
            "bad_gzip", f"{file} is damaged or cut short", "Download or compress it again."
        ) from None


def legacy_encoding(name: str) -> str:
    """Validates the setting `encoding`."""
    if name:
        chardet.detect(b"", include_encodings=[*UNICODE, name])  # raises for an unknown name
    return name


def decode(data: bytes, file: str) -> str:
    return decode_as(data, file)[0]


def decode_as(data: bytes, file: str, legacy: str = "") -> tuple[str, str]:
    """The text and its encoding, which is Unicode or else `legacy`, if that is given."""
    found = chardet.detect(
        data,
        max_bytes=len(data) + 1,
        include_encodings=(*UNICODE, *([legacy] if legacy else LEGACY)),
        no_match_encoding=None,
        prefer_superset=False,
        compat_names=False,
    )
    if (encoding := found["encoding"]) and (legacy or found["confidence"] >= _LEAST_CONFIDENCE):
        with contextlib.suppress(UnicodeDecodeError):
            return unix_lines(data.decode(encoding)), encoding
    raise BadInput(
        "unknown_encoding",
        f"{file} is damaged, or is not text in an encoding that can be recognised",
        "Save it as UTF-8 (in Excel, 'CSV UTF-8'), or as an .xlsx workbook.",
    )
