"""The command reference, as Markdown, from the argument parser."""

from argparse import Action, ArgumentParser, _HelpAction

from crossface.cli.parser import HYDRA_COMMANDS, build_parser


def render_command_reference() -> str:
    """Return a section for each command, with its usage and a table of its arguments."""
    _, commands = build_parser()
    sections = []
    for choice in commands._choices_actions:
        name, parser = choice.dest, commands.choices[choice.dest]
        sections += [f"## crossface {name}", escape_markdown(choice.help[0].upper() + choice.help[1:]) + "."]
        if name in HYDRA_COMMANDS:
            sections += [f"```text\ncrossface {name} [KEY=VALUE ...]\n```", "It takes the [config keys](config.md)."]
            continue
        sections.append(f"```text\n{format_usage(parser)}\n```")
        for group_title, actions in group_actions(parser).items():
            rows = [f"| `{format_invocation(action)}` | {format_help(action)} |" for action in actions]
            sections.append("\n".join([f"| {group_title} | meaning |", "| --- | --- |", *rows]))
    return "\n\n".join(sections)


def format_usage(parser: ArgumentParser) -> str:
    """Return the usage of `parser`, independent of the terminal's width and colors."""
    formatter = parser.formatter_class(parser.prog, width=90)
    formatter._set_color(False)
    formatter.add_usage(None, parser._actions, parser._mutually_exclusive_groups, prefix="")
    return formatter.format_help().strip()


def group_actions(parser: ArgumentParser) -> dict[str, list[Action]]:
    """Return the arguments of `parser` by the title of their table, without `--help`."""
    groups: dict[str, list[Action]] = {}
    for group in parser._action_groups:
        title = "argument" if group in (parser._positionals, parser._optionals) else escape_markdown(group.title)
        for action in group._group_actions:
            if not isinstance(action, _HelpAction):
                groups.setdefault(title, []).append(action)
    return groups


def format_invocation(action: Action) -> str:
    """Return the flags of `action` with their placeholder, or the placeholder of a positional argument."""
    placeholder = "{" + ",".join(action.choices) + "}" if action.choices else action.metavar or action.dest.upper()
    return " ".join(filter(None, [", ".join(action.option_strings), placeholder if action.nargs != 0 else ""]))


def format_help(action: Action) -> str:
    """Return the help of `action`, with whether it is required, or a default that the help does not state."""
    text = (action.help or "").replace("%%", "%")
    if action.option_strings and action.required:
        return "; ".join(filter(None, ["required", escape_markdown(text)]))
    return escape_markdown(text) or (f"`{action.default}` by default" if action.default else "")


def escape_markdown(text: str) -> str:
    """Escape the characters of `text` that Markdown would interpret in a table cell."""
    return text.replace("*", r"\*").replace("|", r"\|")
