import numpy as np
import pytest

from coverset.errors import DamagedBundle
from coverset.model.training_hashes import HASHES_FILE, SIGNATURES_FILE, TrainingHashes


def test_saved_hashes_recognise_images_and_patients(tmp_path):
    TrainingHashes.of([b"one", b"two"], ["007", "Müller"]).save(tmp_path)
    seen = TrainingHashes.load(tmp_path)
    assert [seen.has_image(digest) for digest in (b"one", b"two", b"three")] == [True, True, False]
    assert [seen.has_patient(patient) for patient in ("007", "Müller", "7")] == [True, True, False]
    assert seen.checks_patients


def test_images_alone_can_be_recorded(tmp_path):
    TrainingHashes.of([b"one"], None).save(tmp_path)
    seen = TrainingHashes.load(tmp_path)
    assert not seen.checks_patients
    assert not seen.has_patient("one")


def test_two_bundles_share_no_hash():
    first, second = (TrainingHashes.of([b"one"], ["patient"]) for _ in range(2))
    assert first.images.isdisjoint(second.images)
    assert first.patients.isdisjoint(second.patients)


def test_a_bundle_without_hashes_has_none(tmp_path):
    assert TrainingHashes.load(tmp_path) is None


def test_damaged_hashes_are_not_taken_for_absent_ones(tmp_path):
    (tmp_path / HASHES_FILE).write_text('{"salt": "00"')
    with pytest.raises(DamagedBundle):
        TrainingHashes.load(tmp_path)


def test_signatures_are_kept_beside_the_hashes_in_an_order_of_their_own(tmp_path):
    TrainingHashes.of([b"one", b"two"], None, np.stack([np.full((12, 12), grey, np.uint8) for grey in (9, 4)])).save(
        tmp_path
    )
    assert TrainingHashes.load(tmp_path).signatures[:, 0, 0].tolist() == [4, 9]
    (tmp_path / SIGNATURES_FILE).unlink()
    seen = TrainingHashes.load(tmp_path)
    assert (seen.signatures, seen.has_image(b"one")) == (None, True)


@pytest.mark.parametrize("kept", [0, 100, None], ids=["empty", "cut short", "another shape"])
def test_damaged_signatures_are_never_passed_over(tmp_path, kept):
    TrainingHashes.of([b"one"], None, np.zeros((1, 12, 12 if kept is not None else 8), np.uint8)).save(tmp_path)
    path = tmp_path / SIGNATURES_FILE
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(DamagedBundle):
        TrainingHashes.load(tmp_path)
