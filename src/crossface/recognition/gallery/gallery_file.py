"""Gallery storage: one SQLite file with the model and one template per image. Each change is one transaction."""

import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from numbers import Real
from pathlib import Path, PurePath
from typing import NamedTuple
from uuid import UUID, uuid4

import numpy as np

from crossface.data.tables.text import compute_subject_key, normalize_text
from crossface.errors import CrossfaceError, check_format_version, format_examples
from crossface.recognition.template_file import infer_format_1_frame_counts
from crossface.recognition.templates import Facts, Vectors, build_facts, get_facts

APPLICATION_ID = int.from_bytes(b"xfac")
FORMAT_VERSION = 2
LOCK_TIMEOUT = 120  # seconds to wait for another writer's lock
CHUNK_SIZE = 2**26  # bytes per row of weights; SQLite limits a value to 1 GB
TEMPLATE_DTYPE = np.dtype("<f4")
FORMAT_1_SCHEMA = (
    f"PRAGMA application_id = {APPLICATION_ID}",
    "PRAGMA user_version = 1",
    "CREATE TABLE facts (header TEXT NOT NULL, revision TEXT NOT NULL)",
    "CREATE TABLE weights (part INTEGER PRIMARY KEY, bytes BLOB NOT NULL)",
    """CREATE TABLE images (
        id INTEGER PRIMARY KEY, subject TEXT NOT NULL, spectrum TEXT NOT NULL, digest BLOB NOT NULL, face BLOB NOT NULL,
        lower_subject TEXT NOT NULL, UNIQUE (subject, digest), UNIQUE (digest, face)
    )""",
    "CREATE INDEX spellings ON images (lower_subject)",
    "CREATE TABLE templates (id INTEGER PRIMARY KEY REFERENCES images ON DELETE CASCADE, template BLOB NOT NULL)",
)
# A template that was enrolled in format 1 has no row in `origins`.
FORMAT_2_MIGRATION = (
    "PRAGMA user_version = 2",
    """CREATE TABLE origins (
        id INTEGER PRIMARY KEY REFERENCES images ON DELETE CASCADE, frame_count INTEGER NOT NULL,
        camera_features BLOB NOT NULL
    )""",
)


class Entry(NamedTuple):
    """The key of one enrolled image.

    `digest` is the hash of its content. One image can be enrolled for several subjects only with a distinct `face`
    (encoded box or landmarks) for each.
    """

    subject: str
    spectrum: str
    digest: bytes
    face: bytes = b""


class Contents(NamedTuple):
    """Every enrolled image's row of the (images, template_size) `vectors`, and its `facts`, which lack the model."""

    revision: str
    vectors: Vectors
    facts: Facts


def normalize_subject(name: object) -> str:
    """Return `name` after `normalize_text`. Raises `CrossfaceError` unless it is one line of text, or a number."""
    value = name.item() if getattr(name, "ndim", None) == 0 else name  # type: ignore[attr-defined]
    value = value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
    if not isinstance(value, str | Real | PurePath | UUID) or value != value:  # NaN differs from itself
        raise CrossfaceError(f"A subject must be a string or a number, and not missing (got {name!r}).")
    subject = normalize_text(str(value))
    if not subject or any(unicodedata.category(char) in ("Cc", "Cs") for char in subject):
        raise CrossfaceError(f"A subject must be one line of UTF-8 text, and not empty (got {name!r}).")
    return subject


