"""The text of a sequence or structure file."""

import gzip
import zlib
from pathlib import Path

from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.files.existing import require_file

GZIP_MAGIC = b"\x1f\x8b"


def read_text(file: Path, most_megabytes: int) -> str:
    """Unpacked if gzipped, without a BOM, and with every line ending in `\\n`."""
    require_file(file)
    limit = most_megabytes * 10**6
    try:
        with file.open("rb") as opened:
            packed = opened.peek().startswith(GZIP_MAGIC)
            content = (gzip.GzipFile(fileobj=opened) if packed else opened).read(limit + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise AssemblyError(f"{file} is a damaged gzip file ({error}). Fetch it again.") from None
    except OSError as error:
        raise AssemblyError(f"{file} cannot be read: {error.strerror}.") from None
    if len(content) > limit:
        raise AssemblyError(f"{file} holds over {most_megabytes} MB. Save only the chain you need.")
    if b"\0" in content:
        raise AssemblyError(
            f"{file} holds NUL bytes, as binary and UTF-16 files do. Save it as plain UTF-8 text."
        )
    # All that is read is ASCII, so a title in another encoding does no harm.
    text = content.decode("utf-8-sig", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")
