"""Finished windows on disk, so that a killed run can go on where it stopped."""

from __future__ import annotations

import hashlib
import json
import pickle
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import shapely

from skytally.boxes import Detections
from skytally.errors import OutputError
from skytally.imagery.stamps import stamp
from skytally.pipeline.results import WindowResult
from skytally.pipeline.windows import Window
from skytally.pipeline.work import Job

_SAVE_EVERY_S = 2.0
_TABLE = """CREATE TABLE IF NOT EXISTS windows (
    job TEXT, window TEXT, boxes BLOB, nodata BLOB, masked BLOB, white BLOB, picture BLOB,
    thumbnail BLOB, PRIMARY KEY (job, window))"""


class Journal:
    """Results are filed under a hash of all that shaped them, so nothing stale is ever reused.

    Args:
        path: The file. A run that ends within a few seconds never makes it.
        models: For each detector, text that changes whenever its behaviour could.
    """

    def __init__(self, path: Path, models: Sequence[str]) -> None:
        self.path, self._models = path, models
        self._unsaved: list[tuple[object, ...]] = []
        self._saved_at = time.monotonic()

    def key(self, job: Job, model: int) -> str | None:
        """What the job's results are filed under; None if a change to it could go unnoticed."""
        stamps = [stamp(file) for file in job.scene.files]
        if None in stamps:
            return None
        facts = self._models[model], stamps, job.scene, job.detector.spec, job.survey, job.pictures
        return hashlib.sha256(pickle.dumps(facts)).hexdigest()

    def finished(self, key: str, classes: Sequence[str]) -> dict[str, WindowResult]:
        """The job's results so far, by `window_key`."""
        if not self.path.exists():
            return {}
        with self._database() as database:
            rows = database.execute("SELECT * FROM windows WHERE job = ?", [key]).fetchall()
        results = {}
        for _, window, boxes, *unseen, picture, thumbnail in rows:
            table = np.frombuffer(boxes).reshape(-1, 10)
            found = Detections.from_corners(table[:, :8], table[:, 8], table[:, 9], classes)
            results[window] = WindowResult(
                found, tuple(shapely.from_wkb(unseen)), picture, thumbnail
            )
        return results

    def add(self, key: str, window: Window, result: WindowResult) -> None:
        found, unseen, *pictures = result
        table = np.column_stack([found.corners.reshape(-1, 8), found.score, found.class_id])
        outlines = shapely.to_wkb(unseen)
        self._unsaved.append((key, window_key(window), table.tobytes(), *outlines, *pictures))
        if time.monotonic() - self._saved_at > _SAVE_EVERY_S:
            self.save()

    def save(self) -> None:
        if self._unsaved:
            with self._database() as database:
                database.executemany("REPLACE INTO windows VALUES (?,?,?,?,?,?,?,?)", self._unsaved)
        self._unsaved, self._saved_at = [], time.monotonic()

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            database = sqlite3.connect(self.path)
            try:
                with database:
                    database.execute(_TABLE)
                    yield database
            finally:
                database.close()
        except sqlite3.Error as error:
            raise OutputError(
                f"Cannot keep progress in {self.path}: {error}. Free some space or, if that file "
                "is something else, move it away. Nothing was replaced."
            ) from error


def window_key(window: Window) -> str:
    return json.dumps(window)
