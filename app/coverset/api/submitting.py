"""The steps that every route takes to accept a job."""

from collections.abc import Callable

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool

from coverset.api.forms import Fields, Form
from coverset.api.idempotency import keyed
from coverset.service.access import Caller
from coverset.service.jobs import Job
from coverset.service.wiring import Service
from coverset.store.uploads import Upload


async def accept_job(
    request: Request,
    response: Response,
    caller: Caller,
    form: Form[Fields],
    upload: Upload,
    submit: Callable[[Upload, Fields, Caller], Job],
) -> Job:
    service: Service = request.state.service
    await run_in_threadpool(service.admission.require_room_for_job)
    options = await form.receive(request, service, upload)
    caller = keyed(request, caller)
    job = await run_in_threadpool(service.jobs.once, caller, lambda: submit(upload, options, caller))
    response.headers["Location"] = request.url_for("get_job", id=job.id).path
    return job
