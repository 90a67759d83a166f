"""Chapter-like headings, which tell the agent where in a document a chunk lies."""

import re
from collections.abc import Iterator

_MAX_CHARS = 120
_NUMBER = (
    r"\d+(?:\.\d+)*|[IVXLC]+|[A-Z]|(?i:one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve"
    r"|(?:thir|four|fif|six|seven|eigh|nine)teen|(?:twen|thir|for|fif|six|seven|eigh|nine)ty)"
)
_HEADING = re.compile(
    rf"""^[^\S\n]*(?:
        \#{{1,6}}[ \t]+(?P<markdown>\S.*)
      | (?=.{{1,{_MAX_CHARS}}}$)(?P<plain>
            # A lower-case word or a comma after the number makes it prose: "Section 5 of the act says".
            (?=[A-Z])(?i:chapter|part|book|volume|section|act|appendix)[ \t]+(?:{_NUMBER})\b(?!\.\d|,|[ \t]+[a-z]).*
          | (?=[A-Z])(?i:prologue|epilogue|preface|foreword|afterword|introduction)[ \t\r]*(?::.*)?
          | 第[\d〇零一二两三四五六七八九十百千]+[章节節回卷部篇][^。\n]*
        )
    )$""",
    re.MULTILINE | re.VERBOSE,
)


def find_headings(text: str) -> Iterator[tuple[int, str]]:
    """Yield each heading's position and title, in order."""
    for match in _HEADING.finditer(text):
        group = "markdown" if match["markdown"] else "plain"
        yield match.start(group), match[group][:_MAX_CHARS].strip()
