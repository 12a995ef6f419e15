"""Calibrate, wait for the job and predict, with a client from openapi-python-client.

COVERSET_KEY=... python calibrate_and_predict.py ADDRESS MODEL ARCHIVE IMAGE
"""

import os
import sys
import time
from pathlib import Path

from coverset_client import AuthenticatedClient
from coverset_client.api.calibrations import calibrate
from coverset_client.api.jobs import get_job
from coverset_client.api.predictions import predict
from coverset_client.models import CalibrationForm, Job, PredictForm, Prediction, Problem
from coverset_client.types import File

address, model, archive, image = sys.argv[1:]
key = os.environ.get("COVERSET_KEY", "none")  # A service without keys ignores it.
client = AuthenticatedClient(address, token=key, raise_on_unexpected_status=True)

with Path(archive).open("rb") as file:
    job = calibrate.sync(model, client=client, body=CalibrationForm(archive=File(file, "labelled.zip")))
while isinstance(job, Job) and job.finished_at is None:
    time.sleep(0.5)
    job = get_job.sync(job.id, client=client)
if problem := job if isinstance(job, Problem) else job.error:
    sys.exit(problem.detail)

with Path(image).open("rb") as file:
    answer = predict.sync(model, client=client, body=PredictForm(image=File(file, "image")), coverage=["0.9"])
if not isinstance(answer, Prediction):
    sys.exit(answer.detail)
print(answer.decision, *answer.prediction_set)
