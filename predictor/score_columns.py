"""The columns of a score, in order."""

KEY = ["job_id", "cluster", "submit"]
COLUMNS = [
    "p_fail",
    "tasks",
    "p_timeout",
    "p_out_of_memory",
    "p_node_fail",
    "p_error",
    "runtime_s",
    "runtime_bound_s",
    "wait_bound_s",
    "wait_note",
    "core_hours_at_risk",
    "reasons",
    "advice",
]
