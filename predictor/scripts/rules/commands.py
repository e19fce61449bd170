"""Rules on how a script's commands are written, and on what they launch against what the job asks for."""

import re
import shutil
import subprocess
from collections.abc import Iterator

from jobrisk.predictor.scripts.directives import Finding, finding
from jobrisk.predictor.scripts.rules.context import Rule, Script, step_options
from jobrisk.predictor.scripts.rules.files import BUILTINS
from jobrisk.predictor.scripts.shell import HARMLESS
from jobrisk.predictor.scripts.submission import Request

SYNTAX_TIMEOUT_S = 10
_SET_BY = {
    **{f"SLURM_ARRAY_{name}": ("array",) for name in ("TASK_ID", "JOB_ID", "TASK_COUNT", "TASK_MAX", "TASK_MIN")},
    "SLURM_CPUS_PER_TASK": ("cpus-per-task", "tres-per-task", "cpus-per-gpu"),
    "SLURM_NTASKS": (
        "ntasks",
        "ntasks-per-node",
        "ntasks-per-gpu",
        "ntasks-per-core",
        "ntasks-per-socket",
        "nodes",
        "gpus-per-task",
    ),
    "SLURM_NTASKS_PER_NODE": ("ntasks-per-node",),
}
_NEEDS_A_GPU = re.compile(
    r"\b(?:torchrun|deepspeed|nvidia-smi|accelerate launch|pmemd\.cuda)\b|\s--nv\b|--device[= ]cuda|-nb gpu"
)


def syntax(script: Script) -> Iterator[Finding]:
    """bash is the judge, since a parser of its own would disagree with it somewhere. With -n it runs nothing."""
    if not script.shell or not (bash := shutil.which("bash", path="/bin:/usr/bin")):
        return
    may_set_extglob = re.search(rb"extglob|\bsource\b|^\s*\. |\bmodule\b|^#!.*-l", script.content, re.MULTILINE)
    patterns = ["-O", "extglob"] if may_set_extglob else []
    try:
        text = script.content.replace(b"\r\n", b"\n")
        done = subprocess.run(
            [bash, "-n", *patterns], input=text, env={"LC_ALL": "C"}, capture_output=True, timeout=SYNTAX_TIMEOUT_S
        )
    except OSError, subprocess.TimeoutExpired:
        return
    for number, said in re.findall(r"line (\d+): (.*)", done.stderr.decode(errors="replace"))[:1]:
        line = min(int(number), len(script.lines) - (script.lines[-1] == ""))
        if said.startswith("warning: here-document"):
            message = "a here-document is never closed, so it swallows the rest of the script"
            yield finding(
                "syntax", line, message, "put its closing word on a line of its own, without blanks", certain=False
            )
        elif done.returncode == 2:
            # What follows an exit is never read, and an alias may be any syntax.
            unsure = (
                any(re.match(r"exit\b|\s*alias ", each) for each in script.lines[: line - 1])
                and "end of file" not in said
            )
            fix = "look for a lost quote, bracket, fi or done, or for a <placeholder>, here or above"
            yield finding("syntax", line, f"bash stops here: {said[:120]}", fix, certain=not unsure)


def broken_continuation(script: Script) -> Iterator[Finding]:
    told = set()
    for command in script.walk.commands:
        if re.match(r"--?[A-Za-z]", command.name) and script.lines[command.line - 1].lstrip().startswith(
            command.name[:2]
        ):
            told.add(command.line - 1)
            message = f"{command.name[:40]} is run as a command, and the line above runs without it"
            fix = "end the line above with a backslash, with no blank after it and no comment between"
            yield finding(
                "broken-continuation", command.line, message, fix, certain=command.name not in script.walk.functions
            )
    for number, (line, following) in enumerate(zip(script.lines, script.lines[1:], strict=False), 1):
        unquoted = (
            script.shell and number <= script.walk.last_line and not {number, number + 1} & script.walk.quoted_lines
        )
        if (
            line.endswith((" ", "\t"))
            and unquoted
            and number not in told
            and "#" not in line
            and re.search(r"\s\\[ \t]+$", line)
        ):
            message = "a blank follows the backslash, so the next line is a command of its own"
            indented = len(following) - len(following.lstrip()) > len(line) - len(line.lstrip()) or script.lines[
                number - 2
            ].endswith("\\")
            certain = indented and following.strip()[:1] not in ("", "#")
            yield finding("broken-continuation", number, message, "delete the blank", certain=certain)


