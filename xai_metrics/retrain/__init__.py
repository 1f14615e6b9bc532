"""Keyed, resumable retraining on one machine or a cluster."""

from xai_metrics.retrain.engine import Plan, RetrainError, fit, job_key, plan, run
from xai_metrics.retrain.executors import connect
from xai_metrics.retrain.jobs import Job, Outcome, seeds
from xai_metrics.retrain.keys import versioned
from xai_metrics.retrain.recipe import Recipe, StepSchedule
from xai_metrics.retrain.store import RunStore

__all__ = [
    "Job",
    "Outcome",
    "Plan",
    "Recipe",
    "RetrainError",
    "RunStore",
    "StepSchedule",
    "connect",
    "fit",
    "job_key",
    "plan",
    "run",
    "seeds",
    "versioned",
]
