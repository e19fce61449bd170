"""Rules on the files and programs that a script's commands use."""

import os
import re
import shutil
from collections.abc import Iterator
from functools import cache
lazy import difflib

from jobrisk.predictor.scripts.directives import Finding, finding
from jobrisk.predictor.scripts.rules.context import SUBMIT_FOLDERS, Rule, Script, step_options
from jobrisk.predictor.scripts.shell import SPOOL, Command

LAUNCHERS = ("srun", "mpirun", "mpiexec")
BUILTINS = frozenset(
    ": . [ alias bg bind break builtin caller cd command compgen complete compopt continue coproc declare dirs disown "
    "echo enable eval exec exit export false fc fg getopts hash help history jobs kill let local logout mapfile popd "
    "printf pushd pwd read readarray readonly return set shift shopt source suspend test time times trap true type "
    "typeset ulimit umask unalias unset wait".split()
)
_ON_THE_CLUSTER = re.compile(
    r"s(?:run|batch|control|queue|acct|stat|bcast|gather|cancel|info)|module|ml|conda|nvidia-smi|rocm-smi"
)
"""These may well be missing where the script is checked, and be there where it runs."""
_INTERPRETERS = re.compile(r"python[\d.]*|Rscript|bash|sh|perl|julia|ruby")
_PLAIN_FLAGS = re.compile(r"-[uBOExe]+|--vanilla|--no-save")
_MOST_SUGGESTIONS = 20


def _program(command: Command) -> list[str | None]:
    """The words of what is run in the end, behind any launcher."""
    words = command.words
    while len(words) > 1 and words[0] in ("time", "exec", "nohup") and not (words[1] or "").startswith("-"):
        words = words[1:]
    if words and words[0] in LAUNCHERS:
        options, words = step_options(words)
        return [] if any(re.search("chdir|wdir|container|multi-prog|bcast|image", name) for name in options) else words
    return words


def _needed(command: Command) -> Iterator[tuple[str, str]]:
    """Each path that must be there, and what it is needed as."""
    words = _program(command)
    name, arguments = (words[0] or "") if words else "", words[1:]
    yield from ((path, "input") for path in command.reads if path)
    yield from ((os.path.dirname(path), "folder") for path in command.writes if path and "/" in path.lstrip("/"))
    if "/" in name:
        yield name, "program"
    operands = [word for word in arguments if not (word or "").startswith("-")]
    if name in ("cd", "pushd") and len(arguments) == len(operands) == 1 and operands[0] and operands[0][0] != "+":
        yield operands[0], "folder"
    elif name in ("source", ".") and arguments and arguments[0]:
        yield arguments[0], "script" if "/" in arguments[0] else "script on the PATH"
    elif _INTERPRETERS.fullmatch(os.path.basename(name)):
        first = next((word for word in arguments if not _PLAIN_FLAGS.fullmatch(word or "")), None)
        if first and not first.startswith("-") and not (name not in ("bash", "sh") and {"-e", "-E"} & set(arguments)):
            yield first, "script on the PATH" if name in ("bash", "sh") and "/" not in first else "script"
    elif name in ("cp", "mv", "cat") and all(
        re.fullmatch("-[rRpavf]+", word or "") for word in arguments if word not in operands
    ):
        sources = operands if name == "cat" else operands[:-1]
        yield from (
            (path, "input")
            for path in sources
            if path and "2>" not in command.text and "/dev/null" not in command.writes
        )


def missing_file(script: Script) -> Iterator[Finding]:
    walk, search = script.walk, script.submission.environment.get("PATH", "").split(os.pathsep)
    for at, command in script.certain_commands:
        for path, what in _needed(command) if command.state.files_known else ():
            whole = walk.resolved(path, command.state)
            if not whole or whole.startswith(SPOOL) or walk.made.get(whole, at + 2) <= at + 1:
                continue
            if any(
                walk.guarded.get(each, command.line + 1) <= command.line for each in (os.path.normpath(path), whole)
            ):
                continue
            if what.endswith("PATH") and (
                not command.state.path_known or any(os.path.exists(f"{each}/{path}") for each in search)
            ):
                continue
            if (missing := script.is_missing(whole)) is None and not whole.startswith(("/tmp", "/dev", "/local")):
                yield finding(
                    "missing-file",
                    command.line,
                    f"there is no {path} on this machine",
                    "make sure that the compute nodes have it",
                    certain=False,
                )
            elif missing:
                yield _missing(script, command, path, whole, what.removesuffix(" on the PATH"))


