"""What tables and Slurm's commands call the job table's columns."""

import re
from collections.abc import Mapping, Sequence
from functools import partial

import pandas as pd

from jobrisk.features.errors import ArgumentError, JobriskError
from jobrisk.features.schema import DTYPES, REQUIRED
from jobrisk.predictor.output.wording import for_terminal
from jobrisk.predictor.readers.options import Reading
from jobrisk.predictor.readers.raw import RawLog, converted
from jobrisk.predictor.readers.slurm import database as slurm_database
from jobrisk.predictor.readers.slurm import fields as slurm_fields
from jobrisk.predictor.readers.slurm import jobs as slurm
from jobrisk.predictor.readers.tables import frames
from jobrisk.predictor.readers.tables.limits import FRACTION
from jobrisk.predictor.readers.tables.loose_names import by_content

# After our own name, the first of these that a table has is used. Case, spaces and underscores do not
# matter. Requests come before allocations, which are known only at the start.
_SYNONYMS = {
    "job_id": "id_job slurm_job_id job_number job_num job_no JobIDRaw job id",
    "cluster": "cluster_name",
    "array_id": "id_array_job",
    "user": "user_name owner job_owner UID user_id id_user login",
    "account": "account_name project project_name",
    "partition": "partition_name queue_name qname queue",
    "qos": "qos_name",
    "name": "JobName",
    "workdir": "working_dir working_directory work_directory cwd submit_dir directory",
    "command": "SubmitLine cmd",
    "submit": "submit_time time_submit submission_time submitted submitted_at submit_date submit_ts qtime",
    "nodes": "ReqNodes nodes_req requested_nodes num_nodes_req node_count num_nodes NNodes AllocNodes nodes_alloc",
    "cpus": "ReqCPUS cpus_req requested_cpus num_cores_req cores cpu_count num_cpus num_cores NCPUS AllocCPUS slots",
    "gpus": "req_gpus gpus_req requested_gpus num_gpus_req gpu_count num_gpus ngpus",
    "mem_mb": "memory_mb req_mem_mb ReqMem mem_req requested_memory mem memory",
    "mem_gb": "memory_gb req_mem_gb",
    "mem_kb": "memory_kb",
    "mem_bytes": "memory_bytes",
    "time_limit_s": "time_limit_sec time_limit_seconds",
    "time_limit_min": "TimelimitRaw time_limit_minutes",
    "time_limit_h": "time_limit_hours",
    "time_limit_days": "",
    "time_limit": "req_walltime requested_walltime walltime_req requested_time walltime_limit",
    "start": "start_time time_start started started_at start_date start_ts",
    "node_list": "hosts host_list exec_host",
    "end": "end_time time_end ended ended_at end_date end_ts finish_time finished finished_at completion_time",
    "state": "job_state status job_status ST",
    "exit_code": "exit_status return_code",
    "peak_mem_mb": "peak_memory_mb max_mem_mb max_memory_mb max_rss_mb used_mem_mb mem_used_mb",
    "peak_mem_gb": "peak_memory_gb max_mem_gb max_memory_gb max_rss_gb used_mem_gb mem_used_gb",
    "peak_mem_kb": "peak_memory_kb max_rss_kb",
    "peak_mem_bytes": "peak_memory_bytes max_rss_bytes",
    "max_rss": "",
    "step_usage": "TRESUsageInTot",
    "start_unknown": "",
    "reason": "state_reason NODELIST(REASON)",
    "directives": "",
    "tres": "ReqTRES tres_req tres_req_str TRES_ALLOC",
    "alloc_tres": "tres_alloc_str",
    "req_gres": "gres_req",
    "alloc_gres": "gres_alloc gres_detail",
    **dict.fromkeys(["gres", "tres_per_job", "tres_per_node", "tres_per_task", "tres_per_socket"], ""),
    "mem_per_cpu_or_node": "MIN_MEMORY",
}
# These are read only beside the column that they complete.
_COMPANIONS = {
    "trespertask": {"tasks": "NumTasks NTasks"},
    "maxrss": {"tasks": "NTasks"},
    "trespersocket": {"sockets_per_node": ""},
    "job": {"other_id": "id"},
    "idjob": {
        "array_task": "id_array_task",
        "array_tasks": "array_task_str",
        "array_throttle": "array_max_tasks",
        "het_job": "het_job_id pack_job_id",
        "het_offset": "het_job_offset pack_job_offset",
    },
}
_ONLY_IN_SQUEUE = {"tresalloc", "trespernode", "minmemory", "nodelistreason"}
_SLURMS_HEADERS = [{"JobID", "Submit", "State"}, {"JobIDRaw", "Submit", "State"}, {"JOBID", "SUBMIT_TIME", "PARTITION"}]
_LOOSE = {"queue", "job", "hosts", "nodes", "mem", "memory"}
_MOST_NAMED = 20
_UNITS = {
    "mem_gb": ("mem_mb", "G"),
    "mem_kb": ("mem_mb", "K"),
    "mem_bytes": ("mem_mb", "b"),
    "peak_mem_gb": ("peak_mem_mb", "G"),
    "peak_mem_kb": ("peak_mem_mb", "K"),
    "peak_mem_bytes": ("peak_mem_mb", "b"),
    "time_limit_min": ("time_limit_s", "min"),
    "time_limit_h": ("time_limit_s", "h"),
    "time_limit_days": ("time_limit_s", "d"),
    "time_limit": ("time_limit_s", ""),
}
_BARE_NUMBER = re.compile(r"^(\d[\d.,]*)$")
_TABLE_HINT = f"A table needs {', '.join(REQUIRED)}. If it calls one otherwise, give --column OURS=THEIRS."


