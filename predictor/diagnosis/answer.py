"""What `why` gives. A client builds it again from the server's JSON, so it loads no library."""

from dataclasses import dataclass

from jobrisk.predictor.output.wording import for_terminal


@dataclass(frozen=True)
class Diagnosis:
    job_id: str
    state: str
    cause: str
    summary: str
    """The cause in plain words."""
    evidence: list[str]
    advice: list[str]
    user: str
    name: str | None
    workdir: str | None

    def screen(self) -> str:
        lines = {
            "Job": [", ".join(filter(None, [self.job_id, self.name, self.user, self.state]))],
            "Cause": [self.summary],
            "Evidence": self.evidence,
            "Advice": self.advice,
        }
        return "\n".join(
            f"{'' if at else f'{label}:':10}{for_terminal(text[:400])}"
            for label in lines
            for at, text in enumerate(lines[label])
        )
