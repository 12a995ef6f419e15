"""Everything that can be configured. Each field is read from COVERSET_ and its name in capitals."""

import re
from pathlib import Path
from typing import Literal, Self

from pydantic import ByteSize, NonNegativeFloat, PositiveFloat, PositiveInt, SecretStr, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from coverset.catalog.folders import PACKAGED
from coverset.images import Limits

GIB = 1 << 30
_SAFE_ADDRESS = re.compile(r"https://|http://(127\.0\.0\.1|localhost|\[::1\])(:\d+)?(/|$)")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="COVERSET_", env_ignore_empty=True, frozen=True)

    store: Path = Path("calibration_store")
    database_url: SecretStr | None = None
    models: Path = Path("models")
    reference_models: bool = True
    run_jobs: bool = True
    processes: PositiveInt | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    patient_authority: str | None = None
    oidc_issuer: str | None = None
    oidc_client_id: str | None = None
    oidc_client_secret: SecretStr | None = None
    oidc_audience: str | None = None
    oidc_scope: str = "openid profile"
    oidc_roles_claim: str = "roles"
    oidc_admin_role: str = "coverset-admin"
    oidc_review_role: str = "coverset-review"
    oidc_predict_role: str = "coverset-predict"

    max_image_bytes: ByteSize = ByteSize(Limits.image_bytes)
    max_batch_bytes: ByteSize = ByteSize(4 * GIB)
    max_calibration_bytes: ByteSize = ByteSize(32 * GIB)
    max_slide_bytes: ByteSize = ByteSize(16 * GIB)
    max_table_bytes: ByteSize = ByteSize(Limits.table_bytes)
    max_unpacked_bytes: ByteSize = ByteSize(Limits.unpacked_bytes)
    max_pixels: PositiveInt = Limits.pixels
    max_files: PositiveInt = Limits.files
    max_rows: PositiveInt = Limits.rows
    max_flat_pixels: PositiveInt = Limits.flat_pixels
    max_slide_tiles: PositiveInt = Limits.slide_tiles

    max_queued_images: PositiveInt = 256
    max_queued_uploads: PositiveInt = 16
    max_queued_jobs: PositiveInt = 64
    min_free_disk: ByteSize = ByteSize(Limits.free_disk)
    upload_pause_seconds: PositiveFloat = 60
    slide_pause_seconds: PositiveFloat = Limits.slide_pause_seconds
    shutdown_seconds: NonNegativeFloat = 20

    @model_validator(mode="after")
    def _check_sign_in(self) -> Self:
        if bool(self.oidc_issuer) != bool(self.oidc_client_id):
            raise ValueError("sign-in needs both COVERSET_OIDC_ISSUER and COVERSET_OIDC_CLIENT_ID")
        if self.oidc_issuer and not _SAFE_ADDRESS.match(self.oidc_issuer):
            raise ValueError("COVERSET_OIDC_ISSUER must begin with https://, unless it is on this machine")
        return self

    @property
    def model_folders(self) -> list[Path]:
        return [self.models, PACKAGED] if self.reference_models else [self.models]

    @property
    def limits(self) -> Limits:
        return Limits(
            image_bytes=self.max_image_bytes,
            pixels=self.max_pixels,
            files=self.max_files,
            unpacked_bytes=self.max_unpacked_bytes,
            rows=self.max_rows,
            table_bytes=self.max_table_bytes,
            flat_pixels=self.max_flat_pixels,
            slide_tiles=self.max_slide_tiles,
            slide_pause_seconds=self.slide_pause_seconds,
            free_disk=self.min_free_disk,
        )