def blanks_around_equals(script: Script) -> Iterator[Finding]:
    for command in script.walk.commands:
        text, fix = command.text, "write no blanks around ="
        if match := re.match(r"(?:export|declare|readonly|local) +(\w+) +=", text):
            yield finding("blanks-around-equals", command.line, f"{match[1]} is not set, and this line fails", fix)
        elif (match := re.match(r"([A-Za-z_]\w*)[ \t]+=(?!=)", text)) and match[1] not in {
            *BUILTINS,
            *HARMLESS,
            *script.walk.functions,
        }:
            plain = len(command.words) <= 3 or match[1].isupper()
            if match[1] not in ("expr", "sed", "awk", "tr", "find", "cut", "yes", "figlet", "logger"):
                yield finding(
                    "blanks-around-equals",
                    command.line,
                    f"{match[1]} is run as a command, and is not set",
                    fix,
                    certain=plain,
                )
        elif command.has_prefix and (match := re.fullmatch(r"(\w+)=[ \t]+([\d.]+|\"[^\"$`]* [^\"]*\")", text)):
            yield finding(
                "blanks-around-equals",
                command.line,
                f"{match[2][:40]} is run as a command, and {match[1]} is not set",
                fix,
            )


def environment(script: Script) -> Iterator[Finding]:
    prepared, told = any(re.match(r"-\w*[li]|--login", flag) for flag in script.interpreter[1:]), set()
    for command in script.walk.commands:
        if command.words[:2] == ["conda", "activate"] and not prepared and "conda" not in told:
            message = "conda activate fails in a script, unless conda's hook has been loaded"
            yield finding(
                "environment", command.line, message, 'put eval "$(conda shell.bash hook)" above it', certain=False
            )
        elif (
            command.name in ("module", "source")
            and script.shell != "bash"
            and command.name not in told
            and not prepared
        ):
            message = f"on some systems, sh has no {command.name}"
            yield finding("environment", command.line, message, "begin the script with #!/bin/bash", certain=False)
        told.add(command.name)
        prepared = (
            prepared
            or command.name in (".", "eval")
            or (script.shell == "bash" and command.name in ("source", "module", "ml"))
        )


def unset_variable(script: Script) -> Iterator[Finding]:
    told = set() if script.portable else set(script.submission.environment)
    exported = " ".join(script.options[name].value for name in ("export",) if name in script.options)
    tested = set(re.findall(r"\$\{(SLURM_\w+):?[-+=]|-v +(SLURM_\w+)", script.content.decode(errors="replace")))
    for _, command in script.certain_commands if script.scheduler == "slurm" and script.has_directives else ():
        for name in command.variables:
            if (
                name in _SET_BY
                and name not in told
                and name not in exported
                and not script.options.keys() & {*_SET_BY[name]}
            ):
                told.add(name)
                stops = (
                    command.state.stops_at_unset
                    and command.state.variables_known
                    and not any(name in each for each in tested)
                )
                outcome = "the script stops here" if stops else "it is empty"
                message = f"Slurm sets ${name} only with --{_SET_BY[name][0]}, so {outcome}"
                fix = f"add the directive, or write ${{{name}:-1}}"
                yield finding(
                    "unset-variable",
                    command.line,
                    message,
                    fix,
                    certain=stops and not script.submission.directives.mistakes,
                )


