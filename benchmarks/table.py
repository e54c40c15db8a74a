"""The lines of the Markdown table."""

from typing import NamedTuple


class Line(NamedTuple):
    measure: str
    our_result: str
    peer: str = ""
    comparison: str = ""

    def to_markdown(self) -> str:
        return f"| {' | '.join(self)} |"


HEADER = [Line("Measure", "LinearTag", "Peer", "Comparison"), Line("---", "---", "---", "---")]


def format_settings(settings: NamedTuple) -> str:
    """Such as `Ease(signal=likes, penalty=500)`."""
    return "`" + repr(settings).replace("'", "").removesuffix("()") + "`"


def compare_errors(measure: str, our_result: float, peer_result: float, peer: str) -> Line:
    return Line(measure, f"{our_result:.4f}", f"{peer_result:.4f} {peer}", f"{our_result - peer_result:+.4f}")


def compare_gains(measure: str, our_result: float, peer_result: float, peer: str) -> Line:
    return Line(
        measure,
        f"{our_result:.4f}",
        f"{peer_result:.4f} {peer}",
        f"{our_result / peer_result:.2f}×" if peer_result else "",
    )
