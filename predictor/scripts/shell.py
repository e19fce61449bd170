"""What a shell script's commands would do, as far as that shows without running any of it.

tree-sitter gives the tree. One walk through it gives a `Command` for each, with what is certain when it is reached.
"""

import os
import re
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

SPOOL = "/\0spool"
"""Stands for the folder of the copy that the scheduler runs."""
_UNKNOWN, _LONGEST_VALUE = "\1", 4_096
_KEPT = ("HOME", "USER", "SLURM_SUBMIT_DIR", "PBS_O_WORKDIR", "LS_SUBCWD", "SGE_O_WORKDIR")
"""Variables that a sourced file is taken to leave alone."""
_SCRIPTS_FOLDER = re.compile(
    r"""\bdirname\b[^|;]{0,80}?\$\{?(?:0|BASH_SOURCE)\b|^\$\{(?:0|BASH_SOURCE(?:\[0\])?)%/\*\}$"""
)
HARMLESS = frozenset(
    "echo printf set shopt export unset declare local readonly cd pushd popd pwd date hostname ulimit umask module ml "
    "true : test [ which type hash ls cat printenv whoami id uname nproc free df lscpu nvidia-smi dirname basename "
    "realpath readlink seq trap exit wc head tail grep mkdir touch".split()
)
"""These make no file, but for those that `mkdir` and `touch` name."""
_SETS_UP = frozenset("module ml source . eval conda mamba micromamba spack pyenv workon alias enable use soft".split())
_INSTALLS = re.compile(
    r"pip[\dx.]*|uv|make|cmake|ninja|cp|mv|ln|install|rsync|tar|unzip|chmod|npm|cargo|go|gem|apt.*|yum|dnf|b?a?sh"
)
_SETS_VARIABLES = frozenset("source . eval read mapfile readarray getopts let module ml conda".split())
_LOOPS = ("for_statement", "c_style_for_statement", "while_statement")


@dataclass(frozen=True)
class State:
    """What is known when a command is reached."""

    cwd: str | None
    files_known: bool
    """Whether nothing can yet have made a file that `made` does not list."""
    path_known: bool
    variables_known: bool = True
    stops_at_unset: bool = False
    certain: bool = True
    """Whether the command is sure to run, with nothing to catch its failure."""


@dataclass(frozen=True)
class Command:
    line: int
    words: list[str | None]
    """None for a word whose value is not known."""
    text: str
    state: State
    reads: list[str | None] = field(default_factory=list)
    writes: list[str | None] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    """Those that it expands without a default."""
    has_prefix: bool = False
    """Whether assignments stand before it."""
    in_background: bool = False

    @property
    def name(self) -> str:
        return (self.words[0] or "") if self.words else ""


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="surrogateescape")


