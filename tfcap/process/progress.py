"""Progress bars. Like all messages, they go to standard error."""

import sys

from tqdm import tqdm


def create_progress_bar(label: str, total: int | None, unit: str) -> tqdm:
    """In a terminal or a notebook the bar is live. In a log file it updates twice a minute."""
    is_interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
    interval = 0.2 if is_interactive else 30
    return tqdm(
        desc=label,
        total=total,
        unit=f" {unit}",
        leave=False,
        dynamic_ncols=True,
        mininterval=interval,
        maxinterval=max(interval, 10),
        delay=interval,
    )