class GalleryFile:
    """Transactional access to the gallery database at `file`.

    Every method raises `CrossfaceError` if the file is damaged, locked or of a newer format. All but `exists` and
    `create` also raise it if the file is missing.
    """

    def __init__(self, file: str | Path) -> None:
        self.file = Path(file).expanduser().absolute()

    def exists(self) -> bool:
        """Return whether the file is a gallery. The empty database left by a killed first enrollment is not."""
        if not self.file.exists():
            return False
        with self._open_connection() as database:
            return self._is_gallery(database)

    def create(self, header: str, weights: bytes) -> None:
        """Create the gallery with a model's JSON `header` and safetensors `weights`, unless another process has."""
        self.file.parent.mkdir(parents=True, exist_ok=True)
        self.file.touch(0o600)  # SQLite gives its journal the same mode
        with self._open_connection() as database, database:
            database.execute("PRAGMA page_size = 32768")  # a template fits in a page
            database.execute("BEGIN IMMEDIATE")
            if not self._is_gallery(database):
                self.file.chmod(0o600)
                for statement in (*FORMAT_1_SCHEMA, *FORMAT_2_MIGRATION):
                    database.execute(statement)
                database.execute("INSERT INTO facts VALUES ('', ?)", [uuid4().hex])
                _write_model(database, header, weights)

    def read_model(self) -> tuple[str, bytes]:
        """Return the stored model's JSON header and its tensors in safetensors format."""
        with self._open_transaction() as database:
            chunks = database.execute("SELECT bytes FROM weights ORDER BY part")
            return database.execute("SELECT header FROM facts").fetchone()[0], b"".join(chunk for (chunk,) in chunks)

    def replace_model(self, header: str, weights: bytes) -> None:
        """Store another model, unless the stored one has the same `header`, which includes the weights' checksum."""
        with self._open_transaction(write=True) as database:
            if database.execute("SELECT header FROM facts").fetchone()[0] != header:
                _write_model(database, header, weights)

    def find_owners(self, entries: Iterable[Entry]) -> list[str | None]:
        """Return the subject that each of `entries` is already enrolled as, or None."""
        with self._open_transaction() as database:
            return [_find_owner(database, entry) for entry in entries]

    def add(self, entries: Sequence[Entry], templates: Vectors) -> list[str | None]:
        """Insert the `entries` that are not yet enrolled. A file of format 1 becomes one of format 2.

        Args:
            entries: One per row of `templates`.
            templates: (entries, template_size) array, with the origins if it is `Templates`.

        Returns:
            For each entry, the subject that it was already enrolled as, or None if it was inserted.

        Raises:
            CrossfaceError: If two subject names differ only in case. Nothing is inserted.
        """
        with self._open_transaction(write=True) as database:
            subjects = {entry.subject for entry in entries}
            query = "SELECT subject FROM images WHERE lower_subject = ? LIMIT 1"
            check_spellings(
                (row[0] for subject in subjects for row in database.execute(query, [subject.lower()])), subjects
            )
            for statement in () if _has_origins(database) else FORMAT_2_MIGRATION:
                database.execute(statement)
            owners = []
            for entry, vector, facts in zip(
                entries, np.asarray(templates, TEMPLATE_DTYPE), get_facts(templates), strict=True
            ):
                owners.append(_find_owner(database, entry))
                if owners[-1] is None:
                    values = (*entry, entry.subject.lower())
                    row = database.execute("INSERT INTO images VALUES (NULL, ?, ?, ?, ?, ?)", values).lastrowid
                    database.execute("INSERT INTO templates VALUES (?, ?)", (row, vector.tobytes()))
                    origin = row, int(facts["frame_count"]), facts["camera_features"].astype(TEMPLATE_DTYPE).tobytes()
                    database.execute("INSERT INTO origins VALUES (?, ?, ?)", origin)
            return owners

    def people(self) -> dict[str, dict[str, int]]:
        """Return each subject's image count by spectrum."""
        image_counts: dict[str, dict[str, int]] = {}
        with self._open_transaction() as database:
            query = "SELECT subject, spectrum, count(*) FROM images GROUP BY subject, spectrum ORDER BY 1, 2"
            for subject, spectrum, count in database.execute(query):
                image_counts.setdefault(subject, {})[spectrum] = count
        return image_counts

    def remove(self, subjects: Iterable[str]) -> int:
        """Erase `subjects` and return their image count. If one is unknown, raise `CrossfaceError` and erase none."""
        names = dict.fromkeys(
            map(normalize_subject, [subjects] if isinstance(subjects, str | bytes | Real) else subjects)
        )
        with self._open_transaction(write=True) as database:
            spellings: dict[str, list[tuple[str]]] = {compute_subject_key(name): [] for name in names}
            for row in database.execute("SELECT DISTINCT subject FROM images").fetchall():
                spellings.get(compute_subject_key(row[0]), []).append(row)
            counts = [
                database.executemany("DELETE FROM images WHERE subject = ?", rows).rowcount
                for rows in spellings.values()
            ]
            if unknown := [repr(name) for name, count in zip(spellings, counts, strict=True) if count <= 0]:
                raise CrossfaceError(f"{self.file} has nobody named {format_examples(unknown)}, so nobody was removed.")
        with self._open_connection() as database:  # relocated rows may have left copies in old pages
            database.execute("VACUUM")
        return sum(counts)

    def read_contents(self, template_size: int, known_revision: str | None = None) -> Contents | None:
        """Read all templates, each of `template_size` values. Return None if the file is still at `known_revision`."""
        with self._open_transaction() as database:
            revision = database.execute("SELECT revision FROM facts").fetchone()[0]
            if revision == known_revision:
                return None
            try:
                return Contents(revision, *_read_templates(database, template_size))
            except (ValueError, TypeError) as error:
                raise self._build_corruption_error(error) from error

    @contextmanager
    def _open_transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        missing_error = CrossfaceError(
            f"There is no gallery at {self.file}. `crossface enroll` with --weights makes one."
        )
        if not self.file.exists():
            raise missing_error
        with self._open_connection() as database, database:
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            if not self._is_gallery(database):
                raise missing_error
            yield database
            if database.total_changes:
                database.execute("UPDATE facts SET revision = ?", (uuid4().hex,))

    @contextmanager
    def _open_connection(self) -> Iterator[sqlite3.Connection]:
        try:
            uri = f"{self.file.as_uri()}?mode=rw"
            with closing(sqlite3.connect(uri, timeout=LOCK_TIMEOUT, isolation_level=None, uri=True)) as database:
                database.execute("PRAGMA secure_delete = ON")
                database.execute("PRAGMA foreign_keys = ON")
                yield database
        except sqlite3.OperationalError as error:  # locked, full, read-only and the like
            raise CrossfaceError(f"Cannot use the gallery {self.file}: {error}. What it held is unharmed.") from error
        except sqlite3.DatabaseError as error:
            raise self._build_corruption_error(error) from error

    def _is_gallery(self, database: sqlite3.Connection) -> bool:
        query = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        application_id, version, table_count = database.execute(query).fetchone()
        if application_id != APPLICATION_ID and (application_id or table_count):
            raise self._build_corruption_error("another program's database")
        check_format_version(self.file, version, FORMAT_VERSION)
        return bool(application_id)

    def _build_corruption_error(self, cause: object) -> CrossfaceError:
        return CrossfaceError(f"{self.file} is damaged, or is not a gallery ({cause}). Check the path, or restore it.")


