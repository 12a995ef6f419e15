"""What tests ask of a running service."""

import time

import httpx

from tests.support.data import by_patient, png, zipped


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


class Client(httpx.Client):
    def __init__(self, base_url, model="tiny", **options):
        super().__init__(base_url=base_url, timeout=120, trust_env=False, **options)
        self.model = f"/v1/models/{model}"

    def predict(self, image=None, *, form=None, name="cell.png", **query):
        files = {"image": (name, png(500) if image is None else image)}
        return self.post(f"{self.model}/predictions", files=files, data=form, params=query)

    def batch(self, files, **form):
        return self.post(
            f"{self.model}/predictions/batch", files=[("images", item) for item in files.items()], data=form
        )

    def submit(self, files=None, **form):
        archive = files if isinstance(files, bytes) else zipped(files or by_patient())
        return self.post(f"{self.model}/calibrations", files={"archive": archive}, data=form)

    def finished(self, job):
        def poll():
            latest = self.get(f"/v1/jobs/{job['id']}").raise_for_status().json()
            return latest if latest["finished_at"] else None

        return wait_until(poll, 600)

    def run_job(self, files=None, **form):
        response = self.submit(files, **form)
        assert response.status_code == 202, response.text
        return self.finished(response.json())

    def calibrate(self, files=None, **form):
        job = self.run_job(files, **form)
        assert job["status"] == "succeeded", job
        return job["result"]

    def is_ready(self):
        try:
            return self.get("/health/ready").status_code == 200
        except httpx.TransportError:
            return False


def detail(response, status):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == status
    return response.json()["detail"]


def without_id(prediction):
    return {key: value for key, value in prediction.items() if key != "id"}
