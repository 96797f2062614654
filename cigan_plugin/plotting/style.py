"""Colors, sizes and line wrapping that all renderers share. Lengths are in points."""

import re
from collections.abc import Hashable

# The Okabe-Ito palette, which is distinguishable under every common color vision deficiency.
BLUE, VERMILION, GREEN, ORANGE, PURPLE = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7"
DARK_GRAY, GRAY, LIGHT_GRAY = "#2B3440", "#8A94A0", "#E9ECF0"

FONT_SIZE = 9.0
POINTS_PER_INCH = 72
DEFAULT_LINE_WIDTH = 1.1

_WORD = re.compile(r"[^ _/-]{1,24}[ _/-]*|[ _/-]+")


def wrap_text(text: Hashable, width: int = 14) -> str:
    """Break ``str(text)`` between words into lines of about `width` characters."""
    lines = [""]
    for word in _WORD.findall(" ".join(str(text).split())):
        if len(lines[-1]) > 3 and len(word) > 3 and len((lines[-1] + word).rstrip()) > width:
            lines.append("")
        lines[-1] += word
    return "\n".join(line.rstrip() for line in lines)
