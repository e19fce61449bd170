"""One list of Slurm's trackable or generic resources, such as `cpu=4,gres/gpu:a100=2`."""

import re

# Old databases call a GPU by this number.
_GPU = re.compile(r"(?:^|,)(?:gres[/:])?(?:gpu|7696487)(?::[^,=:]+?)??(?:[=:](\d{1,9}))?(?=,|$)")


def gpus_in(tres: str) -> str:
    """`gres/gpu=2` is the total; without it, the typed entries (`gres/gpu:a100=2`, `gpu:2`) add up to it."""
    tres = re.sub(r"\([^()]*\)", "", re.sub(r"(gpu(?::[^,:(]+)??(?::\d+)?)\((IDX|CNT):([\d,-]+)\)", _counted, tres))
    typed = _GPU.findall(tres.replace("::", ":"))
    return entry(tres, "gres/gpu") or str(sum(int(count or 1) for count in typed))


def _counted(match: re.Match[str]) -> str:
    """Older versions give no count before the devices, as in `gpu(IDX:0-1,3)`."""
    if re.search(r":\d+$", match[1]):
        return match[1]
    spans = re.findall(r"(\d{1,9})(?:-(\d{1,9}))?", match[3])
    devices = sum(int(last or first) - int(first) + 1 for first, last in spans)
    return f"{match[1]}:{match[3] if match[2] == 'CNT' else devices}"


def entry(tres: str, name: str) -> str:
    match = re.search(f"(?:^|,){name}=([^,]*)", tres)
    return match[1] if match else ""