def _has_origins(database: sqlite3.Connection) -> bool:
    return bool(database.execute("PRAGMA user_version").fetchone()[0] >= 2)


def _write_model(database: sqlite3.Connection, header: str, weights: bytes) -> None:
    database.execute("UPDATE facts SET header = ?", [header])
    database.execute("DELETE FROM weights")
    chunks = (memoryview(weights)[start : start + CHUNK_SIZE] for start in range(0, len(weights), CHUNK_SIZE))
    database.executemany("INSERT INTO weights VALUES (?, ?)", enumerate(chunks))


def _read_templates(database: sqlite3.Connection, template_size: int) -> tuple[Vectors, Facts]:
    rows = database.execute("SELECT id, subject, spectrum FROM images ORDER BY id").fetchall()
    vectors = np.empty((len(rows), template_size), TEMPLATE_DTYPE)
    for vector, (blob,) in zip(vectors, database.execute("SELECT template FROM templates ORDER BY id"), strict=True):
        vector[:] = np.frombuffer(blob, TEMPLATE_DTYPE).reshape(template_size)
    facts = build_facts(len(rows), frame_count=infer_format_1_frame_counts(vectors))
    facts["subject"], facts["spectrum"] = [row[1] for row in rows], [row[2] for row in rows]
    if _has_origins(database) and (origins := database.execute("SELECT * FROM origins").fetchall()):
        ids, frame_counts, features = zip(*origins, strict=True)
        indices = np.searchsorted([row[0] for row in rows], ids)
        facts["frame_count"][indices] = frame_counts
        facts["camera_features"][indices] = np.frombuffer(b"".join(features), TEMPLATE_DTYPE).reshape(len(ids), -1)
    return vectors, facts


def _find_owner(database: sqlite3.Connection, entry: Entry) -> str | None:
    query = """SELECT subject FROM images WHERE digest = ? AND (subject = ? OR face IN (?, x'') OR ?)
        ORDER BY subject != ?"""
    row = database.execute(query, (entry.digest, entry.subject, entry.face, not entry.face, entry.subject)).fetchone()
    return row and row[0]


def check_spellings(enrolled: Iterable[str], subjects: set[str]) -> None:
    """Raise `CrossfaceError` if one of `subjects` differs only in case from another, or from one of `enrolled`."""
    spellings = {subject.lower(): subject for subject in enrolled}
    for subject in sorted(subjects):
        if (other := spellings.setdefault(subject.lower(), subject)) != subject:
            raise CrossfaceError(
                f"The subjects {subject!r} and {other!r} differ in letter case alone. Spell one person alike, and give "
                "two people other names."
            )