def _missing(script: Script, command: Command, path: str, whole: str, what: str) -> Finding:
    message = (
        f"the {what} {path} does not exist in {command.state.cwd}"
        if path[0] != "/"
        else f"the {what} {path} does not exist"
    )
    message += ", so this line fails"
    beside = os.path.join(script.folder, os.path.relpath(whole, script.submission.cwd))
    if script.folder != script.submission.cwd and os.path.exists(beside):
        return finding("missing-file", command.line, message, f"submit the job from {script.folder}", certain=False)
    return finding("missing-file", command.line, message, "create it first, or correct the path")


def not_executable(script: Script) -> Iterator[Finding]:
    for at, command in script.certain_commands:
        path = next(iter(_program(command)), None) or ""
        whole = script.walk.resolved(path, command.state) if "/" in path and command.state.files_known else None
        if (
            whole
            and script.walk.made.get(whole, at + 1) > at
            and os.path.isfile(whole)
            and not os.stat(whole).st_mode & 0o111
        ):
            message = f"{path} is not executable, so this line fails with 'Permission denied'"
            yield finding("not-executable", command.line, message, f"run chmod +x {path}")


def beside_the_script(script: Script) -> Iterator[Finding]:
    for _, command in script.certain_commands if script.has_directives and script.scheduler != "lsf" else ():
        for path, what in _needed(command):
            whole = script.walk.resolved(path, command.state) or ""
            if whole.startswith(f"{SPOOL}/") and not whole.endswith("/..") and not what.endswith("PATH"):
                sure = path.startswith(SPOOL) or not any(
                    each.name in ("cp", "make", "tar", "git") or each.writes for each in script.walk.commands[:200]
                )
                message = f"the scheduler runs a copy of the script, so {os.path.basename(whole)} is not beside it"
                fix = f"start from ${SUBMIT_FOLDERS[script.scheduler]}, or give the whole path"
                yield finding(
                    "beside-the-script", command.line, message, fix, certain=sure and whole not in script.walk.made
                )
                return


def command_not_found(script: Script) -> Iterator[Finding]:
    environment, walk, told = script.submission.environment, script.walk, 0
    search = environment.get("PATH", os.defpath)
    is_there = cache(lambda name: shutil.which(name, path=search) is not None)
    if "command_not_found_handle" in walk.functions or any(
        not each.startswith("/") for each in search.split(os.pathsep)
    ):
        return
    for _, command in script.certain_commands:
        for name in dict.fromkeys([command.name, *_program(command)[:1]]) if command.state.path_known else ():
            if not name or not re.fullmatch(r"[A-Za-z_][\w.+-]*", name) or (command.words[1:] or [""])[0] == "=":
                continue
            known = (
                name in BUILTINS
                or name in walk.functions
                or name in walk.guarded
                or f"BASH_FUNC_{name}%%" in environment
            )
            if known or _ON_THE_CLUSTER.fullmatch(name) or is_there(name):
                continue
            here = bool(command.state.cwd) and os.path.isfile(os.path.join(command.state.cwd or "", name))
            # A launcher looks in the working folder too.
            if (
                name != command.name
                and command.name in LAUNCHERS
                and (here or not command.state.files_known or not command.state.cwd)
            ):
                continue
            told += 1
            fix = f"write ./{name}" if here else _like(name, search) if told <= _MOST_SUGGESTIONS else ""
            message = f"{name} is not on the PATH, so this line fails with exit code 127"
            yield finding(
                "command-not-found",
                command.line,
                message,
                fix or "correct the name, or load its module above this line",
            )


def _like(name: str, search: str) -> str:
    folders = (folder for folder in search.split(os.pathsep) if os.path.isdir(folder) and os.access(folder, os.R_OK))
    names = [
        each
        for folder in folders
        for each in os.listdir(folder)
        if each[0] == name[0] and abs(len(each) - len(name)) < 2
    ]
    return "".join(f"write {near}, if you meant that" for near in difflib.get_close_matches(name, names, 1, 0.8))


def start_folder(script: Script) -> Iterator[Finding]:
    if not (script.starts_at_home and script.has_directives):
        return
    for command in script.walk.commands:
        if command.name in ("cd", "pushd"):
            return
        if relative := next((path for path, _ in _needed(command) if not path.startswith("/")), None):
            fix = (
                'put cd "$PBS_O_WORKDIR" above this line' if script.scheduler == "pbs" else "add the directive #$ -cwd"
            )
            message = f"the job starts in your home folder, and looks for {relative} there"
            yield finding("start-folder", command.line, message, fix, certain=False)
            return


RULES: list[Rule] = [missing_file, not_executable, beside_the_script, command_not_found, start_folder]
