"""Who is calling, and who did what."""

from typing import Annotated

from fastapi import APIRouter, Query

from coverset.api.dependencies import Admin, AnyCaller, TheService
from coverset.schemas.people import Me
from coverset.service.trail import AuditPage, AuditSearch

router = APIRouter(tags=["people"])


@router.get("/me")
def get_me(caller: AnyCaller) -> Me:
    """The caller's name and role."""
    return Me(**caller.actor._asdict(), role=caller.role)


@router.get("/audit")
def get_audit(service: TheService, admin: Admin, search: Annotated[AuditSearch, Query()]) -> AuditPage:
    """Who did what, and when. It can only be added to, and holds no patient id."""
    return service.trail.search(search)
