"""Which calibrations become active by themselves."""

import pytest

from tests.support.data import CLASSES, by_patient, png, zipped


def relabelled(label_of):
    return {
        f"{CLASSES[label_of(kind, seed)]}/patient-{seed}/{kind}.png": png(seed, kind)
        for kind in range(3)
        for seed in range(21)
    }


SWAPPED = relabelled(lambda kind, seed: (1, 0, 2)[kind])
RANDOM = relabelled(lambda kind, seed: (kind + seed) % 3)


@pytest.fixture
def on_reference(run, home, serve):
    (home / "reference.zip").write_bytes(zipped(by_patient(first=100)))
    assert run("calibrate", home / "reference.zip", "-m", "tiny", "--reference")[0] == 0
    return serve()


@pytest.mark.parametrize(
    ("files", "form", "reason"),
    [
        (by_patient(5), {}, "in every set"),
        (by_patient(), {"unit": "image"}, "by image"),
        (by_patient(), {"method": "marginal"}, "lose its guarantee"),
        (by_patient(10), {"coverage": "0.5"}, "fall from 95% to 50%"),
        (by_patient(), {"coverage": "eosinophil:0.9"}, "coverage of eosinophil would fall"),
    ],
)
def test_a_weaker_calibration_waits_to_be_activated(calibrated, files, form, reason):
    weaker = calibrated.calibrate(files, **form)

    assert not weaker["active"]
    assert reason in weaker["held_back"][0]
    assert calibrated.predict().json()["calibration"]["id"] == calibrated.calibration["id"]
    for chosen in (weaker, calibrated.calibration):
        assert calibrated.post(f"{calibrated.model}/calibrations/{chosen['id']}/activate").json()["active"]
        assert calibrated.predict().json()["calibration"]["id"] == chosen["id"]


def test_less_confidence_is_weaker_and_more_is_not(client):
    client.calibrate(coverage="0.8", confidence="0.9")

    assert "from 90% to none" in client.calibrate(coverage="0.8")["held_back"][0]
    assert "from 90% to 80%" in client.calibrate(coverage="0.8", confidence="0.8")["held_back"][0]
    assert client.calibrate(coverage="0.85", confidence="0.95")["active"]


def test_activate_overrides_the_default(calibrated):
    assert not calibrated.calibrate(by_patient(25), activate="false")["active"]
    assert calibrated.calibrate(by_patient(5), activate="true")["active"]


def test_a_sound_first_calibration_replaces_the_reference_at_any_level(on_reference):
    own = on_reference.calibrate(by_patient(10), coverage="0.5")

    assert (own["active"], own["warnings"]) == (True, [])
    assert own["accuracy"] > 0.9 > own["expected_single"] > 0.3


@pytest.mark.parametrize(
    ("files", "cause"),
    [(SWAPPED, "of neutrophil for lymphocyte"), (RANDOM, "no better than chance"), (by_patient(5), "too few patients")],
    ids=["swapped", "random", "few"],
)
def test_a_useless_calibration_is_held_back_with_its_cause(on_reference, files, cause):
    useless = on_reference.calibrate(files)

    assert not useless["active"]
    assert cause in useless["held_back"][0]
    assert useless["expected_single"] < 0.35
    assert on_reference.predict().json()["calibration"]["source"] == "reference"


def test_with_nothing_to_replace_it_activates_and_says_so(client):
    first = client.calibrate(by_patient(5))

    assert (first["active"], first["expected_single"], first["held_back"]) == (True, 0, [])
    assert "no other calibration" in " ".join(first["notes"])
    assert client.calibrate(by_patient(8))["active"]
    assert not client.calibrate(SWAPPED)["active"]
