"""Real files, written in memory."""

import io
import tarfile
import zipfile

import numpy as np
import pydicom
import tifffile
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from coverset.images import File, decode, draw

RGB = np.asarray(draw(0, size=48).crop((0, 4, 48, 44)))
GREY = np.asarray(Image.fromarray(RGB).convert("L"))
GREY_AS_RGB = np.dstack([GREY] * 3)


def pixels(data, colour="stored"):
    image = decode(data, colour)
    assert image.mode == "RGB"
    return np.asarray(image)


def error(actual, expected):
    assert actual.shape == expected.shape
    return np.abs(actual.astype(int) - expected).mean()


def save(image, kind, **options):
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def tiff(*pages, **options):
    """Each page is an array, or an array and its own options."""
    with tifffile.TiffWriter(stream := io.BytesIO(), imagej=options.pop("imagej", False)) as writer:
        for page in pages:
            samples, own = page if isinstance(page, tuple) else (page, {})
            writer.write(samples, **options | own)
    return stream.getvalue()


def dicom(samples, photometric, bits=8, syntax=uid.ExplicitVRLittleEndian, frame=None, **elements):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = uid.VLMicroscopicImageStorage
    dataset.set_pixel_data(samples, photometric, bits, generate_instance_uid=False)
    dataset.SOPInstanceUID = "1.2.3"
    if syntax == uid.RLELossless:
        dataset.compress(syntax, generate_instance_uid=False)
    dataset.file_meta.TransferSyntaxUID = syntax
    if frame:
        dataset.PixelData = encapsulate([frame])
        dataset["PixelData"].VR = "OB"
    dataset.update(elements)
    dataset.save_as(stream := io.BytesIO(), enforce_file_format=True)
    return stream.getvalue()


def swatch(number):
    """A tiny PNG that differs for each number."""
    return save(Image.new("RGB", (4, 4), (number % 256, number // 256, 99)), "PNG")


def file(name, data):
    data = data.encode() if isinstance(data, str) else data
    return File(name, len(data), lambda: data)


def images(*names):
    return [file(name, swatch(number)) for number, name in enumerate(names)]


def zip_of(members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name) if isinstance(name, str) else name, data, compression)
    return stream.getvalue()


def tar_of(members, compression=""):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode=f"w:{compression}") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name) if isinstance(name, str) else name
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return stream.getvalue()


def workbook(*sheets):
    import openpyxl

    book = openpyxl.Workbook()
    book.remove(book.active)
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(stream := io.BytesIO())
    return stream.getvalue()
