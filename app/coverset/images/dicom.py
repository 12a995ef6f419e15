"""DICOM: one frame, told apart from series and slides."""

import io
import zlib

import imagecodecs
import numpy as np
import pydicom
from PIL import Image
from pydicom import uid
from pydicom.encaps import generate_frames
from pydicom.filereader import read_dataset, read_preamble
from pydicom.pixels.processing import apply_color_lut, convert_color_space
from pydicom.pixels.utils import pixel_array

from coverset.errors import UnreadableImage
from coverset.images import refusals
from coverset.images.codestreams import check_embedded
from coverset.images.depth import Samples, from_samples
from coverset.images.limits import Limits

_CHANNELS = {"MONOCHROME1": 1, "MONOCHROME2": 1, "PALETTE COLOR": 1} | dict.fromkeys(
    ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT"), 3
)
_JPEG_FAMILY = (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes)


def read_dicom(data: bytes, limits: Limits) -> Image.Image:
    syntax = _transfer_syntax(data, limits)
    dataset = pydicom.dcmread(io.BytesIO(data))
    if dataset.get("SOPClassUID") == uid.VLWholeSlideMicroscopyImageStorage or "TotalPixelMatrixRows" in dataset:
        raise refusals.whole_slide()
    if "PixelData" not in dataset:
        raise UnreadableImage("The DICOM file holds no picture, or is truncated. Export the image again.")
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise refusals.stack()
    limits.check("pixels", dataset.Rows * dataset.Columns)
    photometric, channels = dataset.PhotometricInterpretation, dataset.SamplesPerPixel
    if _CHANNELS.get(photometric) != channels:
        raise refusals.unsupported("a colour space")
    samples = _samples(dataset, syntax)
    if samples.size > dataset.Rows * dataset.Columns * channels:
        raise refusals.stack()
    samples = samples.reshape(dataset.Rows, dataset.Columns, channels)
    if photometric == "PALETTE COLOR":
        image = from_samples(apply_color_lut(samples[..., 0], dataset), "RGB")
    else:
        colours = "RGB" if channels == 3 else "L"
        image = from_samples(samples, colours, dataset.BitsStored, inverted=photometric == "MONOCHROME1")
    image.info["icc_profile"] = dataset.get("ICCProfile")
    return image


def _transfer_syntax(data: bytes, limits: Limits) -> uid.UID:
    """Read the file's meta group alone, since pydicom inflates a deflated file with no bound."""
    stream = io.BytesIO(data)
    read_preamble(stream, force=False)
    meta = read_dataset(stream, False, True, stop_when=lambda tag, _vr, _length: tag.group != 2)
    syntax = uid.UID(meta.TransferSyntaxUID)
    if syntax == uid.DeflatedExplicitVRLittleEndian:
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        limits.check("image_bytes", len(inflater.decompress(stream.read(), limits.image_bytes + 1)))
    return syntax


def _samples(dataset: pydicom.Dataset, syntax: uid.UID) -> Samples:
    """Decode to RGB, grey or palette indices. imagecodecs reads what pydicom would need further plug-ins for."""
    if syntax in (*uid.UncompressedTransferSyntaxes, uid.RLELossless):
        return pixel_array(dataset)
    if syntax not in _JPEG_FAMILY:
        raise refusals.unsupported("a compression method")
    frame, *more = generate_frames(dataset.PixelData, number_of_frames=1)
    if more:
        raise refusals.stack()
    check_embedded(frame, dataset.Columns, dataset.Rows)
    if syntax == uid.JPEGBaseline8Bit:
        return pixel_array(dataset, decoding_plugin="pillow")
    is_ybr = dataset.PhotometricInterpretation.startswith("YBR_FULL")
    if syntax in uid.JPEG2000TransferSyntaxes:
        samples = imagecodecs.jpeg2k_decode(frame)
    elif syntax in uid.JPEGLSTransferSyntaxes:
        samples = imagecodecs.jpegls_decode(frame)
    else:
        as_stored = "RGB" if dataset.SamplesPerPixel == 3 else None
        samples = imagecodecs.jpeg8_decode(frame, colorspace=as_stored, outcolorspace=as_stored)
    if is_ybr and samples.dtype != np.uint8:
        raise refusals.unsupported("a colour space")
    return convert_color_space(samples, "YBR_FULL", "RGB") if is_ybr else samples
