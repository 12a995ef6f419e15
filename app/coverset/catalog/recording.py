"""An answer as a row of the record."""

from coverset.schemas.predictions import Prediction
from coverset.store.predictions import Entry
from coverset.store.tables import now


def record_entry(
    digest: bytes,
    key_id: str | None,
    patient_hash: str | None,
    reference_hash: str | None,
    request_hash: str | None = None,
) -> Entry:
    """What was asked about, and by whom."""
    whose = {
        "patient_hash": patient_hash,
        "reference_hash": reference_hash,
        "unit_hash": patient_hash or reference_hash,
    }
    return {"image_hash": digest.hex(), "key_id": key_id, "request_hash": request_hash, **whose}


def record_row(entry: Entry, prediction: Prediction) -> Entry:
    source = {"id": prediction.id, "model": prediction.model, "calibration_id": prediction.calibration.id}
    text = prediction.model_dump_json(exclude_computed_fields=True)
    return entry | source | {"decision": prediction.decision, "answer": text, "created_at": now()}
