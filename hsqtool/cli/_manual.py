"""Man pages, generated from the commands: ``python -m hsqtool.cli._manual FOLDER``."""

import inspect
import sys
from pathlib import Path
from typing import Any

import typer

from hsqtool.cli._app import build, command_names


def _roff(text: str) -> str:
    text = text.replace("\\", r"\e").replace("-", r"\-").replace("µ", r"\[mc]")
    return "\n".join(rf"\&{line}" if line.startswith((".", "'")) else line for line in text.splitlines())


def _page(name: str, command: Any, see_also: list[str]) -> str:
    context = command.context_class(command, info_name=name, help_option_names=["-h", "--help"])
    summary, *paragraphs = inspect.cleandoc(command.help).split("\n\n")
    lines = [f'.TH {name.replace(" ", "-").upper()} 1 "" hsqtool', ".SH NAME"]
    lines += [_roff(f"{name.replace(' ', '-')} - {summary[0].lower()}{summary[1:].rstrip('.')}")]
    lines += [".SH SYNOPSIS", f".B {_roff(name)}", _roff(" ".join(command.collect_usage_pieces(context)))]
    lines += [".SH DESCRIPTION", _roff(summary)]
    examples = [text for text in paragraphs if text.startswith("\b\nExamples:")]
    for text in paragraphs:
        if text not in examples:
            lines += [".PP", ".nf", _roff(text[2:]), ".fi"] if text.startswith("\b") else [".PP", _roff(text)]
    for title, entries in (
        ("OPTIONS", [parameter.get_help_record(context) for parameter in command.get_params(context)]),
        ("COMMANDS", [(key, sub.help.partition("\n")[0]) for key, sub in getattr(command, "commands", {}).items()]),
    ):
        lines += [f".SH {title}"] if entries else []
        for term, meaning in filter(None, entries):
            lines += [".TP", rf"\fB{_roff(term)}\fR", _roff(meaning)]
    for text in examples:
        lines += [".SH EXAMPLES", ".nf", _roff(inspect.cleandoc(text.partition("Examples:")[2])), ".fi"]
    lines += [".SH EXIT STATUS", "0 success, 1 bad data or a failure, 2 usage, 130 interrupted, 141 closed pipe."]
    return "\n".join([*lines, ".SH SEE ALSO", _roff(", ".join(f"{page}(1)" for page in see_also))]) + "\n"


def pages() -> dict[str, str]:
    """Return the text of every page, by file name."""
    names = command_names()
    program: Any = typer.main.get_command(build(names))
    found = {f"hsqtool-{name}.1": _page(f"hsqtool {name}", program.commands[name], ["hsqtool"]) for name in names}
    return found | {"hsqtool.1": _page("hsqtool", program, [f"hsqtool-{name}" for name in names])}


if __name__ == "__main__":
    for file, page in pages().items():
        Path(sys.argv[1], file).write_text(page, encoding="utf-8")
