"""Tells a line that reports an error from one that only talks about it."""

from __future__ import annotations

import re

_FIGURES = re.compile(r'(?i:tried) to allocate (more than )?\d|\(pid \d')
_SLURM = 'processes may have been killed by the cgroup'
_FAILED_WHEN = re.compile(r'\b(Exception|Error|ERROR|[Ff]ailed)( raised| occurred)? (when|while) ')
_RAISED = re.compile(r'[\w.]{0,80}(Error|Exception) ?: ')
_CODE = re.compile(r'^#\s|(^|\s)(raise |except |print\()')
# Programs state what happened. People speak of themselves, suppose, warn and deny.
_SPEECH = re.compile(
    r"(?<![^\s(])(I(?=[ '][a-z])|(?i:we|you|if|when|whenever|unless|in case|may|might|should|would"
    r'|avoids?|avoiding|prevents?|fix|fixe[sd]|how|why|no(?= $| more| longer)|without|never)(?= ))'
)
_QUOTED = re.compile(r"""[A-Za-z,] ['"`“]$""")
_GOES_ON = re.compile(r"""\w{0,3}['"`”]? (errors?|issues?|is|are|means|happens|occurs|can|may)\b""")
_LONG_LEAD = re.compile(r"([A-Za-z',]+ ){4}$")


def is_mention(line: str, match: re.Match[str], is_phrase: bool) -> bool:
    """`is_phrase` is for a message that programs print with next to nothing before it."""
    if _FIGURES.search(line) or _SLURM in line:
        return False
    raised = _RAISED.search(line, 0, match.end() + 2)
    lead = line[: min(match.start(), raised.start()) if raised else match.start()]
    # What follows a colon is quoted output, whatever introduces it.
    clauses = [text.rpartition(': ')[2] for text in (lead, line[: match.start()])]
    failed = _FAILED_WHEN.search(lead)  # this "when" supposes nothing
    clauses = [_FAILED_WHEN.sub('', clause) for clause in clauses]
    if _CODE.search(lead) or _QUOTED.search(lead) or any(map(_SPEECH.search, clauses)):
        return True
    if raised:
        return False
    is_phrase = is_phrase and not failed
    return bool(_GOES_ON.match(line, match.end()) or (is_phrase and _LONG_LEAD.search(lead)))
