"""Train on a scheduler's log, score pending jobs, and replay history. See docs/python.md."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jobrisk.features.errors import JobriskError
    from jobrisk.features.labels import LabelPolicy
    from jobrisk.models.settings import Settings
    from jobrisk.predictor.api import Predictor, audit_slurm, job_features, write_report
    from jobrisk.predictor.auditing.summary import Audit, audit
    from jobrisk.predictor.evaluation.result import Evaluation, evaluate
    from jobrisk.predictor.readers.logs import read_jobs
    from jobrisk.predictor.scripts.check import check_script
    from jobrisk.predictor.scripts.request import read_request
    from jobrisk.predictor.synthetic.site import synthetic_site

__all__ = [
    "Audit",
    "Evaluation",
    "JobriskError",
    "LabelPolicy",
    "Predictor",
    "Settings",
    "audit",
    "audit_slurm",
    "check_script",
    "evaluate",
    "job_features",
    "read_jobs",
    "read_request",
    "synthetic_site",
    "write_report",
]
# Imported on first use, so that `jobrisk --help` does not wait for pandas.
_HOMES = {
    "Audit": "predictor.auditing.summary",
    "audit": "predictor.auditing.summary",
    "audit_slurm": "predictor.api",
    "write_report": "predictor.api",
    "job_features": "predictor.api",
    "Evaluation": "predictor.evaluation.result",
    "JobriskError": "features.errors",
    "LabelPolicy": "features.labels",
    "Predictor": "predictor.api",
    "Settings": "models.settings",
    "evaluate": "predictor.evaluation.result",
    "read_jobs": "predictor.readers.logs",
    "check_script": "predictor.scripts.check",
    "read_request": "predictor.scripts.request",
    "synthetic_site": "predictor.synthetic.site",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"jobrisk.{_HOMES[name]}"), name)
