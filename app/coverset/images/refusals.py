"""The refusals that several formats share."""

from typing import NoReturn

from coverset.errors import InvalidInput, UnreadableImage, WholeSlide


def whole_slide() -> WholeSlide:
    return WholeSlide(
        "The file is a whole slide, which would lose its detail if shrunk to one image. "
        "Post it to /v1/models/{model}/slides, or give it alone to `coverset predict`, which cut it into tiles."
    )


def stack() -> UnreadableImage:
    return UnreadableImage(
        "The file is a stack of several pages, frames or channels, not one picture. Save each as its own image."
    )


def damaged(kind: str) -> UnreadableImage:
    return UnreadableImage(f"The {kind} file is truncated or damaged. Copy or export it again.")


def unsupported(feature: str) -> UnreadableImage:
    return UnreadableImage(f"The image uses {feature} that can't be read. Export it as an RGB or grey PNG or TIFF.")


def damaged_archive() -> InvalidInput:
    return InvalidInput("The archive is truncated or damaged. Pack it again, as one ZIP or tar file.")


def refuse_link() -> NoReturn:
    raise UnreadableImage("The entry is a link or a special file, and those are not followed. Pack the image itself.")
