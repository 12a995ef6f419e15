import numpy as np

from coverset.training.head_fitting import fit_head


def patients_with_noise(random, count=60, images=5):
    """Each patient's images are nearly the same, and say nothing of the label."""
    owners = random.permutation(np.arange(count).repeat(images))
    embeddings = random.normal(size=(count, 80))[owners] + 0.01 * random.normal(size=(len(owners), 80))
    return embeddings[:, None].astype(np.float32), owners % 2, owners


def test_no_patient_is_scored_by_a_head_that_saw_them():
    embeddings, labels, owners = patients_with_noise(np.random.default_rng(0))

    fitted = fit_head([embeddings.__getitem__], labels, owners, 2)

    assert (fitted.head.logits(embeddings[:, 0]).argmax(axis=1) == labels).mean() > 0.85
    assert (fitted.logits[:, 0].argmax(axis=1) == labels).mean() < 0.65


def test_a_patients_own_embedding_sways_only_the_scale_that_all_heads_share():
    embeddings, labels, owners = patients_with_noise(np.random.default_rng(1))
    embeddings[:, 0, 0] += 2 * labels
    changed, (kept, *others) = embeddings.copy(), np.flatnonzero(owners == 7)
    changed[others] *= -3

    before, after = (fit_head([each.__getitem__], labels, owners, 2).logits for each in (embeddings, changed))

    scale = after[kept, 0, 1] / before[kept, 0, 1]
    assert np.allclose(scale * before[kept], after[kept], atol=0.001)
    assert not np.allclose(scale * before[owners != 7], after[owners != 7], atol=0.02)


def test_the_embedding_that_tells_the_classes_apart_is_chosen():
    noise, labels, owners = patients_with_noise(np.random.default_rng(2))
    telling = noise[..., :10] + 3 * labels[:, None, None].astype(np.float32)

    fitted = fit_head([noise.__getitem__, telling.__getitem__], labels, owners, 2)

    assert (fitted.choice, fitted.head.weight.shape) == (1, (2, 10))
    assert (fitted.logits[:, 0].argmax(axis=1) == labels).all()
