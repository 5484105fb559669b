"""FLIR's record container (FFF): an `.fff` file, a frame of a `.seq` or `.csq` file, or a JPEG's FLIR segments.

flyr converts counts to temperatures. The records are read here, as flyr reads only a JPEG's, in one byte order.
Malformed data raises any exception, for `translate_errors`.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from io import SEEK_END, BytesIO
from typing import BinaryIO

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crossface.data.decoding.extras import require_extra
from crossface.data.decoding.image_errors import ImageError
from crossface.data.decoding.raw_frames import correct_byte_order

MAGIC = b"FFF\0"
THERMAL_RECORD, PHOTO_RECORD, CALIBRATION_RECORD = 0x01, 0x0E, 0x20
HEADER_SIZE, ENTRY_SIZE, RECORD_HEADER_SIZE = 64, 32, 32
TIMESTAMP_OFFSET = 0x384  # in the calibration record
RECORD_ALIGNMENT = 4  # a record's size includes padding, which the last record of a file may lack
MAX_PADDING_SIZE = 4096  # between the frames of a sequence
PNG_MAGIC, JPEG_LS_MAGIC = b"\x89PNG", b"\xff\xd8\xff\xf7"
IS_RADIOMETRIC = "is_radiometric"  # a key of `Image.info`: the pixels are degrees Celsius, whatever the camera's config
# The calibration record's fields from offset 32, by flyr's names.
CALIBRATION_LAYOUT = "6f4xf24x3f12x5f644xif"
CALIBRATION_FIELDS = (
    *("emissivity", "object_distance", "reflected_apparent_temperature", "atmospheric_temperature"),
    *("ir_window_temperature", "ir_window_transmission", "relative_humidity", "planck_r1", "planck_b", "planck_f"),
    *(f"atmospheric_trans_{name}" for name in ("alpha1", "alpha2", "beta1", "beta2", "x")),
    *("planck_o", "planck_r2"),
)


@dataclass(frozen=True)
class FlirRecords:
    """The records of one container, which are read on demand.

    Attributes:
        stream: The open file.
        spans: The offset in `stream` and the size of each type of record.
        end: The offset after the container's last byte.
    """

    stream: BinaryIO
    spans: dict[int, tuple[int, int]]
    end: int

    def decode_temperatures(self) -> NDArray[np.float32]:
        """Return (height, width) degrees Celsius. A count outside the calibration's domain gives NaN."""
        require_extra("flir")
        from flyr import FlyrThermogram

        record, byte_order = self._read_record(CALIBRATION_RECORD)
        values = struct.unpack_from(byte_order + CALIBRATION_LAYOUT, record, RECORD_HEADER_SIZE)
        calibration = dict(zip(CALIBRATION_FIELDS, values, strict=True))
        calibration |= {name: round(value, 2) for name, value in calibration.items() if name.endswith("temperature")}
        if calibration["relative_humidity"] > 2:  # some cameras store a percentage
            calibration["relative_humidity"] /= 100
        with np.errstate(all="ignore"):
            celsius = FlyrThermogram(self._decode_counts(), calibration).celsius.astype(np.float32)
        if (is_valid := np.isfinite(celsius) & (celsius > -273.15)).mean() < 0.5:
            raise ValueError("The calibration gives no temperature for most counts")
        return np.where(is_valid, celsius, np.float32("nan"))

    def decode_photo(self) -> Image.Image:
        """Return the photograph of the camera's visible sensor, as RGB."""
        with Image.open(BytesIO(self._read_record(PHOTO_RECORD)[0][RECORD_HEADER_SIZE:])) as photo:
            is_ycbcr = photo.format == "PNG" and photo.mode == "RGB"  # FLIR stores YCbCr in a PNG's RGB channels
            return (Image.merge("YCbCr", photo.split()) if is_ycbcr else photo).convert("RGB")

    def read_timestamp(self) -> float:
        """Return the capture time in seconds since 1970."""
        record, byte_order = self._read_record(CALIBRATION_RECORD)
        seconds, milliseconds = struct.unpack_from(f"{byte_order}2I", record, TIMESTAMP_OFFSET)
        return seconds + (milliseconds & 0xFFFF) / 1000

    def _decode_counts(self) -> NDArray[np.uint16]:
        record, byte_order = self._read_record(THERMAL_RECORD)
        width, height = struct.unpack_from(f"{byte_order}2H", record, 2)
        data = record[RECORD_HEADER_SIZE:]
        if data.startswith(PNG_MAGIC):
            Image.open(BytesIO(data)).verify()  # the checksums
            counts = correct_byte_order(np.asarray(Image.open(BytesIO(data)), np.uint16).byteswap())
        elif data.startswith(JPEG_LS_MAGIC):
            counts = imagecodecs.jpegls_decode(data)
        else:
            counts = np.frombuffer(data, f"{byte_order}u2", width * height).reshape(height, width)
        if counts.shape != (height, width) or not counts.size:
            raise ValueError(f"The counts have the shape {counts.shape}, and the header states {height, width}")
        return counts

    def _read_record(self, record_type: int) -> tuple[bytes, str]:
        """Return a record and its byte order, in which its first 16-bit word is a small number."""
        offset, size = self.spans[record_type]
        self.stream.seek(offset)
        record = self.stream.read(size)
        return record, "<" if record[0] else ">"


