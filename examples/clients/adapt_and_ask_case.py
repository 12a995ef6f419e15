"""Make a model of whole cases, and post a case to it, with a client from openapi-python-client.

COVERSET_KEY=... python adapt_and_ask_case.py ADDRESS NAME LABELLED_ARCHIVE CASE_ARCHIVE
"""

import os
import sys
import time
import uuid
from pathlib import Path

from coverset_client import AuthenticatedClient
from coverset_client.api.cases import answer_case
from coverset_client.api.jobs import get_job
from coverset_client.api.models import adapt
from coverset_client.models import AdaptForm, AdaptFormLevel, CaseForm, Job, Problem
from coverset_client.types import File

address, name, labelled, case = sys.argv[1:]
key = os.environ.get("COVERSET_KEY", "none")  # A service without keys ignores it.
client = AuthenticatedClient(address, token=key, raise_on_unexpected_status=True)


def finished(job: Job | Problem) -> Job:
    while isinstance(job, Job) and job.finished_at is None:
        time.sleep(0.5)
        job = get_job.sync(job.id, client=client)
    if problem := job if isinstance(job, Problem) else job.error:
        sys.exit(problem.detail)
    return job


with Path(labelled).open("rb") as file:
    form = AdaptForm(archive=File(file, "labelled.zip"), name=name, level=AdaptFormLevel.CASE, coverage=["0.9"])
    finished(adapt.sync(client=client, body=form))

with Path(case).open("rb") as file:
    # With the same key, it would be safe to send this again after a timeout.
    form, once = CaseForm(archive=File(file, "case.zip"), reference="H27-00412"), str(uuid.uuid4())
    answer = finished(answer_case.sync(name, client=client, body=form, idempotency_key=once)).result
print(answer.decision, *answer.prediction_set)