def left_in_background(script: Script) -> Iterator[Finding]:
    waits = script.walk.functions or any(
        "wait" in command.words or command.name == "trap" for command in script.walk.commands
    )
    work = [
        command for command in script.walk.commands if command.words and command.name not in HARMLESS - {"tail", "cat"}
    ]
    if work and script.walk.is_whole and work[-1].in_background and not waits:
        message = "nothing waits for this command, so the job ends at once as COMPLETED, and the command is killed"
        busy = re.search(rb"\b(?:while|until)\b", script.content) or work[-1].name in (
            "sbatch",
            "qsub",
            "bsub",
            "kill",
            "rm",
        )
        yield finding(
            "left-in-background", work[-1].line, message, "end the script with wait, or delete the &", certain=not busy
        )


def step_too_large(script: Script) -> Iterator[Finding]:
    options, directives = script.options, script.submission.directives
    if script.scheduler != "slurm" or len(directives.components) > 1 or directives.mistakes:
        return
    cpus, asked = Request(options).sizes()["cpus"] or 1, {name for name in options if name.startswith("ntasks")}
    nodes = max(map(int, re.findall(r"\d{1,9}", options["nodes"].value)), default=0) if "nodes" in options else 0
    nodes = nodes or (Request(options).number("ntasks") if "nodelist" not in options else 0)
    whole_nodes = (
        not asked
        or options.keys() & {"exclusive", "overcommit", "mincpus", "cpus-per-gpu"}
        or not asked <= {"ntasks", "ntasks-per-node"}
    )
    ranged = "nodes" in options and not options["nodes"].value.isdecimal()
    for command in script.walk.commands:
        if command.name not in ("srun", "mpirun", "mpiexec"):
            continue
        given = step_options(command.words)[0]
        tasks, each, spread = (
            next((int(value) for name in names if re.fullmatch(r"\d{1,9}", value := given.get(name) or "")), 0)
            for names in (("-n", "-np", "--ntasks"), ("-c", "--cpus-per-task"), ("-N", "--nodes"))
        )
        sure = command.name == "srun" and command.state.certain and not given.keys() & {"?", "--jobid", "--het-group"}
        fix, outcome = "ask for as much in the directives, or launch less", "is refused, after the wait in the queue"
        if command.name == "srun" and spread > nodes > 0:
            message = f"this step wants {spread} nodes and the job has {nodes}, so it {outcome}"
            yield finding("step-too-large", command.line, message, fix, certain=sure)
        elif max(tasks, 1) * max(each, 1) > cpus and not (
            whole_nodes or ranged or given.keys() & {"-O", "--overcommit", "--oversubscribe"}
        ):
            # Where a site hands out whole nodes or both threads of a core, a task has more CPUs than were asked for.
            certain = sure and (tasks > cpus or not script.portable)
            wanted, outcome = max(tasks, 1) * max(each, 1), outcome if certain else "may be refused"
            message = f"this step wants {wanted} CPUs and the job has {cpus}, so it {outcome}"
            yield finding("step-too-large", command.line, message, fix, certain=certain)


def no_gpu(script: Script) -> Iterator[Finding]:
    asked = " ".join(
        f"{name} {option.value}" for each in script.submission.directives.components for name, option in each.items()
    )
    if script.has_directives and not re.search("gpu|gres", asked, re.IGNORECASE):
        for command in script.walk.commands:
            if _NEEDS_A_GPU.search(command.text) and command.name not in ("echo", "which", "command"):
                message = (
                    "this uses a GPU and the job asks for none, so it fails or crawls unless nodes are given whole"
                )
                yield finding("no-gpu", command.line, message, "ask for one, in Slurm with --gpus=1", certain=False)
                return


RULES: list[Rule] = [
    syntax,
    broken_continuation,
    blanks_around_equals,
    environment,
    unset_variable,
    left_in_background,
    step_too_large,
    no_gpu,
]