def read_records(stream: BinaryIO, start: int = 0) -> FlirRecords:
    """Read the directory of the container at the offset `start` of `stream`.

    Raises:
        ValueError: If there is no container, or it extends past the end of `stream`.
    """
    stream_size = stream.seek(0, SEEK_END)
    stream.seek(start)
    header = stream.read(HEADER_SIZE)
    byte_order = "<" if header[20] else ">"
    version, directory_offset, entry_count = struct.unpack_from(f"{byte_order}3I", header, 20)
    directory_end = start + directory_offset + ENTRY_SIZE * entry_count
    if not header.startswith(MAGIC) or not 100 <= version < 200 or directory_end > stream_size:
        raise ValueError("Invalid container header")
    stream.seek(start + directory_offset)
    entries = struct.iter_unpack(f"{byte_order}H10x2I12x", stream.read(ENTRY_SIZE * entry_count))
    records = [(record_type, (start + offset, size)) for record_type, offset, size in entries if record_type]
    if (end := max(directory_end, *(sum(span) for _, span in records))) > stream_size + RECORD_ALIGNMENT:
        raise ValueError("A record extends past the end of the data")
    return FlirRecords(stream, dict(reversed(records)), end)


def iter_containers(stream: BinaryIO) -> Iterator[FlirRecords]:
    """Yield each container with a thermal image in an `.fff`, `.seq` or `.csq` file.

    Raises:
        ImageError: If `stream` is in another format, or has no thermal image.
    """
    stream.seek(offset := 0)
    if stream.read(len(MAGIC)) != MAGIC:
        raise ImageError(
            "The file is not in FLIR's FFF format, the only kind of .seq, .csq or .fff file that can be read",
            "Export it as a TIFF stack, or as CSV files of temperatures.",
        )
    has_frame = False
    while True:
        if THERMAL_RECORD in (records := read_records(stream, offset)).spans:
            has_frame = True
            yield records
        stream.seek(records.end)
        following = stream.read(MAX_PADDING_SIZE)
        if MAGIC not in following and len(following) < MAX_PADDING_SIZE:
            break
        offset = records.end + max(following.find(MAGIC), 0)
    if not has_frame:
        raise ImageError("The FLIR file has no thermal image", "Leave it out.")


def build_radiometric_image(celsius: NDArray[np.float32]) -> Image.Image:
    """Return (height, width) `celsius` as a float image that is marked with `IS_RADIOMETRIC`."""
    image = Image.fromarray(celsius)
    image.info[IS_RADIOMETRIC] = True
    return image
