import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from coverset.errors import Conflict, FaultyRows, InvalidInput
from coverset.images import LabelledScan, open_files, read_labelled
from coverset.model.bundle import Bundle
from coverset.model.network import load_network
from coverset.model.training_hashes import TrainingHashes
from coverset.training.trainer import train


def scan(path, model):
    config = Bundle.open(model).config
    with open_files(path) as files:
        return list(LabelledScan(read_labelled(files, classes=config.classes), config.preprocessing))


def logits_and_labels(path, model):
    images, prepared = zip(*scan(path, model), strict=True)
    with torch.inference_mode():
        logits = load_network(Bundle.open(model))(torch.from_numpy(np.stack([each.pixels for each in prepared])))
    return logits, torch.tensor([image.label for image in images])


def accuracy(path, model):
    logits, labels = logits_and_labels(path, model)
    return (logits.argmax(dim=1) == labels).float().mean()


def interrupt(data, model, recipe, at):
    def stop(stage, done, total):
        if at in stage:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(data, model, recipe, on_progress=stop)


@pytest.mark.parametrize("preset", ["default", "head-only"])
@pytest.mark.parametrize("architecture", ["deit_tiny_patch16_224", "deit_tiny_distilled_patch16_224", "test_convnext"])
def test_a_trained_bundle_tells_the_classes_apart(data, tmp_path, recipe, pretrained, architecture, preset):
    outcome = train(data, tmp_path / "model", recipe(preset, architectures=(pretrained(architecture),)))
    assert outcome.images == (32, 8, 0)
    assert outcome.chosen.validation.accuracy == pytest.approx(1)
    assert accuracy(data, tmp_path / "model") == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "model"]


@pytest.mark.parametrize(
    "changes",
    [{"depth": 1}, {"patch_share": 0.5}, {"precision": "bf16"}, {"views": 4}, {"validation_share": 0}],
    ids=lambda changes: next(iter(changes)),
)
def test_changes_to_the_recipe_take_effect(data, tmp_path, recipe, changes):
    train(data, tmp_path / "plain", recipe())
    train(data, tmp_path / "changed", recipe(**changes))
    assert Bundle.open(tmp_path / "plain").fingerprint != Bundle.open(tmp_path / "changed").fingerprint
    assert accuracy(data, tmp_path / "changed") == 1


def test_the_input_size_follows_the_images(data, tmp_path, recipe):
    assert train(data, tmp_path / "model", recipe("head-only", input_size=None)).config.preprocessing.height == 64


@pytest.mark.parametrize("hash_patients", [True, False])
def test_a_bundle_knows_what_it_saw_without_naming_it(data, tmp_path, recipe, hash_patients):
    model = tmp_path / "model"
    train(data, model, recipe("head-only"), hash_patients=hash_patients)
    seen = TrainingHashes.load(model)
    assert all(seen.has_image(prepared.digest) for _, prepared in scan(data, model))
    assert {seen.has_patient(f"patient-{number}") for number in range(10)} == {hash_patients}
    for path in model.iterdir():
        assert b"patient-" not in path.read_bytes()
        assert bytes(tmp_path.parent) not in path.read_bytes()


def test_the_papers_recipe_holds_patients_out_and_chooses_an_architecture(data, tmp_path, recipe, pretrained):
    blind, sighted = pretrained(), pretrained("deit_tiny_distilled_patch16_224")
    weights = f"{blind}/model.safetensors"
    save_file({name: 0 * tensor for name, tensor in load_file(weights).items()}, weights)
    model, held_out = tmp_path / "model", tmp_path / "held-out.zip"
    outcome = train(data, model, recipe("paper", architectures=(blind, sighted)), held_out=held_out)
    assert len(outcome.runs) == 10
    assert Bundle.open(model).config.architecture == "deit_tiny_distilled_patch16_224"
    spare, seen = scan(held_out, model), TrainingHashes.load(model)
    assert len(spare) == 12
    assert not any(seen.has_image(prepared.digest) or seen.has_patient(image.patient) for image, prepared in spare)
    assert accuracy(held_out, model) == 1


def test_held_out_images_never_replace_a_file(data, tmp_path, recipe):
    (tmp_path / "taken.zip").touch()
    with pytest.raises(Conflict, match="--held-out"):
        train(data, tmp_path / "model", recipe("paper"), held_out=tmp_path / "taken.zip")


