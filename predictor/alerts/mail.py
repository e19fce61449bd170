"""An alert as a mail, handed to the local sendmail."""

import os
import re
import shutil
import subprocess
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
            done = subprocess.run(
                [self.sendmail, "-i", "--", address],
                input=self._message(alert, address).as_bytes(),
                capture_output=True,
                timeout=TIMEOUT_S,
            )
        except OSError as error:
            raise NotSentError(f"{self.sendmail} cannot be run: {error.strerror}") from error
        except subprocess.TimeoutExpired as error:
            raise JobriskError(f"{self.sendmail} gave no answer in {TIMEOUT_S} s") from error
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()[:300]
            raise NotSentError(f"{self.sendmail} failed for {address} (status {done.returncode}): {said}")

    def _message(self, alert: Alert, address: str) -> EmailMessage:
        message, where = EmailMessage(), for_terminal(f"On {alert.cluster}, your" if alert.cluster else "Your")
        message["To"] = address
        if self.sender:
            message["From"] = self.sender
        # In a header, "=?" begins an encoded word, which could decode to anything.
        message["Subject"] = f"Your {alert.headline}".replace("=?", "= ?")
        message["Auto-Submitted"] = "auto-generated"
        details = "\n".join(_wrapped(line, indent=8) for line in alert.lines())
        message.set_content(f"{_wrapped(f'{where} {alert.headline}.')}\n\n{details}\n\n{_wrapped(_CLOSING)}\n")
        return message


def _wrapped(text: str, indent: int = 0) -> str:
    return textwrap.fill(text, 76, subsequent_indent=" " * indent, break_long_words=False, break_on_hyphens=False)
