"""One model's calibrations and alarms in the store."""

import hashlib
from typing import Any

from sqlalchemy import Connection, RowMapping

from coverset.calibration.data import CalibrationData
from coverset.errors import NotFound, Retired
from coverset.schemas.calibrations import CalibrationSummary, StoredCalibration
from coverset.schemas.predictions import Alarm
from coverset.store import calibrations, monitoring, retirements
from coverset.store.database import Database


class StoredCalibrations:
    """`bundled_id` is that of the bundle's reference calibration, which serves until the lab activates its own."""

    def __init__(self, model: str, database: Database) -> None:
        self._model, self._database = model, database
        self.bundled_id: str | None = None

    def add_bundled(self, content: bytes, summary: CalibrationSummary, data: CalibrationData) -> None:
        """Copy the bundle's calibration into the store, where predictions can refer to it."""
        with self._database.write() as connection:
            for row in calibrations.newest_first(connection, self._model, "reference"):
                stored = calibrations.data(connection, row["id"])
                is_same = data.has_thresholds_of(CalibrationData.from_bytes(stored))
                if is_same and row["summary"]["patients"] == summary.patients:
                    # It keeps its id, and so its audits and alarms, when a release ships it with a better scope check.
                    kept, self.bundled_id = summary.model_dump() | row["summary"], row["id"]
                    if (stored, row["summary"]) != (data.to_bytes(), kept):
                        calibrations.refresh(connection, row["id"], kept, data.to_bytes())
                    return
            self.bundled_id = hashlib.sha256(self._model.encode() + content).hexdigest()[:32]
            self.add(connection, summary, data, id=self.bundled_id, source="reference", key_id=None)

    def add(self, connection: Connection, summary: CalibrationSummary, data: CalibrationData, **row: Any) -> None:
        row |= {"model": self._model, "fingerprint": data.fingerprint, "summary": summary.model_dump()}
        calibrations.add(connection, **row, data=data.to_bytes())

    def active_now(self) -> str | None:
        """Asks the store each time, so an activation by any process applies to the next request."""
        with self._database.read() as connection:
            if retirements.has(connection, self._model):
                raise Retired(
                    f"Model '{self._model}' is retired. Use another, or run `coverset retire {self._model} --undo`."
                )
            return self.active_id(connection)

    def require_in_use(self) -> None:
        self.active_now()

    def active_id(self, connection: Connection) -> str | None:
        return calibrations.active_upload(connection, self._model) or self.bundled_id

    def find(self, connection: Connection, id: str) -> StoredCalibration:
        if (row := calibrations.find(connection, self._model, id)) is None:
            raise NotFound(
                f"Model '{self._model}' has no calibration with that id. "
                f"/v1/models/{self._model}/calibrations lists them."
            )
        return self._from_row(connection, row)

    def get(self, id: str) -> StoredCalibration:
        with self._database.read() as connection:
            return self.find(connection, id)

    def with_data(self, id: str) -> tuple[StoredCalibration, CalibrationData]:
        with self._database.read() as connection:
            return self.find(connection, id), CalibrationData.from_bytes(calibrations.data(connection, id))

    def newest_first(self) -> list[StoredCalibration]:
        with self._database.read() as connection:
            return [self._from_row(connection, row) for row in calibrations.newest_first(connection, self._model)]

    def alarms(self, id: str) -> tuple[Alarm, ...]:
        with self._database.read() as connection:
            return tuple(Alarm.of(**row) for row in monitoring.ringing(connection, id))

    def _from_row(self, connection: Connection, row: RowMapping) -> StoredCalibration:
        activations = calibrations.activations_of(connection, row["id"])
        state = {"kind": "calibration", "active": row["id"] == self.active_id(connection), "activations": activations}
        return StoredCalibration.model_validate({**row["summary"], **row, **state})