class Walk:
    """Describes the script up to its first certain `exit`, or to the first place that is not understood."""

    def __init__(self, content: bytes, start: State, variables: Mapping[str, str]) -> None:
        self.commands: list[Command] = []
        self.functions: set[str] = set()
        self.assigned: set[str] = set()
        self.guarded: dict[str, int] = {}
        """Each word of a test or of a search for a command, with the line where it first stands."""
        self.made: dict[str, int] = {}
        """Each path that `mkdir`, `touch` or a redirection makes, with the place of that command."""
        self.quoted_lines: set[int] = set()
        self.last_line, self.is_whole = content.count(b"\n") + 1, True
        self._state, self._values, self._expanded, self._ended = start, ChainMap(dict(variables)), list[str](), False
        self._background = False
        try:
            self._each(Parser(Language(tree_sitter_bash.language())).parse(content).root_node, top=True)
        except RecursionError:
            self.is_whole, self.last_line = False, 0

    def _each(self, parent: Node, *, top: bool = False) -> None:
        children = parent.children
        for node, following in zip(children, [*children[1:], None], strict=False):
            if self._ended:
                return
            if top and (node.has_error or parent.is_error):
                self._ended, self.is_whole, self.last_line = True, False, node.start_point.row
            elif node.is_named:
                before, self._background = (
                    self._background,
                    self._background or (following is not None and following.type == "&"),
                )
                self._visit(node) if self._background == before else self._apart(node)
                self._background = before

    def _visit(self, node: Node) -> None:
        kind = node.type
        if kind == "command":
            self._command(node, [])
        elif kind == "redirected_statement":
            self._redirected(node)
        elif kind == "variable_assignment":
            self._assign(node)
        elif kind == "list":
            self._list(node)
        elif kind in ("pipeline", "subshell"):
            self._apart(node, each=True)
        elif kind in ("test_command", "declaration_command", "unset_command"):
            self._builtin(node)
        elif kind == "function_definition":
            self.functions.add(_text(node.named_children[0]))
            self._perhaps(node, later=True)
        elif kind in _LOOPS:
            self._loop(node)
        elif kind in ("if_statement", "case_statement", "negated_command"):
            self._perhaps(node)
        elif kind in (
            "compound_statement",
            "do_group",
            "variable_assignments",
            "case_item",
            "elif_clause",
            "else_clause",
        ):
            self._each(node)
        elif kind != "comment":
            self._value(node)

    def _change(self, **changes: bool | str | None) -> None:
        if any(getattr(self._state, name) != value for name, value in changes.items()):
            self._state = replace(self._state, **changes)  # type: ignore[arg-type]

    def _perhaps(self, node: Node, *, later: bool = False, whole: bool = False) -> None:
        """What it changes is unknown afterwards. A function's body does nothing until it is called."""
        before = self._state
        self._change(certain=False)
        self._visit(node) if whole else self._each(node)
        self._state = before if later else replace(self._state, certain=before.certain)

    def _apart(self, node: Node, *, each: bool = False) -> None:
        """In a subshell, whose folder and whose exit are its own."""
        before, values = self._state, self._values
        self._values = values.new_child()
        self._each(node) if each else self._visit(node)
        self._values, self._ended = values, False
        self._change(cwd=before.cwd, stops_at_unset=before.stops_at_unset)

    def _list(self, node: Node) -> None:
        left, right = node.named_children[0], node.named_children[-1]
        if any(child.type == "||" for child in node.children):
            # After `cd work || exit`, the folder is known all the same.
            cwd = self._cd_or_exit(left, right)
            self._perhaps(node)
            self._change(**{"cwd": cwd} if cwd else {})
        else:
            self._visit(left)
            surely = left.type == "command" and self.commands[-1].name in ("cd", "mkdir", "module")
            self._visit(right) if surely else self._perhaps(right, whole=True)

    def _cd_or_exit(self, left: Node, right: Node) -> str | None:
        words = left.named_children
        if (
            self._state.certain
            and len(words) == 2
            and _text(words[0]) == "cd"
            and re.search(r"\bexit\b", _text(right)[:200])
        ):
            target = self.resolved(self._value(words[1]), self._state)
            return target if target and (target.startswith(SPOOL) or os.path.isdir(target)) else None
        return None

    def _loop(self, node: Node) -> None:
        variable, body = node.child_by_field_name("variable"), node.child_by_field_name("body")
        if variable is not None:
            self._set(_text(variable), None)
        listed = [_text(value) for value in node.children_by_field_name("value")]
        work = [
            each
            for each in (body.named_children if body else ())
            if _text(each).partition(" ")[0] not in ("echo", "date")
        ]
        # With other work in the body, one turn may prepare the next.
        runs = (
            body is not None
            and len(work) == 1
            and work[0].type == "command"
            and listed
            and not re.search("[$`]", " ".join(listed))
        )
        self._each(node) if runs else self._perhaps(node)

    def _redirected(self, node: Node) -> None:
        body, redirects = node.child_by_field_name("body"), node.children_by_field_name("redirect")
        if body is not None and body.type == "command":
            self._command(body, redirects)
            return
        # The tree hangs a list's last redirection on the whole list.
        first = body is None or body.type not in ("list", "pipeline")
        if not first and body is not None:
            self._visit(body)
        before = self._state.certain
        self._change(certain=before and first)
        self._command(None, redirects, node)
        self._change(certain=before)
        if first and body is not None:
            self._visit(body)

    def _command(self, node: Node | None, redirects: list[Node], whole: Node | None = None) -> None:
        parts = node.named_children if node else []
        prefix = [part for part in parts if part.type == "variable_assignment"]
        redirects = [*(part for part in parts if part.type.endswith("_redirect")), *redirects]
        outer, self._expanded = self._expanded, []
        words = [self._value(part) for part in parts if part not in prefix and not part.type.endswith("_redirect")]
        files: dict[bool, list[str | None]] = {True: [], False: []}
        for redirect in redirects:
            targets = [self._value(target) for target in redirect.children_by_field_name("destination")]
            operator = next((child.type for child in redirect.children if not child.is_named), "")
            if redirect.type != "file_redirect":
                self._value(redirect)
            elif targets and operator in ("<", ">", ">>", "&>", "&>>", ">|"):
                files[operator == "<"].append(targets[0])
            words += targets[1:]
        if not (place := node or whole):
            return
        state = (
            replace(self._state, path_known=False)
            if any(_text(each).startswith("PATH") for each in prefix)
            else self._state
        )
        line = (parts[len(prefix)] if len(parts) > len(prefix) else place).start_point.row + 1
        text = _text(node)[:_LONGEST_VALUE] if node else ""
        command = Command(
            line, words, text, state, files[True], files[False], self._expanded, bool(prefix), self._background
        )
        self._expanded = outer
        self.commands.append(command)
        self._run(command)

    def _builtin(self, node: Node) -> None:
        outer, self._expanded, line = self._expanded, [], node.start_point.row + 1
        if node.type == "test_command":
            self._guard(node, line)
        for child in node.named_children if node.type != "test_command" else ():
            if child.type == "variable_name" and node.type == "unset_command":
                self._set(_text(child), None)
            self._visit(child)
        text = _text(node)[:_LONGEST_VALUE]
        words: list[str | None] = [*text.split()[:3]] if node.type == "declaration_command" else ["test"]
        self.commands.append(Command(line, words, text, self._state, variables=self._expanded))
        self._expanded = outer

    def _guard(self, node: Node, line: int) -> None:
        for child in node.named_children:
            if child.type.endswith("_expression"):
                self._guard(child, line)
            else:
                self.guarded.setdefault(os.path.normpath(self._value(child) or "?"), line)

    def _run(self, command: Command) -> None:
        """What a command changes for those after it."""
        words = command.words[1:] if command.name in ("builtin", "time") else command.words
        name, arguments = (words[0] or "?") if words else "echo", words[1:]
        operands = [word for word in arguments if not (word or "").startswith("-")]
        for target in [*command.writes, *(operands if name in ("mkdir", "touch") else ())]:
            path = self.resolved(target, command.state)
            self._change(files_known=self._state.files_known and path is not None)
            while path and path not in self.made:
                self.made[path], path = len(self.commands), (os.path.dirname(path) if name == "mkdir" else "")
        if name in ("test", "[", "command", "which", "type", "hash", "ls"):
            self.guarded |= {
                os.path.normpath(word): command.line for word in operands if word and word not in self.guarded
            }
        unknown = name == "?" or name in self.functions or (name == "command" and not {"-v", "-V"} & set(arguments))
        if unknown or (name not in HARMLESS and name != "command"):
            self._change(files_known=False)
        if unknown or name in _SETS_UP or "/" in name or _INSTALLS.fullmatch(name) or "install" in arguments:
            self._change(path_known=False)
        if unknown or name in _SETS_VARIABLES or (name == "printf" and "-v" in arguments):
            self._values = ChainMap({name: self._values[name] for name in _KEPT if name in self._values})
            self._change(variables_known=self._state.variables_known and name in ("module", "ml", "read", "conda"))
        if unknown or name in ("cd", "pushd", "popd", "source", ".", "eval"):
            sure = name in ("cd", "pushd") and command.state.certain and len(operands) == 1
            self._change(cwd=self.resolved(operands[0], command.state) if sure else None)
        if name == "set" and (
            signs := re.findall(r"([-+])(?:[a-zA-Z]*u|[a-zA-Z]*o nounset)", " ".join(filter(None, arguments)))
        ):
            self._change(stops_at_unset=signs[-1] == "-" and command.state.certain)
        if command.state.certain and (name == "exit" or (name == "exec" and operands)):
            self._ended, self.last_line = True, command.line

    def _assign(self, node: Node) -> None:
        name, value = node.child_by_field_name("name"), node.child_by_field_name("value")
        outer, self._expanded = self._expanded, []
        known = self._value(value) if value else ""
        self._set(_text(name).partition("[")[0] if name else "", known if node.children[1].type == "=" else None)
        if self._expanded:
            self.commands.append(Command(node.start_point.row + 1, [], "", self._state, variables=self._expanded))
        self._expanded = outer

    def _set(self, name: str, value: str | None) -> None:
        self.assigned.add(name)
        self._values[name] = (
            value if value is not None and self._state.certain and len(value) < _LONGEST_VALUE else _UNKNOWN
        )
        if name in ("PATH", "IFS", "CDPATH"):
            self._change(path_known=False, files_known=self._state.files_known and name == "PATH")

    def _value(self, node: Node, *, quoted: bool = False) -> str | None:
        """A word's value, or None if it is unknown or may become several words."""
        kind, first, last = node.type, node.start_point.row + 1, node.end_point.row + 1
        if kind in ("heredoc_body", "string", "raw_string", "ansi_c_string"):
            self.quoted_lines.update(range(first + (kind != "heredoc_body"), last + 1))
        if kind in ("word", "number", "raw_string", "string_content"):
            text = _text(node)
            if kind == "raw_string":
                return text[1:-1]
            if kind == "word" and (text == "~" or text.startswith("~/")):
                text = self._values.get("HOME", _UNKNOWN) + text[1:]
            return None if re.search(r"[\\\1]" if quoted else r"[\\\1*?\[\]{}~]", text) else text
        if kind in ("simple_expansion", "expansion") and (
            plain := re.fullmatch(r"\$(\w+)|\$\{(\w+)\}", _text(node).strip())
        ):
            name = plain[1] or plain[2]
            self._expanded += [name] if name not in self.assigned else []
            value = (self._state.cwd or _UNKNOWN) if name == "PWD" else self._values.get(name, _UNKNOWN)
            return None if _UNKNOWN in value or (not quoted and re.search(r"[\s*?\[]|^$", value)) else value
        if kind in ("command_substitution", "expansion") and _is_scripts_folder(_text(node)[:300]):
            return SPOOL
        if kind in ("command_substitution", "process_substitution"):
            self._apart(node, each=True)
            return None
        if kind == "expansion":
            # A default may be assigned, and is expanded only where it is needed.
            self.assigned.update(re.findall(r"^\$\{(\w+):?=", _text(node)[:200]))
            self._change(files_known=self._state.files_known and "$(" not in _text(node))
            return None
        if kind in ("command", "pipeline", "list", "redirected_statement"):
            self._perhaps(node, whole=True)
            return None
        children = node.named_children
        parts = [self._value(child, quoted=quoted or kind == "string") for child in children]
        covered = sum(child.end_byte - child.start_byte for child in children) + 2 * (kind == "string")
        whole = kind in ("command_name", "string", "concatenation") and covered == node.end_byte - node.start_byte
        return "".join(filter(None, parts)) if whole and None not in parts else None

    @staticmethod
    def resolved(path: str | None, state: State) -> str | None:
        if not path or not (path.startswith("/") or state.cwd) or "\0" in path.removeprefix(SPOOL):
            return None
        whole = os.path.join(state.cwd or "", path)
        if ".." not in whole.split("/"):
            return os.path.normpath(whole)
        # After a symbolic link, ".." is not what the text suggests.
        return SPOOL + "/.." if whole.startswith(SPOOL) else os.path.realpath(whole)


def _is_scripts_folder(text: str) -> bool:
    return bool(_SCRIPTS_FOLDER.search(text)) and not re.search(r"scontrol|squeue|:-|\|\||SLURM|basename", text)