def plain(name: object) -> str:
    return "".join(filter(str.isalnum, str(name).casefold()))


def _plain_names(synonyms: Mapping[str, str]) -> dict[str, list[str]]:
    return {ours: [plain(name) for name in (ours, *theirs.split())] for ours, theirs in synonyms.items()}


_NAMES = _plain_names(_SYNONYMS)
KNOWN = frozenset(name for names in _NAMES.values() for name in names)


def check(renames: Mapping[str, str]) -> None:
    allowed = [name for name in (*DTYPES, *_UNITS) if name not in ("start_unknown", "time_limit")]
    if unknown := renames.keys() - allowed:
        raise ArgumentError(f"--column {min(unknown)}=...: ours should be one of {', '.join(allowed)}")


class Header:
    """Which of a table's columns we use, and as what. It is `closed` if a record shows where its last field ends."""

    def __init__(self, names: Sequence[object], source: str, reading: Reading, *, closed: bool = False) -> None:
        self._closed = closed
        self.source, self.names = source, [str(name).strip() for name in names]
        self.keys = [plain(name) for name in names]
        self.is_sacct = bool({"jobid", "jobidraw"} & {name.lower() for name in self.names})
        self.is_squeue = not {"submit", "end", "jobname"} & set(self.keys) and (
            "JOBID" in self.names or (self.is_sacct and not _ONLY_IN_SQUEUE.isdisjoint(self.keys))
        )
        renames = {ours: plain(theirs) for ours, theirs in (reading.get("columns") or {}).items()}
        self.positions = {ours: self.keys.index(key) for ours, key in renames.items() if key in self.keys}
        # Among several files, one may well use our own name and need no renaming.
        for ours in renames.keys() - self.positions.keys():
            if plain(ours) not in self.keys:
                raise JobriskError(
                    f"{source}: --column {ours} names a column that is not among {', '.join(self.names)}"
                )
        companions = {ours: theirs for key in self.keys for ours, theirs in _COMPANIONS.get(key, {}).items()}
        for ours, keys in (_NAMES | _plain_names(companions)).items():
            taken = {_UNITS.get(name, (name,))[0] for name in self.positions}
            key = next((key for key in keys if key in self.keys and key not in renames.values()), None)
            if key and _UNITS.get(ours, (ours,))[0] not in taken:
                self.positions[ours] = self.keys.index(key)
                # Slurm repeats a field that is asked for twice, and squeue calls two fields JOBID.
                if self.keys.count(key) > 1 and not self.is_sacct:
                    raise JobriskError(f"{source}: column {self.names[self.positions[ours]]} appears twice")
        self._guessed = frozenset(
            ours for ours, at in self.positions.items() if self.keys[at] in _LOOSE and ours not in renames
        )

    @property
    def _is_slurms(self) -> bool:
        """Anybody's table may have a JobID, so it takes Slurm's own spelling of more than that."""
        return "idjob" in self.keys or any(names <= set(self.names) for names in _SLURMS_HEADERS)

    def without_rows(self) -> RawLog:
        return self.raw_log(dict.fromkeys(self.positions.values(), pd.Series([], dtype="str")), pd.RangeIndex(0))

    def raw_log(self, cells: Mapping[int, pd.Series[str]], index: pd.Index) -> RawLog:
        """`cells` holds the columns at `positions`."""
        columns = {ours: cells[at].set_axis(index) for ours, at in self.positions.items()}
        field_names = {_UNITS.get(ours, (ours,))[0]: self.names[at] for ours, at in self.positions.items()}
        if "idjob" in self.keys:
            columns = slurm_database.decoded(columns, {ours: self.keys[at] for ours, at in self.positions.items()})
        if self.is_squeue:
            columns = {ours: cells.mask(cells == "(null)") for ours, cells in columns.items()}
        if "time_limit" in columns:
            self._require_unit(columns["time_limit"], field_names["time_limit_s"])
        if not self.is_sacct and {"state", "exit_code"} <= columns.keys():
            self._refuse_pbs_letters(columns["state"], columns["exit_code"])
        limit_lacks_unit = "time_limit" in columns
        for name in _UNITS.keys() & columns.keys():
            ours, unit = _UNITS[name]
            columns[ours] = converted(columns.pop(name), partial(_BARE_NUMBER.sub, rf"\1{unit}"))
        raw = RawLog(pd.DataFrame(columns, index), field_names, header=self.source, hint=_TABLE_HINT)
        last = next((ours for ours, at in self.positions.items() if at == len(self.names) - 1), "")
        raw.last_column = "" if self._closed else _UNITS.get(last, (last,))[0]
        raw.is_table, raw.from_slurm = True, self.is_sacct and not {"Timelimit", "TIME_LIMIT"}.isdisjoint(self.names)
        raw.limit_lacks_unit, raw.guessed, raw.notes = limit_lacks_unit, self._guessed, self._unused()
        raw.scheduler = "slurm" if self._is_slurms else ""
        if self.is_sacct and "exit_code" in columns:
            raw.notes += slurm.exit_code_notes(columns["exit_code"])
        if self.is_squeue:
            raw.columns = raw.columns.assign(**{name: None for name in ("start", "end") if name not in columns})
            raw.field_names, raw.hint = slurm.SQUEUE_FIELDS | field_names, f"Export with: {slurm.SQUEUE_COMMAND}"
        elif self.is_sacct:
            raw.field_names, raw.hint = slurm.SACCT_FIELDS | field_names, f"Export with: {slurm.SACCT_COMMAND}"
        return slurm.tidied(by_content(raw))

    def _unused(self) -> list[str]:
        """Slurm's own fields go unsaid in Slurm's own output: there are dozens, and none can be of use."""
        from_slurm = self.is_sacct or "idjob" in self.keys
        names = [
            for_terminal(name[:40])
            for at, (name, key) in enumerate(zip(self.names, self.keys, strict=True))
            if at not in self.positions.values()
            and not re.fullmatch(r"|halfwritten|unnamed\d+|index(?:level\d+)?", key)
            and not (from_slurm and (key in KNOWN or slurm_fields.STANDARD.fullmatch(key)))
        ]
        listed = ", ".join(names[:_MOST_NAMED])
        if len(names) > _MOST_NAMED:
            listed += f" and {len(names) - _MOST_NAMED:,} more"
        return [f"Columns not used: {listed}. To use one, give --column OURS=THEIRS."] if names else []

    def _refuse_pbs_letters(self, states: pd.Series[str], exit_codes: pd.Series[str]) -> None:
        if (finished := states.isin(["F"])).any() and exit_codes[finished.to_numpy()].isin([0, "0"]).any():
            raise JobriskError(
                f"{self.source}: a job has state F and exit code 0. F is FAILED in Slurm but finished in PBS: "
                "write states as words, or read PBS's own logs."
            )

    def _require_unit(self, limits: pd.Series[str], name: str) -> None:
        text = limits.drop_duplicates().astype("str")
        bare = text[text.str.fullmatch(r"\s*[1-9][\d.,]*\s*")]
        if len(bare) > text.str.contains(":", regex=False).sum() and not any(
            map(FRACTION.fullmatch, text.dropna().str.strip())
        ):
            raise JobriskError(
                f"{self.source}: column {name} holds {bare.iloc[0].strip()}, which could be seconds or minutes. "
                f"Give --column time_limit_s={name} or --column time_limit_min={name}."
            )


def from_frame(frame: pd.DataFrame, source: str, reading: Reading) -> RawLog:
    header = Header(list(frame.columns), source, reading)
    cells = {at: frames.flat(frame.iloc[:, at], ours) for ours, at in header.positions.items()}
    return header.raw_log(cells, frame.index)
