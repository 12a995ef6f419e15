"""Cases composed of drawn cells. A `sick` one has a few eosinophils among the cells that every case has."""

import csv
import io

import numpy as np

from tests.support.data import png, zipped
from tests.support.slides import mosaic, pyramid

LABELS = ("healthy", "sick")
TELLING = 2


def cells(case, label, count=12):
    """The telling cells come first."""
    kinds = [2] * TELLING * (label == "sick") + np.random.default_rng(case).integers(2, size=count).tolist()
    return [png(2000 + 100 * case + number, kind) for number, kind in enumerate(kinds[:count])]


def labelled(cases=40, first=0):
    return [(case, LABELS[case % 2]) for case in range(first, first + cases)]


def in_folders(cases=40, first=0):
    return {
        f"{label}/p{case}/{number}.png": cell
        for case, label in labelled(cases, first)
        for number, cell in enumerate(cells(case, label))
    }


def slide_of(images, **options):
    return pyramid(mosaic({(number % 3, number // 3): image for number, image in enumerate(images)}), **options)


def submit_labelled(client, files, **form):
    form = {"name": "cases", "base": "tiny", "level": "case", "coverage": "0.9"} | form
    return client.post("/v1/models", files={"archive": zipped(files)}, data=form)


def adapt(client, files=None, **form):
    response = submit_labelled(client, files or in_folders(), **form)
    assert response.status_code == 202, response.text
    job = client.finished(response.json())
    assert job["status"] == "succeeded", job["error"]
    client.model = f"/v1/models/{job['result']['model']}"
    return job["result"]


def submit(client, contents, field="images", form=None, **query):
    files = [(field, (f"secret-name-{number}", content)) for number, content in enumerate(contents)]
    return client.post(f"{client.model}/cases", files=files, data=form, params=query)


def ask(client, contents, field="images", form=None, **query):
    response = submit(client, contents, field, form, **query)
    assert response.status_code == 202, response.text
    job = client.finished(response.json())
    assert job["status"] == "succeeded", job["error"]
    return job


def image_rows(client, job):
    return list(csv.DictReader(io.StringIO(client.get(f"/v1/jobs/{job['id']}/images.csv").raise_for_status().text)))
