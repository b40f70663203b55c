from typing import Literal

from pydantic import Field

from cipbench import ProblemOptions

Range = tuple[float | None, float | None]


class PairsOptions(ProblemOptions):
    pairs: int = Field(10**7, ge=4, le=10**7, description="training pairs, at most")
    path: str | None = Field(None, description="a .npz, HDF5, netCDF, .mat or text file")
    x: str = Field("x", description="the array, or the columns separated by commas")
    y: str = Field("y", description="the same for the measurements")
    y_clean: str | None = Field(None, description="the same for y without its noise")
    noise: float | None = Field(None, gt=0, description="the sd of Gaussian noise on y_clean")
    groups: str | None = Field(None, description="labels; a split keeps each group together")
    mask: str | None = Field(None, description="an array shaped like x, zero where x is void")
    bounds: Range | list[list[float | None]] = Field(
        (None, None), description="[low,high], or a list of those with one for each parameter"
    )
    units: str = Field("", description="of x")
    case_axis: Literal["auto", "first", "last"] = Field("auto", description="in the arrays")
    decimal: Literal["auto", "point", "comma"] = Field("auto", description="in a CSV file")
