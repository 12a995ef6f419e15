"""A backbone is a bundle without classes. It gives embeddings for a new head, and no answers of its own."""

from coverset.errors import NotCalibrated
from coverset.model.bundle import Bundle


def require_classes(bundle: Bundle) -> None:
    if not bundle.config.classes:
        raise NotCalibrated(
            f"Model '{bundle.name}' is a backbone: it has no classes, so it can't predict or be calibrated. "
            f"Make a model from it with `coverset adapt --base {bundle.name}`."
        )
