"""Tables, progress and errors in a terminal. Users' text is never read as markup."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from pydantic import ValidationError
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Column, Table

from coverset.errors import FaultyRows


def say(text: str, *, stderr: bool = False) -> None:
    Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True).print(_printable(text))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, stderr: bool = False) -> None:
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 10_000
    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*("" if cell is None else _printable(str(cell)) for cell in row))
    console.print(table)


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(description, total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total)


@contextmanager
def staged_progress() -> Iterator[Callable[[str, int, int], None]]:
    """One bar for the stage in hand, below a line for each stage so far, which a log file gets too."""
    with progress_bar("") as update:
        stages = [""]

        def show(stage: str, done: int, total: int) -> None:
            if stage != stages[-1]:
                stages.append(stage)
                say(stage, stderr=True)
            update(done, total)

        yield show


def print_error(error: Exception) -> None:
    if isinstance(error, ValidationError):
        from coverset.schemas.options import invalid_options

        error = invalid_options(error.errors())
    say(f"Error: {error}", stderr=True)
    if isinstance(error, FaultyRows) and error.faults:
        print_table(["row", "file", "problem"], ((f.row, f.file, f.problem) for f in error.faults), stderr=True)
