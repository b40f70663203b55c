from typing import Literal

from pydantic import Field

from cipbench import ProblemOptions


class CtOptions(ProblemOptions):
    size: int = Field(128, ge=32, le=512, description="pixels across, and detector bins")
    views: int | None = Field(None, ge=4, le=1024, description="half of size if null")
    dose: float = Field(0.02, ge=1e-7, le=10, description="as a share of normal dose")
    filter: Literal["ramp", "shepp-logan", "cosine", "hann"] = Field(
        "ramp", description="of the FBP"
    )
    field_of_view: float | None = Field(
        None, ge=20, le=1000, description="mm; if null, what the bodies need"
    )
    scans: str | None = Field(None, description="DICOM, NIfTI or LoDoPaB files as the prior")
    patient: Literal["id", "folder", "study"] = Field(
        "id", exclude=True, description="what tells the patients of `scans` apart"
    )
    train_on: Literal["phantoms"] | None = Field(
        None, description="phantoms, to leave every patient of `scans` for the test"
    )
