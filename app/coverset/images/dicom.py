"""DICOM: one frame, told apart from series and slides."""

import io

import pydicom
from PIL import Image
from pydicom import uid
from pydicom.pixels import apply_color_lut, pixel_array

from coverset.errors import UnreadableImage
from coverset.images import refusals
from coverset.images.depth import from_samples
from coverset.images.limits import Limits


def read_dicom(data: bytes, limits: Limits) -> Image.Image:
    dataset = pydicom.dcmread(io.BytesIO(data))
    if dataset.get("SOPClassUID") == uid.VLWholeSlideMicroscopyImageStorage or "TotalPixelMatrixRows" in dataset:
        raise refusals.whole_slide()
    if "PixelData" not in dataset:
        raise UnreadableImage("The DICOM file holds no picture, or is truncated. Export the image again.")
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise refusals.stack()
    limits.check("pixels", dataset.Rows * dataset.Columns)
    samples = pixel_array(dataset)
    photometric = dataset.PhotometricInterpretation
    if photometric == "PALETTE COLOR":
        image = from_samples(apply_color_lut(samples, dataset), "RGB")
    else:
        colours = "RGB" if dataset.SamplesPerPixel == 3 else "L"
        image = from_samples(samples, colours, dataset.BitsStored, inverted=photometric == "MONOCHROME1")
    image.info["icc_profile"] = dataset.get("ICCProfile")
    return image
