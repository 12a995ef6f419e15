import pytest

from coverset.model.bundle import Bundle
from coverset.model.training_hashes import TrainingHashes
from coverset.model.tuning import Tuning
from tests.slides.test_annotated import annotated, write
from tests.support.data import CLASSES
from tests.support.slides import TILE_MICRONS


@pytest.fixture
def quick(recipe):
    return ["--architecture", recipe().architectures[0], "--input-size", 32, "--epochs", 1]


def test_a_model_is_calibrated_on_its_held_out_patients_only(run, home, data, quick, monkeypatch):
    monkeypatch.chdir(home)
    code, printed, progress = run("train", data, "--name", "own", "--recipe", "paper", "--tile-microns", 112, *quick)
    assert code == 0
    assert "12 held out" in printed
    assert "fold 5, epoch 1" in progress
    assert Bundle.open(home / "models/own").config.tile_microns == 112
    assert run("calibrate", "own-held-out.zip", "--model", "own")[0] == 0
    assert run("calibrate", data, "--model", "own")[0] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--name", "tiny"], "taken"),
        (["--name", "own", "--folds", 6], "overlap"),
        (["--name", "own", "--views", 3], "Views"),
        (["--name", "own", "--tile-microns", 0], "microns"),
        (["--name", "own", "--architecture", "tinny"], "timm knows"),
    ],
)
def test_training_refuses_before_it_starts(run, data, quick, options, message):
    code, _, errors = run("train", data, *quick, *options)
    assert code == 1
    assert message in " ".join(errors.split())
    assert "epoch" not in errors


def test_import_takes_classes_and_preprocessing(run, home, pretrained):
    (home / "classes.txt").write_bytes("\ufeffnormal\r\ncarcinoma, in situ\r\n\r\n".encode())
    code, printed, _ = run(
        *("import", pretrained(num_classes=2, img_size=(32, 48)) + "/model.safetensors", "--name", "own"),
        *("--architecture", "deit_tiny_patch16_224", "--model-arg", "depth=2", "--model-arg", "embed_dim=24"),
        *("--classes-file", home / "classes.txt", "--input-size", "32x48", "--mean", 0.5, 0.5, 0.5),
        *("--tile-microns", 112),
    )
    assert code == 0
    assert "32 x 48" in printed
    config = Bundle.open(home / "models/own").config
    assert (config.classes, config.mean, config.tile_microns) == (("normal", "carcinoma, in situ"), (0.5,) * 3, 112)


def test_an_imported_bundle_still_knows_its_training_images(run, home, data, quick):
    run("train", data, "--name", "own", *quick)
    assert run("import", home / "models/own", "--name", "copy")[0] == 0
    assert TrainingHashes.load(home / "models/copy").has_patient("patient-0")


def test_training_ends_with_tuning_and_importing_can(run, home, data, quick):
    run("train", data, "--name", "own", *quick)
    run("import", home / "models/own", "--name", "plain")

    assert "is tuned" in run("import", home / "models/own", "--name", "sampled", "--samples", data)[1]
    assert [bool(Tuning.of(Bundle.open(home / "models" / name)).hashes) for name in ("own", "plain", "sampled")] == [
        True,
        False,
        True,
    ]


def test_annotated_slides_train_a_tissue_model(run, home, quick):
    slides = write(home / "slides", annotated(patients=5))

    assert "--tile-microns" in run("train", slides, "--name", "own", *quick)[2]
    assert run("train", slides, "--name", "own", "--tile-microns", TILE_MICRONS, *quick)[0] == 0
    assert set(map(str.lower, Bundle.open(home / "models/own").config.classes)) == set(CLASSES)
    assert "trained or validated" in run("calibrate", slides, "--model", "own")[2]