def test_patience_keeps_the_best_epoch(data, tmp_path, recipe):
    # Labels that have nothing to do with the pixels can only be overfitted.
    rows = [f"{path.relative_to(data)},{'abc'[index % 3]}" for index, path in enumerate(sorted(data.rglob("*.png")))]
    (tmp_path / "labels.csv").write_text("\n".join(["file,label", *rows]))
    changes = {"held_out_share": 0, "folds": 1}
    long = train(
        data, tmp_path / "long", recipe("paper", epochs=50, patience=2, **changes), labels=tmp_path / "labels.csv"
    )
    assert long.chosen.epochs < 50
    until_best = recipe("paper", epochs=long.chosen.epochs - 2, patience=None, **changes)
    train(data, tmp_path / "short", until_best, labels=tmp_path / "labels.csv")
    assert Bundle.open(tmp_path / "long").weights == Bundle.open(tmp_path / "short").weights


def test_a_batch_in_parts_gives_the_same_step(data, tmp_path, recipe, monkeypatch):
    whole_batch = recipe("paper", held_out_share=0, folds=1, batch_size=512)
    train(data, tmp_path / "whole", whole_batch)
    monkeypatch.setattr("coverset.training.fine_tuning.PASS_SIZE", 7)
    train(data, tmp_path / "parts", whole_batch)
    whole, parts = (logits_and_labels(data, tmp_path / name)[0] for name in ("whole", "parts"))
    torch.testing.assert_close(parts, whole, atol=1e-3, rtol=0)


@pytest.mark.parametrize("at", ["fold 1, epoch 2", "fold 2, epoch 3"])
def test_resuming_gives_the_same_model_as_an_unbroken_run(data, tmp_path, recipe, at):
    folded = recipe(folds=2, patch_share=0.5)
    unbroken = train(data, tmp_path / "unbroken", folded)
    interrupt(data, tmp_path / "resumed", folded, at)
    stages = []
    resumed = train(data, tmp_path / "resumed", folded, on_progress=lambda stage, *_: stages.append(stage))
    assert at in next(stage for stage in stages if "epoch" in stage)
    assert resumed.runs == unbroken.runs
    assert Bundle.open(tmp_path / "resumed").weights == Bundle.open(tmp_path / "unbroken").weights


def test_a_checkpoint_of_another_recipe_or_other_data_is_refused(data, tmp_path, recipe):
    model = tmp_path / "model"
    interrupt(data, model, recipe(), "epoch 2")
    with pytest.raises(Conflict, match="--restart"):
        train(data, model, recipe(seed=1))
    next(data.rglob("*.png")).unlink()
    with pytest.raises(Conflict, match="--restart"):
        train(data, model, recipe())
    assert sum(train(data, model, recipe(), restart=True).images) == 39


def test_one_name_is_trained_by_one_process_at_a_time(data, tmp_path, recipe):
    def train_again(stage, done, total):
        with pytest.raises(Conflict, match="already a model" if (tmp_path / "model").exists() else "Another process"):
            train(data, tmp_path / "model", recipe())

    train(data, tmp_path / "model", recipe("head-only"), on_progress=train_again)
    assert accuracy(data, tmp_path / "model") == 1


def test_an_unreadable_image_stops_training_and_leaves_nothing(data, tmp_path, recipe):
    (data / "carcinoma/patient-0/0.png").write_bytes(b"")
    with pytest.raises(FaultyRows) as raised:
        train(data, tmp_path / "model", recipe(input_size=None))
    assert [fault.file for fault in raised.value.faults] == ["carcinoma/patient-0/0.png"]
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_one_class_is_refused(data, tmp_path, recipe):
    (tmp_path / "labels.csv").write_text(
        "file,label\n" + "".join(f"{p.relative_to(data)},a\n" for p in data.rglob("*.png"))
    )
    with pytest.raises(InvalidInput, match="two classes"):
        train(data, tmp_path / "model", recipe(), labels=tmp_path / "labels.csv")


def test_an_input_size_that_would_cut_the_edges_is_refused(data, tmp_path, recipe):
    with pytest.raises(InvalidInput, match="multiple of 16"):
        train(data, tmp_path / "model", recipe(input_size=50))


def test_cric_is_trained_on_in_its_publishers_layout(shared_data, tmp_path, recipe):
    archive, held_out = shared_data / "cric/publisher-layout.zip", tmp_path / "held-out.zip"
    outcome = train(
        archive, tmp_path / "model", recipe(epochs=1, by_patient=False, held_out_share=0.3), held_out=held_out
    )
    with zipfile.ZipFile(held_out) as written:
        assert len(written.namelist()) == outcome.images[2] + 1 > 1
    assert any("fields" in note for note in outcome.notes)
