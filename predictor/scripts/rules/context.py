"""What the rules know of a script, and of the machine on which it is checked."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from jobrisk.predictor.scripts.directives import Finding, Option, scheduler_of
from jobrisk.predictor.scripts.shell import Command, State, Walk
from jobrisk.predictor.scripts.submission import Submission

type Rule = "Callable[[Script], Iterator[Finding]]"
_NODE_LOCAL = re.compile(r"/(?:tmp|var|dev|proc|sys|run|mnt|media|local\w*|l?scratch\w*|ssd\w*|nvme\w*|node\w*)(?:/|$)")
SUBMIT_FOLDERS = {
    "slurm": "SLURM_SUBMIT_DIR",
    "pbs": "PBS_O_WORKDIR",
    "lsf": "LS_SUBCWD",
    "grid-engine": "SGE_O_WORKDIR",
}


@dataclass(frozen=True)
class Script:
    content: bytes
    folder: str
    """Where the script lies."""
    submission: Submission
    portable: bool

    @property
    def lines(self) -> list[str]:
        return self.submission.script

    @property
    def scheduler(self) -> str:
        return self.submission.directives.scheduler

    @property
    def options(self) -> Mapping[str, Option]:
        """Those of the first component, in which the script runs."""
        return self.submission.directives.components[0]

    @cached_property
    def has_directives(self) -> bool:
        return scheduler_of(self.lines) is not None

    @cached_property
    def interpreter(self) -> list[str]:
        """The words of the first line, without `env` and its options."""
        words = self.lines[0][2:].split() if self.lines[0].startswith("#!") else ["bash"]
        if words and os.path.basename(words[0]) == "env":
            program = next(
                (at for at, word in enumerate(words) if at and word[0] != "-" and "=" not in word), len(words)
            )
            return words[program:]
        return words

    @cached_property
    def shell(self) -> str:
        """The name of the interpreter, if it is bash or sh."""
        name = os.path.basename(self.interpreter[0]) if self.interpreter else ""
        told = any(re.match(r"#(?:PBS|\$)\s+-S\s+\S*(?:csh|zsh|ksh|python|perl)", line) for line in self.lines[:200])
        return name if name in ("bash", "sh", "dash") and not told else ""

    @property
    def starts_at_home(self) -> bool:
        return self.scheduler in ("pbs", "grid-engine") and "chdir" not in self.options

    @cached_property
    def walk(self) -> Walk:
        environment, cwd, flags = self.submission.environment, self.submission.cwd, " ".join(self.interpreter[1:])
        start = os.path.normpath(os.path.join(cwd, self.options.get("chdir", Option("")).value))
        known = not (self.portable or self.starts_at_home or "\0" in start) and os.path.isdir(start)
        # Only Slurm is sure to hand on the environment, and only if it is not told otherwise.
        same_path = self.scheduler == "slurm" and not (
            self.options.keys() & {"export", "export-file", "get-user-env", "container"}
        )
        elsewhere = any(name.startswith(("clusters", "container")) for name in self.options) or bool(
            self.submission.directives.mistakes
        )
        state = State(
            cwd=start if known else None,
            files_known=not (self.portable or elsewhere or "dependency" in self.options or "begin" in self.options),
            path_known=same_path and not (self.portable or elsewhere or re.search(r"(?:^| )-\w*[li]|--login", flags)),
            stops_at_unset=bool(re.search(r"(?:^| )-\w*u", flags)),
        )
        variables = {name: environment[name] for name in ("HOME", "USER") if name in environment}
        variables = {} if self.portable else variables | {SUBMIT_FOLDERS[self.scheduler]: cwd}
        return Walk(self.content.replace(b"\r\n", b"\n") if self.shell else b"", state, variables)

    @property
    def certain_commands(self) -> Iterator[tuple[int, Command]]:
        return ((at, command) for at, command in enumerate(self.walk.commands) if command.state.certain)

    def is_missing(self, path: str) -> bool | None:
        """Whether an absolute path is missing on the compute nodes too. None where they may well have it."""
        try:
            os.stat(path)
        except FileNotFoundError, NotADirectoryError:
            nearest = path
            while not os.path.lexists(nearest):
                nearest = os.path.dirname(nearest)
            own = (self.submission.cwd, self.folder, self.submission.environment.get("HOME", "/"))
            if any(os.path.commonpath([nearest, each]) == each for each in own if each.startswith("/") and each != "/"):
                return True
            return None if nearest == "/" or _NODE_LOCAL.match(path) else True
        except OSError, ValueError:
            pass
        return False


def step_options(words: list[str | None]) -> tuple[dict[str, str | None], list[str | None]]:
    """The options of srun or mpirun, and the program with its arguments. That is empty where it cannot be told."""
    options: dict[str, str | None] = {}
    rest = words[1:]
    while rest and (word := rest[0]) and word.startswith("-"):
        joined = re.fullmatch(r"(--[\w-]+)=(.*)|(-[a-zA-Z])(\d.*)", word, re.DOTALL)
        if joined or word in _STEP_FLAGS:
            options[(joined[1] or joined[3]) if joined else word], rest = joined and (joined[2] or joined[4]), rest[1:]
        elif word in _STEP_VALUES and len(rest) > 1:
            options[word], rest = rest[1], rest[2:]
        else:
            return options | {"?": None}, []
    return options | ({"?": None} if rest[:1] == [None] and len(rest) > 1 else {}), rest


_STEP_FLAGS = frozenset(
    "-l --label -u --unbuffered -v -O --overcommit --exclusive --exact --overlap -K --oversubscribe".split()
)
_STEP_VALUES = frozenset(
    "-n -np -N -c -G -J -t -o -e -m --ntasks --nodes --cpus-per-task --ntasks-per-node --mpi --mem".split()
)
