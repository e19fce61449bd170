"""Train on a scheduler's log, score pending jobs, and replay history. See docs/python.md."""

# Each is imported on first use, so that `jobrisk --help` does not wait for pandas.
lazy from jobrisk.features.errors import JobriskError
lazy from jobrisk.features.labels import LabelPolicy
lazy from jobrisk.models.settings import Settings
lazy from jobrisk.predictor.api import Predictor, audit_slurm, job_features, write_report
lazy from jobrisk.predictor.auditing.summary import Audit, audit
lazy from jobrisk.predictor.evaluation.result import Evaluation, evaluate
lazy from jobrisk.predictor.readers.logs import read_jobs
lazy from jobrisk.predictor.scripts.check import check_script
lazy from jobrisk.predictor.scripts.request import read_request
lazy from jobrisk.predictor.synthetic.site import synthetic_site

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
