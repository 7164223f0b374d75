"""The test that the paper leaves out: what real displays did to purchases ("The display study" in docs/method.md)."""

from purerec.paper.display.study import (
    FITTED_WEEKS,
    PLACEBO_WEEKS,
    DisplayStudy,
    Thirds,
    fit_first_weeks,
    study_displays,
)

__all__ = ["FITTED_WEEKS", "PLACEBO_WEEKS", "DisplayStudy", "Thirds", "fit_first_weeks", "study_displays"]
