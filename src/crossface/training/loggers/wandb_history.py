"""Reading and repairing the transaction logs (`.wandb` files) that the earlier attempts of a resumed run left."""

import json
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wandb.proto.wandb_internal_pb2 import Record  # type: ignore[attr-defined]

EPOCH_KEY = "per_epoch/epoch"

# A transaction log is a file header and then a LevelDB log: records split into chunks that never cross a block.
FILE_HEADER_SIZE = 7
BLOCK_SIZE = 32768
CHUNK_HEADER = struct.Struct("<IHB")  # CRC-32, payload length, chunk type
FULL_CHUNK, LAST_CHUNK = 1, 4


def find_transaction_logs(run_directory: Path, run_id: str) -> list[Path]:
    """List the transaction log of each attempt of `run_id` under `run_directory`, online or offline."""
    return sorted(run_directory.glob(f"wandb/*run-*/run-{run_id}.wandb"))


def is_awaiting_sync(transaction_log: Path) -> bool:
    """Return whether `transaction_log` was written offline and `wandb sync` has not uploaded it."""
    is_offline = transaction_log.parent.name.startswith("offline-")
    return is_offline and not transaction_log.with_suffix(".wandb.synced").exists()


def read_records(transaction_log: Path) -> Iterator[Record]:
    """Yield the records of `transaction_log`, up to the first one that a kill left incomplete."""
    return (record for record, _ in _scan_records(transaction_log))


def repair_transaction_log(transaction_log: Path) -> None:
    """Truncate `transaction_log` after its last complete record, or delete it if it ends before its run record.

    `wandb sync` fails on a log that a kill left incomplete, and then skips every later attempt of the run.
    """
    records = list(_scan_records(transaction_log))
    if any(record.HasField("run") for record, _ in records):
        os.truncate(transaction_log, records[-1][1])
    else:
        transaction_log.unlink()


def _scan_records(transaction_log: Path) -> Iterator[tuple[Record, int]]:
    """Yield each complete record with the byte offset of its end."""
    from wandb.proto.wandb_internal_pb2 import Record  # type: ignore[attr-defined]

    data, offset, payload = transaction_log.read_bytes(), FILE_HEADER_SIZE, b""
    while offset + CHUNK_HEADER.size <= len(data):
        checksum, length, chunk_type = CHUNK_HEADER.unpack_from(data, offset)
        offset += CHUNK_HEADER.size + length
        chunk = data[offset - length : offset]
        if zlib.crc32(bytes([chunk_type]) + chunk) != checksum:
            return
        payload += chunk
        if chunk_type in (FULL_CHUNK, LAST_CHUNK):
            yield Record.FromString(payload), offset
            payload = b""
        if (padding := -offset % BLOCK_SIZE) < CHUNK_HEADER.size:
            offset += padding


def read_epoch_rows(transaction_logs: list[Path]) -> dict[float, dict[str, Any]]:
    """Map each epoch number in `transaction_logs` to its history row, without W&B's own keys such as `_step`."""
    rows = {}
    for transaction_log in transaction_logs:
        for record in read_records(transaction_log):
            row = {item.key or ".".join(item.nested_key): item.value_json for item in record.history.item}
            if EPOCH_KEY in row:
                values = {key: json.loads(value) for key, value in row.items() if not key.startswith("_")}
                rows[values[EPOCH_KEY]] = values
    return rows
