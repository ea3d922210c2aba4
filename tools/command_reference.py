"""Prints docs/commands.md from the command line's own help."""

from typer.main import get_command

from harness.cli.options import app


def reference() -> str:
    group = get_command(app)
    parent = group.context_class(group, info_name="harness", terminal_width=110, max_content_width=110)
    sections = ["# Commands\n\nGenerated from `harness COMMAND --help` by `make docs`."]
    for name, command in group.commands.items():  # type: ignore[attr-defined]
        text = command.get_help(command.context_class(command, info_name=name, parent=parent))
        sections.append(f"## harness {name}\n\n```text\n{text}\n```")
    return "\n\n".join(sections)


if __name__ == "__main__":
    print(reference())
