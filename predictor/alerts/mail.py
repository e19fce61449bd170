"""An alert as a mail, handed to the local sendmail."""

import logging
import os
import re
import shutil
import signal
import subprocess
import tempfile
import textwrap
from dataclasses import dataclass
from email.message import EmailMessage

from jobrisk.features.errors import ArgumentError, JobriskError
from jobrisk.predictor.alerts.alert import Alert
from jobrisk.predictor.output.wording import for_terminal

TIMEOUT_S = 60
# To sendmail, a recipient can also be an option, a file, a pipe or a list.
_NAME, _DOMAIN = r"[A-Za-z0-9_][A-Za-z0-9_.+-]*", r"[A-Za-z0-9][A-Za-z0-9.-]*"
_ADDRESS = re.compile(rf"{_NAME}(@{_DOMAIN})?")
_CLOSING = (
    "This is a forecast from how earlier jobs ended, and it can be wrong. Nothing has been done to your job, and you "
    "will get no other mail from jobrisk about it."
)
_log = logging.getLogger(__name__)


class UnconfirmedError(JobriskError):
    """The mail may or may not have gone."""


class NotSentError(JobriskError):
    """The mail certainly did not go, so it can be tried again."""


@dataclass(frozen=True)
class Mailer:
    sendmail: str
    domain: str | None
    sender: str | None

    @classmethod
    def of(cls, sendmail: str, domain: str | None, sender: str | None) -> Mailer:
        if domain is not None and not re.fullmatch(_DOMAIN, domain):
            raise ArgumentError(f"mail-domain should be a domain such as example.org, found {domain!r}")
        if sender is not None and not _ADDRESS.fullmatch(sender):
            raise ArgumentError(f"mail-from should be an address such as help@example.org, found {sender!r}")
        # cron's PATH lacks the folders where sendmail is.
        if not (found := shutil.which(sendmail, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/usr/lib"]))):
            raise JobriskError(f"{sendmail}: no such program. Install a mail agent, or name one with --sendmail.")
        return cls(found, domain, sender)

    def address(self, user: str) -> str | None:
        address = f"{user}@{self.domain}" if self.domain and "@" not in user else user
        return address if _ADDRESS.fullmatch(address) else None

    def send(self, alert: Alert, address: str) -> None:
        try:
            status, said = self._handed_over(self._message(alert, address), address)
        except OSError as error:
            raise NotSentError(f"{self.sendmail} cannot be run: {error.strerror}") from error
        except subprocess.TimeoutExpired as error:
            raise UnconfirmedError(f"{self.sendmail} gave no answer for {address} in {TIMEOUT_S} s") from error
        # A script around sendmail adds 128 to the signal that killed it.
        if (killed_by := -status if status < 0 else status - 128) in signal.valid_signals():
            raise UnconfirmedError(
                f"{self.sendmail} was killed by signal {killed_by} while it had a mail for {address}"
            )
        if status == os.EX_TEMPFAIL:
            # Some other mail agents mean by it that they have not kept the mail, so it is worth a word.
            queued = f"{self.sendmail} answered {status} for {address}, so the mail is taken to be queued"
            _log.warning(f"{queued}: {said}" if said else f"{queued}.")
        elif status:
            raise NotSentError(f"{self.sendmail} failed for {address} (status {status}): {said}")

    def _handed_over(self, message: EmailMessage, address: str) -> tuple[int, str]:
        """By files. With pipes, our being killed could cut the mail, and a delivery in the background hold us up."""
        with tempfile.TemporaryFile() as mail, tempfile.TemporaryFile() as answer:
            mail.write(message.as_bytes())
            mail.seek(0)
            command = [self.sendmail, "-i", "--", address]
            status = subprocess.run(command, stdin=mail, stdout=answer, stderr=answer, timeout=TIMEOUT_S).returncode
            answer.seek(0)
            return status, answer.read(300).decode(errors="replace").strip()

    def _message(self, alert: Alert, address: str) -> EmailMessage:
        message, where = EmailMessage(), f"On {alert.cluster}, your" if alert.cluster else "Your"
        message["To"] = address
        if self.sender:
            message["From"] = self.sender
        # In a header, "=?" begins an encoded word, which could decode to anything.
        message["Subject"] = for_terminal(f"Your {alert.headline}").replace("=?", "= ?")
        message["Auto-Submitted"] = "auto-generated"
        details = "\n".join(_wrapped(line, indent=8) for line in alert.lines())
        message.set_content(f"{_wrapped(f'{where} {alert.headline}.')}\n\n{details}\n\n{_wrapped(_CLOSING)}\n")
        return message


def _wrapped(text: str, indent: int = 0) -> str:
    return textwrap.fill(
        for_terminal(text), 76, subsequent_indent=" " * indent, break_long_words=False, break_on_hyphens=False
    )
